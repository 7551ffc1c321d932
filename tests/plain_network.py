"""Offloading across a backhaul in plain SimPy, with one process per task. It shares no logic with the engine."""

import math
from dataclasses import dataclass

import networkx as nx
import simpy

from benchmarks.plain_model import Queue
from vecsim.scenario.roads.backhaul import build_backhaul_graph


@dataclass(slots=True)
class Job:
    serial: int
    arrival_time: float
    vehicle: int
    bits: float
    cycles: float
    finished: float = math.nan


class ReservedCpu:
    def __init__(self, env, server):
        self.env, self.frequency, self.minimum = env, server.total_frequency, server.minimum_grant
        self.free, self.head_of_line, self.freed, self.cycles = 1.0, simpy.Resource(env, 1), env.event(), 0.0

    def run(self, cycles, ratio):
        with self.head_of_line.request() as request:
            yield request
            while self.free < self.minimum - 1e-9:
                yield self.freed
            grant = max(ratio * self.free, self.minimum)
            self.free -= grant
        yield self.env.timeout(cycles / (grant * self.frequency))
        self.free, self.cycles = self.free + grant, self.cycles - cycles
        freed, self.freed = self.freed, self.env.event()
        freed.succeed()


class PartitionedCpu:
    """One task type's cores, at a CPU share of 1."""

    def __init__(self, env, server):
        self.env, self.cores, self.cycles = env, simpy.Resource(env, server.lanes), 0.0
        self.frequency = server.total_frequency / server.lanes

    def run(self, cycles, ratio):
        with self.cores.request() as request:
            yield request
            yield self.env.timeout(cycles / self.frequency)


class PlainNetwork:
    """`locate(vehicle, time)` gives its site and its uplink's rate. `decide(job, site, self)` gives the choices."""

    def __init__(self, scenario, jobs, locate, decide, bits_for_routes):
        self.scenario, self.locate, self.decide = scenario, locate, decide
        self.env = env = simpy.Environment()
        graph = nx.convert_node_labels_to_integers(build_backhaul_graph(scenario))
        self.routes = dict(
            nx.all_pairs_dijkstra_path(
                graph, weight=lambda a, b, edge: edge["latency"] + bits_for_routes / edge["rate"]
            )
        )
        self.edges = {
            ends: (Queue(env, 1, edge["rate"], None), edge["latency"])
            for a, b, edge in graph.edges(data=True)
            for ends in ((a, b), (b, a))
        }
        cpu_class = ReservedCpu if scenario.server.execution == "reserved" else PartitionedCpu
        self.cpus = [cpu_class(env, site.server) for site in scenario.layout.site_configs]
        self.uplinks = [simpy.Resource(env, 1) for _ in self.cpus]
        self.vehicles, self.ended = {}, []
        env.process(self.generate_jobs(jobs))

    def run(self):
        self.env.run(self.scenario.duration)
        return self

    def generate_jobs(self, jobs):
        for job in jobs:
            yield self.env.timeout(max(job.arrival_time - self.env.now, 0))
            self.env.process(self.process_job(job))

    def process_job(self, job):
        site, rate = self.locate(job.vehicle, self.env.now)
        target, share, ratio = self.decide(job, site, self)
        share = float(share) if target else 0.0
        parts = [self.run_locally(job, 1 - share)] * (share < 1)
        parts += [self.run_remotely(job, site, rate, target - 1, share, ratio)] * (share > 0)
        yield self.env.all_of([self.env.process(part) for part in parts])
        job.finished = self.env.now
        self.ended.append(job)

    def run_locally(self, job, share):
        if job.vehicle not in self.vehicles:
            self.vehicles[job.vehicle] = simpy.Resource(self.env, 1)
        with self.vehicles[job.vehicle].request() as request:
            yield request
            yield self.env.timeout(share * job.cycles / self.scenario.vehicles.cpu.frequency)

    def run_remotely(self, job, site, rate, target, share, ratio):
        env, bits, route = self.env, share * job.bits, self.routes[site][target]
        self.cpus[target].cycles += share * job.cycles
        with self.uplinks[site].request() as request:
            yield request
            yield env.timeout(bits / rate)
        for ends in nx.utils.pairwise(route):
            queue, latency = self.edges[ends]
            with queue.resource.request() as request:
                yield request
                yield env.timeout(bits / queue.speed)
            yield env.timeout(latency)
        yield from self.cpus[target].run(share * job.cycles, ratio)
