"""The tasks that blockage moves, and the probability that those which restart too late affect a tagged task."""

import math
from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes.blockage.routes import Fallback
from vecsim.bounds.envelopes.blockage.streams import Diversion
from vecsim.bounds.envelopes.traffic import SiteTraffic, Source
from vecsim.bounds.envelopes.uplinks import Sojourn
from vecsim.core.arrays import Floats
from vecsim.core.clock import get_delay_tolerance
from vecsim.core.distributions import Constant, Distribution
from vecsim.models.arrivals.envelope import LOG_WEIGHTS, EntryOffset

_LARGEST_RESTART_RATIO = 4  # of a fallback's two probabilities; the rate is raised to keep a diversion under it
_SIZE_TAIL = 1e-18
_CELL_COUNTS = np.geomspace(0.1, 1000, 13)  # the mean tasks in a cell of time


class AgeLimit(NamedTuple):
    """A task is *late* if it restarts after a longer access delay or stay on the link with blockage."""

    access_seconds: float
    stay_seconds: float
    late_probability: float  # for a task on that link


class LateWork(NamedTuple):
    """The backlog of late tasks in virtual queues that are served at the reserved rates."""

    busy_probability: float  # that some queue has a backlog at a uniform time
    task_rate: float  # of late tasks, per second

    def bound_exposure(self, traffic: SiteTraffic, source: Source) -> tuple[Floats, Floats]:
        """Return arrays p and r: a task of `source` meets a backlog in its first d seconds with at most any p + r d."""
        if not self.task_rate:
            return np.zeros(1), np.zeros(1)
        offset = EntryOffset(traffic.tasks[source.type_index].jitter, (Constant(0.0),))
        envelope, source_count, *_ = traffic.make_stream(source, offset, LOG_WEIGHTS)
        cells = _CELL_COUNTS[:, None] / traffic.get_task_rate(source)
        probabilities = self.busy_probability + self.task_rate * cells
        # The entropy inequality: E[N; A] <= P(A) (ln E exp(s N) - ln P(A)) / s, which rises with P(A).
        log_mgfs = source_count * (envelope.intercept[1:] + envelope.slope[1:] * (cells + traffic.slot))
        factors = (log_mgfs - np.log(np.minimum(probabilities, 1 / math.e))) / LOG_WEIGHTS[1:] / _CELL_COUNTS[:, None]
        factors = np.nan_to_num(factors, nan=math.inf, posinf=math.inf).min(axis=1)
        return factors * probabilities[:, 0], np.minimum(factors * self.task_rate, 1e300)


def find_age_limit(blocking_rate: float, access_delay: Distribution, stay: Sojourn, probability: float) -> AgeLimit:
    """Return the limit that a task exceeds with about `probability`, or the highest that `stay` resolves."""
    if stay.remainder == math.inf:
        return AgeLimit(0.0, math.inf, 0.0)
    access_seconds, late_probabilities = access_delay.quantile(probability / 10), blocking_rate * stay.integrals
    index = min(int(np.searchsorted(-late_probabilities, -probability)), len(stay.delays) - 1)
    late_probability = late_probabilities[index] + access_delay.tail(np.array([access_seconds]))[0]
    return AgeLimit(access_seconds, float(stay.delays[index]), float(late_probability))


def make_rerouted_diversion(traffic: SiteTraffic, source: Source, fallback: Fallback, limit: AgeLimit) -> Diversion:
    """Return the tasks of `source` that take `fallback` because of blockage, except the late ones."""
    peak_rate, slack = get_peak_arrivals(traffic, source)
    probability = max(fallback.added_probability, fallback.restart_probability / _LARGEST_RESTART_RATIO)
    seconds = limit.stay_seconds + limit.access_seconds + slack
    count = probability * slack + (fallback.restart_probability and fallback.restart_probability * seconds)
    margin = max(slack, limit.access_seconds)
    return Diversion(source, fallback.link_index, peak_rate * probability, peak_rate * count, margin)


def make_waiting_diversion(traffic: SiteTraffic, source: Source, link_index: int) -> Diversion:
    """Return the tasks of `source` that were due on its only link before a window, and enter again in it."""
    peak_rate, slack = get_peak_arrivals(traffic, source)
    access_seconds = traffic.links[link_index].access_delay.largest
    kept_age = traffic.tasks[source.type_index].deadline + get_delay_tolerance(traffic.scenario.duration)
    seconds = kept_age + access_seconds + slack
    return Diversion(source, link_index, 0.0, peak_rate * seconds, access_seconds)


def get_peak_arrivals(traffic: SiteTraffic, source: Source) -> tuple[float, float]:
    """Return r and h: given its phase or bursts, a vehicle makes on average at most r (t + h) tasks in t seconds."""
    task = traffic.tasks[source.type_index]
    if peak_factor := task.arrival_model.peak_factor:
        return task.rate * peak_factor, traffic.slot
    gap = task.interarrival.smallest if task.interarrival else 1 / task.rate
    return 1 / gap, gap + (task.jitter.largest - task.jitter.smallest if task.jitter else 0.0) + traffic.slot


def get_size_limit(size: Distribution) -> tuple[float, float]:
    """Return a value of `size`, and the mean amount by which `size` exceeds it."""
    if size.largest < math.inf:
        return size.largest, 0.0
    limit = size.quantile(_SIZE_TAIL)
    return limit, float(size.compute_stop_loss(np.array([limit]))[0]) if size.mgf_limit else size.average
