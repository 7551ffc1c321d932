"""The benchmarks' baseline: the one-site model as lean SimPy code, with one process per task.

It has continuous arrivals and the three preset links, and keeps no statistics. `--engine simpy` is the full model.
"""

import math
import random
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import simpy

from vecsim.core.distributions import Constant, Exponential, Pareto

INSTANT = 1e-10


@dataclass(slots=True)
class Task:
    serial: int
    type: int
    bits: float
    route: float
    access: float
    link: int = -1
    arrival_time: float = math.nan
    uploaded: float = math.nan
    started: float = math.nan
    finished: float = math.nan
    dropped: bool = False


class Queue:
    """FIFO, with `parallelism` tasks at a time, each at a speed that may change."""

    def __init__(self, env, parallelism, speed, limit):
        self.env, self.speed, self.limit = env, speed, limit or math.inf
        self.resource = simpy.Resource(env, parallelism)
        self.running = {}  # process: (bits left, since)
        self.waiting_bits = 0.0

    def __len__(self):
        return len(self.resource.users) + len(self.resource.queue)

    def serve_bits(self, bits):
        env, process = self.env, self.env.active_process
        while True:
            speed, since = self.speed, env.now
            self.running[process] = bits, since
            try:
                yield env.timeout(bits / speed) if speed else env.event()
                break
            except simpy.Interrupt:
                bits -= speed * (env.now - since)
                if bits <= speed * INSTANT:
                    break
        del self.running[process]

    def set_speed(self, speed):
        if speed != self.speed:
            self.speed = speed
            for process in self.running:
                process.interrupt()

    def get_backlog_bits(self):
        remaining_bits = (bits - self.speed * (self.env.now - since) for bits, since in self.running.values())
        return self.waiting_bits + sum(remaining_bits)


class PlainModel:
    """`draws` supplies the tasks and the fading gains. `decide` takes what `observe` returns."""

    def __init__(self, scenario, draws, decide, *, every_slot=True):
        self.scenario, self.draws, self.decide = scenario, draws, decide
        self.env = env = simpy.Environment()
        self.types = list(scenario.tasks.values())
        self.ended, self.generated = [], 0
        self.joules = self.paid_bits = self.power = self.decided_at = 0.0
        server = scenario.server
        self.parallelism = server.cores if server.execution == "per_core" else 1
        self.servers = [Queue(env, self.parallelism, 0.0, server.queue_limit) for _ in self.types]
        self.gain = 1.0
        self.queues = []  # [link][type]
        for name, link in scenario.links.items():
            queues = [
                Queue(env, 1, self.compute_link_rate(name, task_type), link.queue_limit) for task_type in scenario.tasks
            ]
            self.queues.append(queues if name == "cv2i" else queues[:1] * len(queues))
        if scenario.links.mmwave:
            env.process(self.run_fading())
        env.process(self.run_controller(every_slot))
        env.process(self.run_vehicles())

    def run(self):
        self.env.run(self.scenario.duration + INSTANT)
        self.joules += self.power * (self.scenario.duration - self.decided_at)
        return self

    def compute_link_rate(self, name, task_type):
        link = self.scenario.links[name]
        if name == "mmwave":
            return link.bandwidth * math.log2(1 + self.gain * link.sinr * link.distance**-link.path_loss_exponent)
        return link.get_mean_rate(task_type)

    def run_fading(self):
        block = 0
        while True:
            self.gain = self.draws.draw_gain(block)
            self.queues[0][0].set_speed(self.compute_link_rate("mmwave", None))
            block += 1
            yield self.env.timeout(block * self.scenario.links.mmwave.coherence - self.env.now)

    def observe(self):
        backlog_bits = np.array([queue.get_backlog_bits() for queue in self.servers])
        return SimpleNamespace(time=self.env.now, backlog_bits=backlog_bits)

    def apply_decision(self, cpu_share, split):
        server = self.scenario.server
        self.split = np.broadcast_to(split, (len(self.types), len(self.queues))).tolist()
        shares = np.asarray(cpu_share).tolist()
        for queue, task_type, share in zip(self.servers, self.types, shares, strict=True):
            queue.set_speed(share * server.cores * server.core_frequency / self.parallelism / task_type.cycles_per_bit)
        self.joules += self.power * (self.env.now - self.decided_at)
        self.power = server.cores * server.kappa * (server.core_frequency * sum(shares)) ** 3
        self.decided_at = self.env.now

    def run_controller(self, every_slot):
        slot_index, period = 0, self.scenario.slot
        while slot_index * period < self.scenario.duration - INSTANT and (every_slot or not slot_index):
            self.apply_decision(*self.decide(self.observe()))
            slot_index += 1
            yield self.env.timeout(slot_index * period - self.env.now)

    def run_vehicles(self):
        for arrival_time, task in self.draws.generate_tasks():
            yield self.env.timeout(max(arrival_time - self.env.now, 0))
            self.submit(task)

    def submit(self, task):
        task.arrival_time = self.env.now
        self.generated += 1
        cumulative_split = 0.0
        for task.link, fraction in enumerate(self.split[task.type]):  # noqa: B020
            cumulative_split += fraction
            if task.route < cumulative_split:
                break
        self.env.process(self.run_task(task))

    def run_task(self, task):
        env, link_name = self.env, self.scenario.link_names[task.link]
        if link_name == "dsrc" and task.access:
            yield env.timeout(task.access)
        link, server = self.queues[task.link][task.type], self.servers[task.type]
        if len(link) >= link.limit:
            return self.end_task(task, dropped=True)
        if link_name == "cv2i":
            self.paid_bits += task.bits
        with link.resource.request() as request:
            yield request
            yield from link.serve_bits(task.bits)
        task.uploaded = env.now
        if len(server) >= server.limit:
            return self.end_task(task, dropped=True)
        server.waiting_bits += task.bits
        with server.resource.request() as request:
            yield request
            server.waiting_bits -= task.bits
            task.started = env.now
            yield from server.serve_bits(task.bits)
        return self.end_task(task, dropped=False)

    def end_task(self, task, dropped):
        task.finished, task.dropped = self.env.now, dropped
        self.ended.append(task)


class PlainDraws:
    """Draws from the standard library, for the few distributions that the benchmarks use."""

    def __init__(self, scenario):
        self.scenario, self.random = scenario, random.Random(scenario.seed)

    def generate_tasks(self):
        scenario, draw = self.scenario, self.random
        sizes = [self.create_sampler(task.size) for task in scenario.tasks.values()]
        access = self.create_sampler(scenario.links.dsrc.access_delay if scenario.links.dsrc else Constant(0.0))
        type_indices, rates = range(len(sizes)), np.cumsum(scenario.task_rates).tolist()
        arrival_time, serial = 0.0, 0
        while True:
            arrival_time += draw.expovariate(rates[-1])
            (type_index,) = draw.choices(type_indices, cum_weights=rates)
            yield arrival_time, Task(serial, type_index, sizes[type_index](), draw.random(), access())
            serial += 1

    def draw_gain(self, block):
        m = self.scenario.links.mmwave.nakagami_m
        return self.random.gammavariate(m, 1 / m)

    def create_sampler(self, distribution):
        match distribution:
            case Constant(value):
                return lambda: value
            case Exponential(mean):
                return lambda: min(self.random.expovariate(1 / mean), distribution.cap)
            case Pareto(minimum, shape):
                return lambda: min(minimum * self.random.paretovariate(shape), distribution.cap)
        raise NotImplementedError(distribution)
