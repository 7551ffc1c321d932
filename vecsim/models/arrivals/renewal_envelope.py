"""The envelope of a renewal source."""

import math
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.distributions import Discrete, Distribution
from vecsim.core.jit import kernel
from vecsim.models.arrivals.envelope import LOG_WEIGHTS, TRUNCATION_PROBABILITIES, EntryOffset, Envelope

_CELLS, _CELLS_PER_GAP = 512, 64
_MAXIMUM_LOG_WEIGHT = 300.0
_SLACK_RATIO = 0.02  # of the exponent's second-order term, which keeps the scale finite for heavy-tailed gaps
_SHIFTED_GAPS = 2  # beyond this range of the offset, the linear bound treats each task as a Poisson count


class _Counts(NamedTuple):
    """Bounds on ln E exp(s N) by [s] or [cell, s], for the points of the source that are near one of them."""

    step: float  # seconds
    slope: Floats
    log_scale: Floats  # the points in the next t seconds have at most log_scale + slope * t
    log_stationary_scale: Floats  # the same for t seconds from a fixed time
    following: Floats
    surrounding: Floats  # for any window that holds the point

    def bound_following(self, lengths: Floats) -> Floats:
        return self._take_minimum(self.following, self.log_scale, lengths)

    def bound_surrounding(self, lengths: Floats) -> Floats:
        return self._take_minimum(self.surrounding, 2 * self.log_scale, lengths)

    def _take_minimum(self, table: Floats, intercept: Floats, lengths: Floats) -> Floats:
        cells = np.minimum(lengths / self.step, _CELLS).astype(int)
        return np.fmin(
            np.vstack([table, np.full(len(intercept), math.inf)])[cells], intercept + np.outer(lengths, self.slope)
        )


def compute_renewal_envelope(gaps: Distribution, offset: EntryOffset) -> Envelope:
    """Return the envelope of one vehicle whose independent interarrival times have the distribution `gaps`."""
    rate, offset_s = 1 / gaps.average, offset.get_range()
    counts = _compute_counts(gaps, LOG_WEIGHTS)
    edges = np.arange(_CELLS + 1) * counts.step
    lengths = edges[1:] * (1 - 1e-12)
    with np.errstate(over="ignore", invalid="ignore"):
        shift = counts.slope * offset_s
        lines = Envelope(counts.slope, counts.log_stationary_scale + shift, 2 * counts.log_scale + shift)
        intercepts = LOG_WEIGHTS + counts.log_scale + shift, lines.palm_intercept, shift + math.inf
        lines = lines._replace(martingale_intercepts=np.array(intercepts))
        following = palm = counts.bound_surrounding(lengths + offset_s)
        if not offset_s:
            return lines.add_tables(rate, edges * (1 - 1e-12), counts.bound_following(lengths * (1 - 1e-12)), palm)
        # Whatever the offsets are, each point adds at most a Poisson count with a mean of 1.
        s = np.expm1(LOG_WEIGHTS)
        poisson = _compute_counts(gaps, s)
        # A shifted window either holds the tagged point, or starts afresh at its own first point.
        anywhere = np.maximum(poisson.bound_surrounding(lengths), s + poisson.bound_following(lengths))
        following = np.fmin(following, anywhere)
        for tail in TRUNCATION_PROBABILITIES[:-1]:
            near = poisson.bound_surrounding(lengths + offset.get_range(tail))
            following = np.fmin(following, np.logaddexp(near, math.log(2 * tail) + anywhere))
        increments = rate * counts.step * np.expm1(s) * np.exp(poisson.bound_following(lengths))
        stationary = np.log1p(np.cumsum(increments, axis=0))
    if offset_s * rate > _SHIFTED_GAPS:
        palm_intercept = np.maximum(s, poisson.log_scale) + poisson.log_scale
        lines = Envelope(poisson.slope, poisson.log_stationary_scale, palm_intercept)
    return lines.add_tables(rate, edges * (1 - 1e-12), following, np.fmin(palm, anywhere), stationary)


def _compute_counts(gaps: Distribution, log_weights: Floats) -> _Counts:
    """Solve the renewal equation g(t) = P(gap > t) + exp(s) E[g(t - gap); gap <= t], with the gaps rounded down."""
    step, weights = gaps.average / _CELLS_PER_GAP, np.exp(np.minimum(log_weights, _MAXIMUM_LOG_WEIGHT))
    tails = gaps.tail(np.arange(1, _CELLS + 1) * step * (1 - 1e-13))
    following, surrounding = np.full((2, len(weights), _CELLS), math.inf)
    _solve_renewal_equations(-np.diff(tails, prepend=1.0), tails, weights, following, surrounding)
    slope, log_scale = _compute_exponential_bound(gaps, log_weights)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        stationary_scale = np.maximum(np.log(np.expm1(log_weights) / gaps.average / slope) + log_scale, 0)
        arrays = slope, log_scale, stationary_scale, np.log(following.T), np.log(surrounding.T)
    is_unknown = log_weights > _MAXIMUM_LOG_WEIGHT
    return _Counts(
        step, *(np.where(log_weights, np.where(is_unknown | np.isnan(each), math.inf, each), 0) for each in arrays)
    )


def _compute_exponential_bound(gaps: Distribution, log_weights: Floats) -> tuple[Floats, Floats]:
    """Return gamma and ln c, such that g(t) <= c exp(gamma t) for each s in `log_weights`."""
    mean = gaps.average
    grids = np.geomspace(1e-7, 1e-2, 40), np.linspace(0, 4, 250), np.geomspace(4, 1e9, 250)
    edges = np.unique(np.minimum(mean * np.concatenate(grids), gaps.largest))
    # These atoms are shorter or more variable than the gaps, so their Laplace transform is at least that of the gaps.
    values, probabilities = gaps.atoms if isinstance(gaps, Discrete) else gaps.compute_atoms_on_grid(edges)
    gammas = np.append(0, np.geomspace(1e-10, 1e7, 500)) / mean
    excess = np.expm1(-np.outer(gammas, values)) @ probabilities
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        is_small = excess < -0.5
        exponents = -np.log1p(np.maximum(excess, -0.5))
        exponents[is_small] = -np.log(np.exp(-np.outer(gammas[is_small], values)) @ probabilities + 1e-300)
        # `exponents` is concave in gamma, so interpolation gives a gamma with at least the target exponent.
        slack = _SLACK_RATIO * log_weights * np.minimum(log_weights, 1) + 1e-12 * log_weights
        gamma = np.interp(log_weights + slack, np.maximum.accumulate(exponents), gammas, right=math.inf)
        # The induction needs c >= P(gap > t) exp(-gamma t) / (1 - exp(s) E[exp(-gamma gap); gap <= t]) for every t.
        tails, discounts = gaps.tail(edges), np.exp(-np.outer(gamma, edges))
        later = np.cumulative_sum((-np.diff(tails) * discounts[:, 1:])[:, ::-1], axis=1, include_initial=True)[:, ::-1]
        denominators = -np.expm1(-slack)[:, None] + np.exp(log_weights)[:, None] * later
        # Within a cell, the ratio without the discount is monotone in the part of the cell's mass that lies above t.
        ratios = tails / denominators
        ratios[:, :-1] = np.maximum(ratios[:, :-1], ratios[:, 1:])
        return gamma, np.log(np.maximum((ratios * discounts).max(axis=1), 1))


@kernel
def _solve_renewal_equations(
    masses: Floats, tails: Floats, weights: Floats, following: Floats, surrounding: Floats
) -> None:
    """Fill the rows of both tables for which a batch of simultaneous points has a finite weight."""
    for row in range(len(weights)):
        values, remainder = following[row], 1 - weights[row] * masses[0]
        for cell in range(len(masses) if remainder > 1e-3 else 0):
            total, largest = 0.0, 0.0
            for gap in range(1, cell + 1):
                if masses[gap] > 0:
                    total += masses[gap] * values[cell - gap]
            values[cell] = max((tails[cell] + weights[row] * total) / remainder, 1.0) * (1 + 1e-15)
            for before in range(cell // 2 + 1):
                largest = max(largest, values[before] * values[cell - before])
            surrounding[row, cell] = largest
