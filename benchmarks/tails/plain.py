"""Miss probabilities from plain simulation, by raw counts over independent replications."""

import math
import time
from typing import NamedTuple

import numpy as np

from vecsim.control import Setup
from vecsim.studies.experiment import Experiment
from vecsim.studies.replicas import compile_kernels, run_replicas

TRUTH_SEED = 10**9
_MINIMUM_REPLICATIONS = 16


class PlainEstimate(NamedTuple):
    """One type's miss probability. `standard_error` is that of a ratio of sums over the replications."""

    probability: float
    standard_error: float
    miss_count: int
    task_count: int
    replications: int
    cpu_s: float


def simulate_misses(setup: Setup, type_name: str, replications: int, cpu_limit: float = math.inf) -> PlainEstimate:
    """Count the misses of `type_name` in this process, over `replications` or until `cpu_limit` seconds are spent."""
    setup = Experiment(setup, with_bounds=False).setup
    type_index = setup.scenario.type_names.index(type_name)
    compile_kernels(setup)
    counts, start = [], time.process_time()
    while len(counts) < replications:
        group = range(len(counts), min(len(counts) + min(setup.maximum_group_size, 8), replications))
        samples = (measured.misses.types for measured in run_replicas(setup, group, 1))
        counts += [(sample.x[type_index], sample.n[type_index]) for sample in samples]
        if len(counts) >= _MINIMUM_REPLICATIONS and time.process_time() - start >= cpu_limit:
            break
    misses, tasks = np.array(counts).T
    probability = float(misses.sum() / tasks.sum())
    error = float(np.std(misses - probability * tasks, ddof=1) * math.sqrt(len(counts)) / tasks.sum())
    return PlainEstimate(
        probability, error, int(misses.sum()), int(tasks.sum()), len(counts), time.process_time() - start
    )
