"""When a task that blockage interrupts starts again, and how long its whole upload then takes."""

import math

import numpy as np

from vecsim.bounds.envelopes.queues import make_levels
from vecsim.bounds.envelopes.uplinks import Sojourn
from vecsim.core.arrays import Floats
from vecsim.core.distributions import Distribution
from vecsim.models.channel.blockage import Blockage

_THIRD_STEPS = 5  # the levels by which a probability falls to under a third
_AGE_PART, _AGE_CHOICES, _STEP_FRACTION = 0.2, 80, 0.25  # of a level; levels tried; of an age, between its readings
_SHORTEST_STEP, _BISECTIONS = 0.01, 40


def bound_interruption(blockage: Blockage, access_delay: Distribution, stay: Sojourn) -> float:
    """Bound the probability that a blockage starts during a task's `access_delay`, or its `stay` in the queue."""
    seconds = access_delay.average + stay.delays[0] + stay.integrals[0] if stay.remainder < math.inf else math.inf
    return min(blockage.transition_rates[0] * float(seconds), 1.0)


def bound_rerouted_upload(
    blockage: Blockage, stay: Sojourn, access_delay: Distribution, age: Sojourn, level_count: int
) -> Sojourn:
    """Bound the time from a task's entry to the link with `blockage` until its last bit on another link.

    Args:
        blockage: Of the first link.
        stay: In the first link's queue.
        access_delay: Of the other link.
        age: Of the oldest task of its source on the other link.
        level_count: The length of the result.
    """
    levels = make_levels(level_count + _THIRD_STEPS)[_THIRD_STEPS:]
    if stay.remainder == math.inf:
        return Sojourn(levels + math.inf, math.inf)
    indices = np.searchsorted(-blockage.transition_rates[0] * stay.integrals, -levels)
    restarts = np.append(stay.delays, math.inf)[indices]
    access_delays = np.array([access_delay.quantile(level) for level in levels])
    access_delays[access_delay.tail(access_delays) > levels] = math.inf
    return Sojourn(restarts + access_delays + age.delays[_THIRD_STEPS:][:level_count], math.inf)


def bound_waiting_upload(blockage: Blockage, access_seconds: float, age: Sojourn, level_count: int) -> Sojourn:
    """Bound the time from a task's first entry to its last bit, if it waits out each blockage of its only link.

    Args:
        blockage: Of that link.
        access_seconds: The longest access delay.
        age: Of the oldest task of its source in the queue.
        level_count: The length of the result.
    """
    levels, age_levels = make_levels(level_count)[:, None], make_levels(len(age.delays))
    if age.remainder == math.inf:
        return Sojourn(levels[:, 0] + math.inf, math.inf)
    steps = np.maximum(_STEP_FRACTION * age.delays, _SHORTEST_STEP * blockage.duration * (1 - blockage.share))
    clear_seconds = access_seconds + age.delays + steps  # in which the task is sent
    scales, decays = _bound_clear_interval(blockage, clear_seconds)
    indices = np.minimum(np.arange(level_count)[:, None] + np.arange(_AGE_CHOICES), len(age.delays) - 1)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        waits = np.maximum(np.log(scales[indices] / ((1 - _AGE_PART) * levels)), 0) / decays[indices]
        reading_counts = 1 + waits / steps[indices]
        is_valid = reading_counts * age_levels[indices] <= _AGE_PART * levels
    delays = np.where(is_valid, waits + clear_seconds[indices], math.inf).min(axis=1)
    return Sojourn(np.maximum.accumulate(delays), math.inf)


def _bound_clear_interval(blockage: Blockage, seconds: Floats) -> tuple[Floats, Floats]:
    """Return K and g, such that the wait for a clear interval of `seconds` exceeds x with at most K exp(-g x)."""
    blocking_rate, clearing_rate = blockage.transition_rates
    failures = -np.expm1(-blocking_rate * seconds)
    low, high = np.zeros_like(seconds), np.full_like(seconds, clearing_rate)
    with np.errstate(over="ignore"):
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_valid = failures * np.exp(middle * seconds) <= (1 - middle / clearing_rate) * (1 - 1e-12)
            low, high = np.where(is_valid, middle, low), np.where(is_valid, high, middle)
    return blockage.share + failures * np.exp(low * seconds), low
