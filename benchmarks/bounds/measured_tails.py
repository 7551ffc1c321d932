"""Delay tails from independent replications, with their sampling errors."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.bounds.cache import load_or_compute
from vecsim.control import create_setup
from vecsim.engine.statistics import BIN_EDGES
from vecsim.scenario.dependence import analyse_dependence
from vecsim.studies.replicas import run_group

DEFAULT_WORK = 7e6  # for each scenario, in units of one task on a FIFO link
MINIMUM_REPLICATIONS, MAXIMUM_REPLICATIONS = 24, 200
SIGNIFICANCE = 1e-5  # of the one-sided limit at each delay
MAXIMUM_RELATIVE_ERROR = 0.4  # the standard error of the tail at a resolved quantile, over that tail
DELAYS = BIN_EDGES[1:-1]
UNSETTLED, UNRESOLVED, DROPPED = "no steady state", "too few samples", "drops exceed epsilon"


class MeasuredTail(NamedTuple):
    """The fraction of a type's tasks that were dropped, or took at least each of `DELAYS`."""

    tails: np.ndarray
    standard_errors: np.ndarray  # of a ratio estimator, with the replication as the sampling unit
    task_count: int
    replication_count: int
    is_settled: bool  # whether the warm-up covers the settling time, and no backlog grows

    def compute_lower_limits(self):
        """Return Student's lower limits. They are conservative, as counts of rare events are skewed to the right."""
        return self.tails - stats.t.isf(SIGNIFICANCE, self.replication_count - 1) * self.standard_errors

    def find_quantile(self, epsilon):
        """Return the (1 - epsilon) delay quantile in seconds and None, or else NaN and the reason."""
        if self.tails[-1] > epsilon:
            return math.nan, DROPPED
        if not self.is_settled:
            return math.nan, UNSETTLED
        index = int(np.argmax(self.tails <= epsilon)) - 1
        if self.task_count * epsilon < 10 or self.standard_errors[index] > MAXIMUM_RELATIVE_ERROR * self.tails[index]:
            return math.nan, UNRESOLVED
        return float(DELAYS[index]), None  # the lower edge of its bin, which is under 0.4% wide

    def compare_with_bound(self, bound):
        """Return the largest ratios of the measured tail, and of its lower limit, to the curve of `bound`.

        Both are over the delays where the bound is under 1. The first needs a standard error under 10% of the tail.
        """
        bound_tails = np.maximum(bound.tail(np.nextafter(DELAYS, 0)), 1e-300)
        is_resolved = (self.standard_errors < 0.1 * self.tails) & (bound_tails < 1)
        ratio = (self.tails / bound_tails).max(initial=0, where=is_resolved)
        return float(ratio), float((self.compute_lower_limits() / bound_tails).max(initial=0, where=bound_tails < 1))


def measure_tails(scenario, cache_directory=None, work=DEFAULT_WORK):
    """Return a `MeasuredTail` by type name. With a `cache_directory`, each scenario is simulated only once."""
    keys = [scenario.written(), work]
    columns = load_or_compute(cache_directory, "tails", keys, lambda: simulate_tails(scenario, work))
    return {
        name: MeasuredTail(*(columns[field][index] for field in MeasuredTail._fields))
        for index, name in enumerate(scenario.type_names)
    }


def estimate_work_rate(scenario):
    """Return the work of one simulated second, in the units of `DEFAULT_WORK`."""
    links, work_per_task = scenario.links.values(), 1.0
    queues = [*links, scenario.server]
    work_per_task += any(queue.discipline.model != "fifo" for queue in queues) or scenario.server.execution == "shared"
    work_per_task += 2 * any(task.source != "poisson" for task in scenario.tasks.values())
    work_per_task += 2 * any(task.duplicate or task.drop_late for task in scenario.tasks.values())
    work_per_task += 2 * bool(scenario.vehicles.highway or any(link.blockage for link in links))
    work_rate = work_per_task * scenario.task_rates.sum()
    for link in links:
        if link.is_cellular:
            work_rate += 5 * scenario.task_rates.sum() + 5 * link.subcarrier_spacing / 15
        elif link.nakagami_m:
            work_rate += 1 / link.coherence
    return work_rate


def simulate_tails(scenario, work):
    """Return each field of `MeasuredTail` by [type].

    Random phases last a whole replication, so they get many short ones. A replication starts with empty queues.
    """
    total_s = work / estimate_work_rate(scenario)
    loads = create_setup(scenario).loads
    dependence = analyse_dependence(scenario, loads, total_s / MINIMUM_REPLICATIONS, MINIMUM_REPLICATIONS)
    settling_times = dependence.settling_times.max(axis=0)
    replication_count = MINIMUM_REPLICATIONS
    if dependence.has_replication_draws:
        affordable_count = total_s / max(4 * settling_times.max(), 3)
        replication_count = round(np.clip(affordable_count, MINIMUM_REPLICATIONS, MAXIMUM_REPLICATIONS))
    # Whole seconds hold whole periods of the random scenarios' sources.
    duration = max(math.ceil(total_s / replication_count), 2)
    warmup = math.ceil(np.clip(settling_times.max(), duration / 20, duration / 3))
    setup = create_setup(scenario, changes={"duration": f"{duration} s", "warmup": f"{warmup} s"})
    task_counts, sums = [], np.zeros((3, len(scenario.tasks), len(DELAYS)))
    unfinished_counts = np.zeros(len(scenario.tasks))
    for index in range(replication_count):
        (measured,) = run_group(setup, range(index, index + 1), quiet=True)
        histogram, dropped = measured.histogram.sum(axis=1), measured.measured_dropped.sum(axis=1)
        counts = np.cumsum(histogram[:, ::-1], axis=1, dtype=float)[:, ::-1] + dropped[:, None]
        task_counts.append(counts[:, :1])
        sums += counts[:, 1:], counts[:, 1:] ** 2, counts[:, 1:] * counts[:, :1]
        unfinished_counts += measured.unfinished.sum(axis=1)
    totals = np.maximum(np.sum(task_counts, axis=0), 1)
    tails = sums[0] / totals
    squared_residuals = sums[1] - 2 * tails * sums[2] + tails**2 * np.square(task_counts).sum(axis=0)
    variances = np.maximum(squared_residuals, 0) * replication_count / (replication_count - 1)
    return {
        "tails": tails,
        "standard_errors": np.sqrt(variances) / totals,
        "task_count": totals[:, 0].astype(int),
        "replication_count": np.full(len(totals), replication_count),
        "is_settled": (settling_times <= warmup) & (unfinished_counts == 0),
    }
