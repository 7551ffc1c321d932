"""vecsim beside plain SimPy, Ciw and Stable-Baselines3, on one core. Run as `make bench`."""

import itertools
import logging
import random

import ciw
import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env

import vecsim
from benchmarks.inputs import make_big_city
from benchmarks.plain_model import PlainDraws, PlainModel
from benchmarks.timing import print_heading, print_row, time_in_turns
from tests.plain_network import Job, PlainNetwork
from tests.scenarios import MULTIHOP, URBAN, make_exponential, make_one_queue
from vecsim_agents.sac.settings import Settings
from vecsim_agents.sac.trainer import Trainer

METHOD = """Each pair takes five turns in one process, on one core. Figures are medians. vecsim is timed through its
public calls, with bounds and summary. Both SACs have the same networks, batch, environments and steps per update."""
AMPLE_CAPACITY = {"links.mmwave.bandwidth": "100 MHz", "links.dsrc.rate": "54 Mbit/s", "server.cores": 24}
SAC_SETTINGS = Settings(updates=600, snapshots=1)
SAC_ENV = {"scenario": URBAN, "episode_slots": SAC_SETTINGS.episode_slots}


def make_vecsim_job(scenario, controller, seconds):
    """Through the public call, so that bounds and the summary count too."""
    return lambda: vecsim.run(scenario, controller, duration=seconds, replications=1).summary["tasks"]["generated"]


def make_plain_job(source, controller, seconds):
    scenario = vecsim.load(source, {"duration": f"{seconds} s"})
    fixed = None if controller else scenario.fixed_allocation
    all_to, split = np.eye(len(scenario.tasks)), np.full(len(scenario.link_names), 1 / len(scenario.link_names))

    def decide(seen):
        return fixed or (all_to[seen.backlog_bits.argmax()], split)

    return lambda: PlainModel(scenario, PlainDraws(scenario), decide, every_slot=not fixed).run().generated


def run_vector_steps(count=256, slots=1000):
    envs = gymnasium.make_vec("vecsim/Allocation-v0", count, scenario=URBAN)
    actions = np.random.default_rng(1).uniform(-0.1, 0.1, (16, *envs.action_space.shape)).astype(np.float32)
    envs.reset(seed=1)
    for slot in range(slots):
        envs.step(actions[slot % 16])
    return count * slots


def run_plain_steps(slots=3000):
    scenario = vecsim.load(URBAN)
    allocation = scenario.fixed_allocation
    model = PlainModel(scenario, PlainDraws(scenario), lambda _: allocation)
    for slot in range(1, slots + 1):
        model.env.run(slot * scenario.slot)
    return slots


def run_ciw_mm10():
    arrivals, services = [ciw.dists.Exponential(8000)], [ciw.dists.Exponential(1000)]
    simulation = ciw.Simulation(ciw.create_network(arrivals, service_distributions=services, number_of_servers=[10]))
    simulation.simulate_until_max_time(5)
    return simulation.nodes[0].number_of_individuals


def run_plain_offloading():
    """Multihop's sites and load, with stationary vehicles and steady links, which spares the plain model that work."""
    scenario, draw = vecsim.load(MULTIHOP, {"duration": "200 s"}), random.Random(1)

    def generate_jobs():
        for serial, arrival_time in enumerate(itertools.accumulate(iter(lambda: draw.expovariate(60), None))):
            yield Job(serial, arrival_time, draw.randrange(40), draw.uniform(1.6e6, 8e6), draw.uniform(0.5e9, 1.5e9))

    def least_loaded(job, site, model):
        loads = [cpu.cycles / cpu.frequency + 0.01 * abs(k - site) for k, cpu in enumerate(model.cpus)]
        return loads.index(min(loads)) + 1, 0.6, 1.0

    return len(
        PlainNetwork(scenario, generate_jobs(), lambda vehicle, _: (vehicle % 8, 5e8), least_loaded, 4e6).run().ended
    )


def train_vecsim_sac():
    envs = gymnasium.make_vec("vecsim/Allocation-v0", SAC_SETTINGS.environments, **SAC_ENV)
    (snapshot,) = Trainer(envs, SAC_SETTINGS, vecsim.Training(vecsim.load(URBAN), seed=1)).generate_snapshots()
    return snapshot.steps


def train_sb3_sac():
    settings = SAC_SETTINGS
    envs = make_vec_env(vecsim.envs.AllocationEnv, settings.environments, env_kwargs=SAC_ENV)
    shape = {"batch_size": settings.batch, "policy_kwargs": {"net_arch": [settings.width] * 2}}
    model = SAC("MlpPolicy", envs, learning_starts=20 * settings.batch, device="cpu", **shape)
    return model.learn(model.learning_starts + settings.updates * settings.environments).num_timesteps


def list_cases():
    fixed, greedy = make_plain_job(URBAN, None, 15), make_plain_job(URBAN, "greedy", 15)
    yield "urban, fixed allocation: tasks", make_vecsim_job(URBAN, None, 10_000), "plain SimPy", fixed
    yield "urban, `greedy` every 5 ms: tasks", make_vecsim_job(URBAN, "greedy", 1000), "plain SimPy", greedy
    for name in "lyapunov", "sac":
        yield f"urban, `{name}`: tasks", make_vecsim_job(URBAN, name, 500), "plain SimPy with `greedy`", greedy
    city = "10,000 moving vehicles, 100 sites: tasks"
    yield city, make_vecsim_job(make_big_city(**AMPLE_CAPACITY), None, 20), "plain SimPy on urban", fixed
    yield "the same, overloaded: tasks", make_vecsim_job(make_big_city(), None, 10), "plain SimPy on urban", fixed
    stationary = "plain SimPy with stationary vehicles"
    yield (
        "multihop, `earliest-finish`: tasks",
        make_vecsim_job(MULTIHOP, "earliest-finish", 20_000),
        stationary,
        run_plain_offloading,
    )
    yield "vector environment, 256 replicas: steps", run_vector_steps, "plain SimPy, slot by slot", run_plain_steps
    yield (
        "M/M/10 at load 0.8: tasks",
        make_vecsim_job(make_one_queue(0.8, make_exponential(), cores=10), None, 3000),
        "Ciw",
        run_ciw_mm10,
    )
    yield "training SAC on urban: steps", train_vecsim_sac, "Stable-Baselines3", train_sb3_sac


def main():
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    print(METHOD)
    print_heading("case", "vecsim, a second", "peer", "the peer, a second", "ratio")
    for label, job, peer, peers_job in list_cases():
        vecsim_rate, peer_rate, ratio = time_in_turns(job, peers_job)
        print_row(label, vecsim_rate, peer, peer_rate, ratio)


if __name__ == "__main__":
    main()
