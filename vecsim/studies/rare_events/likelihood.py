"""The likelihood ratios of logged windows under each component, and their sufficient statistics.

A component changes the draws up to a random lag on each side, its *extent*. Within the extent before the tagged task,
those up to a further random lag follow its NEAR zone. The ratio averages over all three extents, so a disturbance may
start at any time.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecsim.core.arrays import Floats, Record, Records
from vecsim.core.jit import inlined, kernel, outlined
from vecsim.engine.redirection.tape import AFTER, BEFORE, LAG_BITS, NEAR, ZONE_COUNT

_LAG_MASK = 2**LAG_BITS - 1
_NEGLIGIBLE_EXPONENT = -30.0


class LikelihoodArrays(NamedTuple):
    """A mixture, and the memory that evaluating it needs. Draws at a lag beyond these arrays are nominal."""

    log_ratios: NDArray[np.float32]  # [zone * channel * bin, component]: of one draw
    log_extents: Floats  # [component, zone, lag bin]
    log_near_survivals: Floats  # [component, lag bin]: of a NEAR extent of at least that
    sums: NDArray[np.float32]  # [zone, lag bin, component]: the log ratio of a window's draws up to that lag
    terms: Floats  # [zone, lag bin]: the log of the joint ratio and probability of each extent
    coverage: Floats  # [zone, lag bin]


@kernel
def compute_log_ratios(outcomes: Records, log: NDArray[np.uint32], arrays: LikelihoodArrays, result: Floats) -> None:
    """Fill `result[outcome, component]` with the log of the component's density over the nominal one."""
    for row in range(len(outcomes)):
        _sum_by_lag(outcomes[row], log, arrays)
        for component in range(result.shape[1]):
            before, after = _average_over_extents(arrays, component)
            result[row, component] = before + after


@kernel
def count_draws(
    outcomes: Records,
    log: NDArray[np.uint32],
    arrays: LikelihoodArrays,
    weights: Floats,
    bin_counts: Floats,
    extent_counts: Floats,
) -> None:
    """Add the expected counts of each component, given each window: the E step of the EM algorithm.

    Args:
        outcomes: Windows whose entries are in `log`.
        log: The entries.
        arrays: The mixture.
        weights: By [outcome, component].
        bin_counts: The draws within each zone, by [component, zone * channel * bin].
        extent_counts: By [component, zone, lag bin].
    """
    zone_length, coverage = len(arrays.log_ratios) // ZONE_COUNT, arrays.coverage
    for row in range(len(outcomes)):
        outcome = outcomes[row]
        _sum_by_lag(outcome, log, arrays)
        for component in range(weights.shape[1]):
            if weights[row, component]:
                _count_extents(arrays, component, weights[row, component], extent_counts[component])
                for entry in log[outcome.log_start : outcome.log_stop]:
                    cell, lag = entry >> LAG_BITS, entry & _LAG_MASK
                    if lag < coverage.shape[1] and cell >= zone_length:
                        bin_counts[component, cell] += coverage[AFTER, lag]
                    elif lag < coverage.shape[1]:
                        bin_counts[component, cell] += coverage[BEFORE, lag]
                        bin_counts[component, cell + NEAR * zone_length] += coverage[NEAR, lag]


@outlined
def _sum_by_lag(outcome: Record, log: NDArray[np.uint32], arrays: LikelihoodArrays) -> None:
    table, sums = arrays.log_ratios, arrays.sums
    zone_length, lag_count, component_count = np.uint64(len(table) // ZONE_COUNT), sums.shape[1], sums.shape[2]
    near_count = 0
    while near_count < lag_count and arrays.log_near_survivals[0, near_count] > -math.inf:
        near_count += 1
    for index in range(sums.size):
        sums.flat[index] = 0
    for entry in log[outcome.log_start : outcome.log_stop]:
        cell, lag = np.uint64(entry >> LAG_BITS), np.uint64(entry & _LAG_MASK)
        if lag < lag_count:
            _add_row(sums[np.uint64(cell >= zone_length), lag], table[cell], component_count)
        if lag < near_count and cell < zone_length:
            _add_row(sums[NEAR, lag], table[cell + np.uint64(NEAR) * zone_length], component_count)
    for zone in range(ZONE_COUNT):
        for lag_bin in range(1, lag_count):
            _add_row(sums[zone, lag_bin], sums[zone, lag_bin - 1], component_count)


@inlined
def _add_row(target: NDArray[np.float32], source: NDArray[np.float32], length: int) -> None:
    for index in range(length):
        target[index] += source[index]


@outlined
def _average_over_extents(arrays: LikelihoodArrays, component: int) -> tuple[float, float]:
    """Fill `arrays.terms` for BEFORE and AFTER. Returns the log ratios of the draws on those two sides."""
    sums, terms, log_extents = arrays.sums, arrays.terms, arrays.log_extents[component]
    shorter_near = -math.inf  # the log of the sum, over the NEAR extents under `lag`, of what each adds to the ratio
    for lag in range(sums.shape[1]):
        near, far = np.float64(sums[NEAR, lag, component]), np.float64(sums[BEFORE, lag, component])
        only_near = arrays.log_near_survivals[component, lag] + near
        terms[BEFORE, lag] = log_extents[BEFORE, lag] + _add_logs(shorter_near + far, only_near)
        terms[AFTER, lag] = log_extents[AFTER, lag] + sums[AFTER, lag, component]
        shorter_near = _add_logs(shorter_near, log_extents[NEAR, lag] + near - far)
    return _sum_logs(terms[BEFORE]), _sum_logs(terms[AFTER])


@outlined
def _count_extents(arrays: LikelihoodArrays, component: int, weight: float, counts: Floats) -> None:
    """Add the extents' posterior probabilities to `counts`, and set `coverage` to those of each lag's zone."""
    before, after = _average_over_extents(arrays, component)
    sums, terms, coverage, log_extents = arrays.sums, arrays.terms, arrays.coverage, arrays.log_extents[component]
    before_total = after_total = near_total = 0.0
    longer = -math.inf  # the log of the sum, over the BEFORE extents over `lag`, of probability times ratio
    for lag in range(sums.shape[1] - 1, -1, -1):
        near, far = np.float64(sums[NEAR, lag, component]), np.float64(sums[BEFORE, lag, component])
        ends_near = weight * math.exp(log_extents[NEAR, lag] + near - far + longer - before)
        only_near = log_extents[BEFORE, lag] + arrays.log_near_survivals[component, lag] + near
        ends_before, ends_after = math.exp(terms[BEFORE, lag] - before), math.exp(terms[AFTER, lag] - after)
        counts[BEFORE, lag] += weight * ends_before
        counts[AFTER, lag] += weight * ends_after
        counts[NEAR, lag] += ends_near
        before_total, after_total = before_total + weight * ends_before, after_total + weight * ends_after
        near_total += ends_near + weight * math.exp(only_near - before)
        coverage[BEFORE, lag], coverage[AFTER, lag] = max(before_total - near_total, 0.0), after_total
        coverage[NEAR, lag], longer = near_total, _add_logs(longer, log_extents[BEFORE, lag] + far)


@inlined
def _add_logs(first: float, second: float) -> float:
    larger, difference = max(first, second), -abs(first - second)
    return larger + math.log(1 + math.exp(difference)) if difference > _NEGLIGIBLE_EXPONENT else larger


@inlined
def _sum_logs(terms: Floats) -> float:
    largest, total = -math.inf, 0.0
    for term in terms:
        largest = max(largest, term)
    for term in terms:
        if term - largest > _NEGLIGIBLE_EXPONENT:
            total += math.exp(term - largest)
    return largest + math.log(total)
