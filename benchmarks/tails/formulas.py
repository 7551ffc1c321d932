"""Exact delay tails of queues and of independent stages. Times are in seconds, and rates are per second.

A `Stage` maps the grid points (k + 1/2) * step, for k = 0, 1, ..., to P(X > point). The sums and recursions over it
have only positive terms, so a tail keeps its relative accuracy, of about 0.1%, at any depth.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import integrate, linalg, optimize, signal, special, stats

from benchmarks.tails.case import Tail
from vecsim.core.arrays import Floats

type Stage = Callable[[Floats], Floats]

_GRID_POINTS = 4000
_STATE_COUNT = 150  # Markov chains are truncated at this many tasks


class Service(NamedTuple):
    """A service time S: its mean, P(S > x), and the tail of its residual, E[max(S - x, 0)] / E[S]."""

    mean: float
    tail: Stage
    residual_tail: Stage


def make_exponential_tail(mean: float) -> Stage:
    return lambda x: np.exp(-x / mean)


def make_discrete_service(values, weights) -> Service:
    values, probabilities = np.array(values), np.array(weights) / np.sum(weights)
    mean = float(values @ probabilities)
    return Service(
        mean,
        lambda x: (values > x[:, None]) @ probabilities,
        lambda x: np.maximum(values - x[:, None], 0) @ probabilities / mean,
    )


def make_pareto_service(minimum: float, shape: float) -> Service:
    mean = minimum * shape / (shape - 1)
    return Service(
        mean,
        lambda x: np.minimum(minimum / x, 1) ** shape,
        lambda x: np.where(x < minimum, 1 - x / mean, (minimum / x) ** (shape - 1) / shape),
    )


def make_lognormal_service(mean: float, sigma: float) -> Service:
    def compute_tail(x):
        return special.ndtr(np.log(mean / x) / sigma - sigma / 2)

    def compute_residual_tail(x):
        return special.ndtr(np.log(mean / x) / sigma + sigma / 2) - x / mean * compute_tail(x)

    return Service(mean, compute_tail, compute_residual_tail)


def add_stages(*stages: Stage, constant: float = 0.0) -> Tail:
    """Return the tail of the sum of independent `stages` and a `constant`."""

    def compute_tail(delay):
        if delay <= constant:
            return 1.0
        points = (np.arange(_GRID_POINTS) + 0.5) * (delay - constant) / (_GRID_POINTS - 0.5)
        tail = stages[0](points)
        for stage in stages[1:]:
            tail = tail + np.convolve(-np.diff(tail, prepend=1), stage(points))[:_GRID_POINTS]
        return float(tail[-1])

    return compute_tail


def find_delay(tail: Tail, probability: float, maximum: float) -> float:
    """Return the delay, under `maximum` and to a microsecond, at which `tail` is `probability`."""
    return optimize.brentq(lambda delay: math.log(max(tail(delay), 1e-300) / probability), 0, maximum, xtol=1e-6)


def make_mg1_wait(rate: float, service: Service) -> Stage:
    """Return the waiting time of M/G/1: by Pollaczek and Khinchine, a geometric sum of residual service times."""

    def compute_tail(points):
        load, residual_tail = rate * service.mean, service.residual_tail(points)
        denominator = load * np.diff(residual_tail, prepend=1)
        denominator[0] += 1
        return signal.lfilter([load], denominator, residual_tail)

    return compute_tail


def make_md1_wait(rate: float, service_time: float) -> Stage:
    return make_mg1_wait(rate, make_discrete_service([service_time], [1]))


def make_mm1_sojourn(rate: float, mean_service: float) -> Stage:
    return make_exponential_tail(1 / (1 / mean_service - rate))


def compute_occupancy(rate: float, mean_service: float, cores: int, limit: int = _STATE_COUNT) -> Floats:
    """Return the stationary distribution of the tasks in M/M/c/K, with K = `limit`."""
    weights = np.cumprod([1, *(rate * mean_service / np.minimum(np.arange(1, limit + 1), cores))])
    return weights / weights.sum()


def make_mmc_stages(rate: float, mean_service: float, cores: int) -> tuple[Stage, Stage]:
    """Return the waiting time and the service time of M/M/c."""
    wait_probability = compute_occupancy(rate, mean_service, cores)[cores:].sum()
    return lambda x: wait_probability * np.exp((rate - cores / mean_service) * x), make_exponential_tail(mean_service)


def make_mmck_tail(rate: float, mean_service: float, cores: int, limit: int) -> Tail:
    """Return the probability that a task of M/M/c/K is dropped or late."""
    occupancy = compute_occupancy(rate, mean_service, cores, limit)

    def compute_wait_tail(x):
        erlang_tails = special.gammaincc(np.arange(1, limit - cores + 1), cores / mean_service * x[:, None])
        return occupancy[limit] + erlang_tails @ occupancy[cores:limit]

    return add_stages(compute_wait_tail, make_exponential_tail(mean_service))


def make_drop_late_tail(rate: float, mean_service: float) -> Tail:
    """Return the loss probability of M/M/1 whose tasks leave at their deadline, also in service (a finite dam)."""

    def compute_loss(deadline):
        load, unlimited_tail = rate * mean_service, math.exp((rate - 1 / mean_service) * deadline)
        return (1 - load) * unlimited_tail / (1 - load * unlimited_tail)

    return compute_loss


def make_gim1_sojourn(gap_tail: Stage, mean_service: float) -> Stage:
    """Return the sojourn time of GI/M/1. Its rate r solves mean_service = integral of exp(-r x) P(gap > x) dx."""

    def compute_excess(scaled_rate):
        integral, _ = integrate.quad(lambda x: math.exp(-scaled_rate * x) * gap_tail(x * mean_service), 0, math.inf)
        return integral - 1

    return make_exponential_tail(mean_service / optimize.brentq(compute_excess, 1e-3, 1))


def _make_generator(up_rates: Floats, down_rates: Floats) -> Floats:
    """Return a birth-death generator. The last state has no birth, and a death in the first state is absorption."""
    up_rates = np.append(up_rates[:-1], 0)
    return np.diag(up_rates[:-1], 1) + np.diag(down_rates[1:], -1) - np.diag(up_rates + down_rates)


def make_low_priority_tail(high_rate: float, low_rate: float, mean_service: float, constant: float) -> Tail:
    """Return the low class's tail in preemptive M/M/1, where both classes have `mean_service`.

    The sojourn is the time until the tasks that it finds, itself, and all later high-priority tasks are served.
    """
    occupancy = compute_occupancy(high_rate + low_rate, mean_service, 1)
    generator = _make_generator(np.full_like(occupancy, high_rate), np.full_like(occupancy, 1 / mean_service))
    return lambda delay: float((occupancy @ linalg.expm(generator * max(delay - constant, 0))).sum())


def make_processor_sharing_tail(rate: float, mean_service: float, cores: int) -> Tail:
    """Return the tail of M/M/c under processor sharing, from the chain of the other tasks beside a tagged one."""
    occupancy = compute_occupancy(rate, mean_service, cores)
    others = np.arange(len(occupancy))
    task_rates = np.minimum(cores / (others + 1), 1) / mean_service
    generator = _make_generator(np.full_like(occupancy, rate), others * task_rates) - np.diag(task_rates)
    return lambda delay: float((occupancy @ linalg.expm(generator * delay)).sum())


def make_on_off_tail(
    source_count: int,
    on_off: tuple[float, float],
    burst_rate: float,
    poisson_rate: float,
    mean_service: float,
    constant: float,
) -> Tail:
    """Return the tail of MMPP/M/1, by Neuts's matrix-geometric solution.

    Args:
        source_count: The number of on-off sources.
        on_off: Their mean on and off times.
        burst_rate: The rate of a source that is on.
        poisson_rate: That of an additional Poisson stream. If it is positive, the tail is that stream's.
        mean_service: Of every task.
        constant: Added to each delay.
    """
    (on, off), active = on_off, np.arange(source_count + 1)
    phases, identity = stats.binom.pmf(active, source_count, on / (on + off)), np.eye(source_count + 1)
    arrivals = np.diag(poisson_rate + burst_rate * active) * mean_service
    local = _make_generator((source_count - active) / off, active / on) * mean_service - arrivals - identity
    ratio = np.zeros_like(identity)
    while not np.allclose(ratio, updated := arrivals @ np.linalg.inv(-local - ratio), rtol=1e-11, atol=1e-30):
        ratio = updated
    weights = np.ones(len(active)) if poisson_rate else active / (phases @ active)
    return lambda delay: float(
        phases @ linalg.expm((ratio - identity) * max(delay - constant, 0) / mean_service) @ weights
    )


def make_slotted_tail(mean_batch: float, tasks_per_slot: int, service_time: float, constant: float) -> Tail:
    """Return the tail of Poisson batches at a server that ends `tasks_per_slot` in a slot, by Lindley's recursion."""
    counts = np.arange(_STATE_COUNT)
    batch, backlog = stats.poisson.pmf(counts, mean_batch), np.ones(1)
    for _ in range(2000):
        total = np.convolve(backlog, batch)[:_STATE_COUNT]
        backlog = np.append(total[: tasks_per_slot + 1].sum(), total[tasks_per_slot + 1 :])
    tasks_ahead = np.convolve(backlog, stats.poisson.sf(counts, mean_batch) / mean_batch)
    return lambda delay: float(tasks_ahead[max(math.floor((delay - constant) / service_time), 0) :].sum())


def make_speed_scaling_tail(rate: float, service_rates: tuple[float, float], threshold: int, slot: float) -> Tail:
    """Return the tail of M/M/1 whose service rate is the second one in a slot that starts with `threshold` tasks.

    The state after a tagged task's arrival is (tasks ahead of it, tasks behind it), as both set the later rates.
    """
    counts = np.arange(_STATE_COUNT // 2)
    speed_indices = (counts >= threshold).astype(int)
    is_fast = np.add.outer(counts, counts) + 1 >= threshold
    generators = [_make_generator(np.full(len(counts), rate), (counts > 0) * each) for each in service_rates]
    transition = np.choose(speed_indices[:, None], [linalg.expm(each * slot) for each in generators])
    at_slot_start = np.linalg.matrix_power(transition, 2**14)[0]

    @functools.cache
    def make_count_matrix(mean):
        """Return P(Poisson(mean) = row - column)."""
        return stats.poisson.pmf(np.subtract.outer(counts, counts), mean)

    def advance_state(state, service_rate, seconds):
        return make_count_matrix(service_rate * seconds).T @ state @ make_count_matrix(rate * seconds).T

    def compute_survival(phase, delay):
        state, seconds = np.zeros(is_fast.shape), min(slot - phase, delay)
        for index, service_rate in enumerate(service_rates):
            at_arrival = np.where(speed_indices == index, at_slot_start, 0) @ linalg.expm(generators[index] * phase)
            state += advance_state(np.outer(at_arrival, counts == 0), service_rate, seconds)
        while (delay := delay - seconds) > 0:
            seconds = min(slot, delay)
            slow_part = advance_state(state * ~is_fast, service_rates[0], seconds)
            state = slow_part + advance_state(state * is_fast, service_rates[1], seconds)
        return state.sum()

    phases = (np.arange(8) + 0.5) / 8 * slot
    return lambda delay: float(np.mean([compute_survival(phase, delay) for phase in phases]))


def make_fading_upload(bits: float, bandwidth: float, sinr: float, nakagami_m: float, coherence: float) -> Stage:
    """Return the upload time of one task on an idle Shannon link, at a uniform phase. It holds up to `coherence`."""
    gain = stats.gamma(nakagami_m, scale=1 / nakagami_m)
    nodes, weights = special.roots_sh_legendre(24)

    def compute_outage(rate):
        return gain.cdf(np.expm1(np.clip(rate / bandwidth, 0, 100) * math.log(2)) / sinr)

    def compute_tail(points):
        times = np.geomspace(points[0], points[-1], 120)
        # An upload that crosses a block boundary has a longer and a shorter part, by [time, split, longer part's gain].
        longer = times[:, None, None] * (1 + nodes[:, None]) / 2
        outage = compute_outage(bits / longer)
        sent_bits = longer * bandwidth * np.log2(1 + sinr * gain.ppf(outage * nodes))
        crossing = (outage * compute_outage((bits - sent_bits) / (times[:, None, None] - longer))) @ weights @ weights
        tail = (1 - times / coherence) * compute_outage(bits / times) + times / coherence * crossing
        return np.exp(np.interp(np.log(points), np.log(times), np.log(tail)))

    return compute_tail


def make_field_cdf(wave_count: int) -> Stage:
    """Return the CDF of a random field at one point: a sum of cosines of uniform phases, scaled to a variance of 1."""
    edges = np.linspace(-1, 1, 202)
    cosine = np.diff(np.arcsin(edges)) / math.pi
    masses = functools.reduce(np.convolve, [cosine] * wave_count)
    upper_edges = (np.arange(len(masses)) - len(masses) // 2 + 0.5) * (edges[1] - edges[0])
    return lambda x: np.interp(x * math.sqrt(wave_count / 2), upper_edges, np.cumsum(masses), left=0)
