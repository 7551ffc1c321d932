"""The envelopes of periodic sources, with random and with known phases."""

import math

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.distributions import Distribution
from vecsim.models.arrivals.envelope import (
    LOG_WEIGHTS,
    NEGLIGIBLE_PROBABILITY,
    TRUNCATION_PROBABILITIES,
    EntryOffset,
    Envelope,
)

_PERIOD_COUNT, _PHASE_CELLS, _WRAPPED_PERIODS = 64, 4096, 16
_EDGE_MARGIN = 1e-9  # in periods, so that rounding cannot move an edge past a point
_TRANSFORM_MARGIN = 1e-9  # relative, and in tasks
_EXCESS = np.expm1(LOG_WEIGHTS)
_BENNETT_FACTOR = np.maximum(_EXCESS - LOG_WEIGHTS, LOG_WEIGHTS**2 / 2)


def compute_periodic_envelope(rate: float, offset: EntryOffset) -> Envelope:
    """Return the envelope of one vehicle with `rate` tasks per second, at a uniform phase."""
    s, offset_periods = LOG_WEIGHTS, rate * offset.get_range()
    edge_term = _BENNETT_FACTOR * offset.bound_edge_variance(rate)
    is_bounded = offset_periods < math.inf
    range_term = s * offset_periods if is_bounded else math.inf
    lines = Envelope(
        rate * s, np.minimum(s**2 / 8, s) + np.minimum(edge_term, range_term), np.minimum(s + edge_term, range_term)
    )
    steps = np.arange(1, _PERIOD_COUNT + 1) - (offset_periods % 1 if is_bounded else 0) - _EDGE_MARGIN
    edges = np.union1d(np.append(steps[steps > 0], 0), np.geomspace(1e-3, 4, 120) if offset_periods else [0.0])
    lengths = edges[1:, None]  # in periods
    point_counts = np.floor(lengths) + 1
    anywhere = np.minimum(_EXCESS * point_counts, s * point_counts + edge_term)
    following = palm = np.minimum(anywhere, s * np.floor(lengths + offset_periods)) if is_bounded else anywhere
    for tail in TRUNCATION_PROBABILITIES if offset_periods else ():
        near = s * np.floor(lengths + rate * offset.get_range(tail)) + _EXCESS * tail * point_counts
        following = np.minimum(following, np.logaddexp(near, math.log(tail) + anywhere))
        palm = np.minimum(palm, near) if tail == NEGLIGIBLE_PROBABILITY else palm
    return lines.add_tables(rate, edges / rate, following, palm)


def compute_pinned_envelope(rate: float, offset: EntryOffset, phases: Floats) -> Envelope:
    """Return the envelope of several vehicles together, for a window at any time.

    Args:
        rate: The tasks per second of each vehicle.
        offset: Of each task.
        phases: Of each vehicle, as a fraction of the period.
    """
    s, vehicle_count, offset_periods = LOG_WEIGHTS, len(phases), rate * offset.get_range()
    counts = np.bincount((phases * _PHASE_CELLS).astype(int) % _PHASE_CELLS, minlength=_PHASE_CELLS).astype(float)
    discrepancy = np.ptp(np.cumsum(counts - counts.mean())) + 2 * counts.mean()
    edge_term = _BENNETT_FACTOR * offset.bound_edge_variance(rate)
    range_term = s * offset_periods if offset_periods < math.inf else math.inf
    intercept = s * discrepancy + vehicle_count * np.minimum(edge_term, range_term)

    edges = np.append(0, np.geomspace(1 / _PHASE_CELLS, 8, 250))  # in periods
    smoothed = _smooth_counts(counts, offset.jitter, rate)[0] if offset.jitter else counts
    means = _find_largest_sums(smoothed, edges[1:], 2)
    if len(offset.access_delays) == 1:
        smoothed, remainder = _smooth_counts(smoothed, offset.access_delays[0], rate)
        means = np.minimum(means, _find_largest_sums(smoothed, edges[1:], 3) + remainder * means)
    means = means[:, None] * (1 + _TRANSFORM_MARGIN) + _TRANSFORM_MARGIN
    stationary = palm = _EXCESS * means
    if offset_periods < _PERIOD_COUNT:  # with at most n points in reach, a binomial count is the worst
        largest_counts = _find_largest_sums(counts, edges[1:] + offset_periods, 1)[:, None]
        stationary, palm = (
            count * np.log1p(_EXCESS * np.minimum(means / np.maximum(count, 1), 1))
            for count in (largest_counts, largest_counts - 1)
        )
    integral = np.full((len(edges), len(s)), math.inf)
    return Envelope(vehicle_count * rate * s, intercept, intercept, False, edges / rate, integral, stationary, palm)


def _smooth_counts(counts: Floats, delay: Distribution, rate: float) -> tuple[Floats, float]:
    """Return the mean counts after `delay`, rounded down to cells, and the probability of a delay that is left out."""
    cell_count = _PHASE_CELLS * math.ceil(min((delay.largest - delay.smallest) * rate + 1, _WRAPPED_PERIODS))
    tails = delay.tail(delay.smallest + np.arange(1, cell_count + 1) / _PHASE_CELLS / rate)
    masses = -np.diff(tails, prepend=1.0).reshape(-1, _PHASE_CELLS).sum(axis=0)
    if delay.largest < math.inf and tails[-1]:  # a jitter has no remainder, and a constant delay is as bad as any
        return counts, 0.0
    return np.maximum(np.fft.irfft(np.fft.rfft(counts) * np.fft.rfft(masses)), 0), float(tails[-1])


def _find_largest_sums(counts: Floats, lengths: Floats, extra_cells: int) -> Floats:
    """Return the largest sum of the cyclic `counts` over each of `lengths` periods and `extra_cells` more cells."""
    sums, cell_count = np.cumulative_sum(np.tile(counts, 2), include_initial=True), len(counts)
    periods, widths = np.divmod(np.ceil(lengths * cell_count).astype(int) + extra_cells, cell_count)
    return periods * counts.sum() + [(sums[width:][:cell_count] - sums[:cell_count]).max() for width in widths]
