"""Fitting one channel's bin probabilities to weighted counts: the M step of the cross-entropy method.

Each free parameter adds variance to the weights, so only significant departures from the nominal distribution are
kept. The density ratio is a step function, alone or times an exponential tilt of two features. For most channels that
is u^a (1 - u)^b, which holds the exact tilt of an exponential gap or size.
"""

import math

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.jit import inlined, kernel, outlined
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.channels import CONTINUOUS_EDGES, Channel
from vecsim.engine.redirection.tape import BEFORE, BIN_COUNT, NEAR, ZONE_COUNT

SCRATCH_ROWS = 4
_STEP_PENALTY, _TILT_PENALTY = 4.5, 4.0  # in log likelihood
_SPILLING_RATIO, _SPILL = 30, (0.12, 0.05, 0.02)  # a bin's count above that ratio spills into its neighbours
_NEWTON_STEPS = 30
_SMALLEST_RATIO, _SMALLEST_COUNT = 1e-3, 0.5
_SMALLEST_EXPONENT = -200.0  # so that no probability underflows

# The mean of log(u) in each bin. That of log(1 - u) is its mirror image.
_INTEGRALS = CONTINUOUS_EDGES * (np.log(np.maximum(CONTINUOUS_EDGES, 1e-300)) - 1)
_MEAN_LOGS = np.minimum(np.diff(_INTEGRALS) / np.diff(CONTINUOUS_EDGES), 0)
_MEAN_LOGS[BIN_COUNT * 3 // 4 :] = np.log(CONTINUOUS_EDGES[1:] / 2 + CONTINUOUS_EDGES[:-1] / 2)[BIN_COUNT * 3 // 4 :]


def get_features(channel: Channel) -> Floats:
    """Return the two features of a channel's smooth tilt, by [feature, bin]. They are 0 if its bins are outcomes."""
    if channel.kind in (labels.LINE_OF_SIGHT, labels.SHADOWING, labels.BLOCKER):  # a field is a sum of cosines
        return np.cos(np.outer([1, 2], CONTINUOUS_EDGES[1:] + CONTINUOUS_EDGES[:-1]) * np.pi / 2)
    return np.array([_MEAN_LOGS, _MEAN_LOGS[::-1]]) * channel.is_continuous


@kernel
def fit_bins(counts: Floats, nominal: Floats, features: Floats, scratch: Floats, fitted: Floats) -> None:
    """Fill `fitted[component, zone, channel, bin]` with probabilities.

    Without a significant change, a channel gets `nominal` exactly, and in the NEAR zone its fit of the BEFORE zone.

    Args:
        counts: By [component, zone, channel, bin], scaled to the effective sample size.
        nominal: By [channel, bin].
        features: By [channel, feature, bin], from `get_features`.
        scratch: By [SCRATCH_ROWS, bin].
        fitted: The result.
    """
    for component in range(len(counts)):
        for channel in range(len(nominal)):
            for zone in range(ZONE_COUNT):
                base, result = scratch[-1], fitted[component, zone, channel]
                for index in range(BIN_COUNT):
                    result[index] = (
                        fitted[component, BEFORE, channel, index] if zone == NEAR else nominal[channel, index]
                    )
                    base[index] = max(result[index], _SMALLEST_RATIO * nominal[channel, index])
                observed = counts[component, zone, channel]
                if _fit_channel(observed, base, features[channel], scratch, result):
                    if features[channel, 0, 0]:
                        _blur_tails(nominal[channel], scratch[0], result)
                    total = result.sum()
                    for index in range(BIN_COUNT):
                        result[index] /= total


@outlined
def _fit_channel(counts: Floats, base: Floats, features: Floats, scratch: Floats, result: Floats) -> bool:
    """Return whether `counts` depart from `base`. If so, set `result` to the fitted counts."""
    cuts, tilt_base, tilt_cuts = scratch[0], scratch[1], scratch[2]
    gain = _find_steps(counts, base, cuts) if counts.sum() > _SMALLEST_COUNT else 0.0
    if gain <= 0:
        return False
    if features[0, 0]:
        tilt_gain = _fit_tilt(counts, base, features, tilt_base) - _TILT_PENALTY
        if tilt_gain + _find_steps(counts, tilt_base, tilt_cuts) > gain:
            base, cuts = tilt_base, tilt_cuts
    _apply_steps(counts, base, cuts, result)
    return True


@outlined
def _find_steps(counts: Floats, base: Floats, cuts: Floats) -> float:
    """Mark in `cuts` the bins that start a segment, by binary segmentation. Returns the penalized gain over `base`."""
    for index in range(BIN_COUNT):
        cuts[index] = index == 0
    total_gain, start = 0.0, 0
    while start < BIN_COUNT:
        stop, count, mass = _measure_segment(counts, base, cuts, start)
        best_gain, best_cut, left_count, left_mass = _STEP_PENALTY, 0, 0.0, 0.0
        right_count, right_mass = count, mass
        for cut in range(start + 1, stop if count > 0 else 0):
            left_count, left_mass = left_count + counts[cut - 1], left_mass + base[cut - 1]
            right_count, right_mass = 0.0, 0.0
            for index in range(cut, stop):  # a difference would cancel in a tail
                right_count, right_mass = right_count + counts[index], right_mass + base[index]
            if left_mass > 0 and right_mass > 0:
                gain = _compute_term(left_count, left_mass) + _compute_term(right_count, right_mass)
                gain -= _compute_term(count, mass)
                if gain > best_gain:
                    best_gain, best_cut = gain, cut
        if best_cut:
            cuts[best_cut], total_gain = 1, total_gain + best_gain - _STEP_PENALTY
        else:
            start = stop
    return total_gain


@inlined
def _measure_segment(counts: Floats, base: Floats, cuts: Floats, start: int) -> tuple[int, float, float]:
    """Return the end of the segment from `start`, its count and its mass."""
    stop, count, mass = start + 1, counts[start], base[start]
    while stop < BIN_COUNT and not cuts[stop]:
        stop, count, mass = stop + 1, count + counts[stop], mass + base[stop]
    return stop, count, mass


@inlined
def _compute_term(count: float, mass: float) -> float:
    return count * math.log(count / mass) if count > 1e-100 else 0.0


@outlined
def _apply_steps(counts: Floats, base: Floats, cuts: Floats, result: Floats) -> None:
    """Set `result` to the fitted counts."""
    start = 0
    while start < BIN_COUNT:
        stop, count, mass = _measure_segment(counts, base, cuts, start)
        for index in range(start, stop):
            result[index] = count * base[index] / mass if mass else 0.0
        start = stop


@outlined
def _blur_tails(nominal: Floats, excesses: Floats, result: Floats) -> None:
    """Spread the counts of bins that are far more frequent than nominal, as such a draw's threshold is uncertain."""
    total = result.sum()
    for index in range(BIN_COUNT):
        excesses[index] = max(result[index] - _SPILLING_RATIO * total * nominal[index], 0.0)
    for index in range(BIN_COUNT):
        for distance in range(1, len(_SPILL) + 1):
            result[max(index - distance, 0)] += _SPILL[distance - 1] * excesses[index]
            result[min(index + distance, BIN_COUNT - 1)] += _SPILL[distance - 1] * excesses[index]


@outlined
def _fit_tilt(counts: Floats, nominal: Floats, features: Floats, fitted: Floats) -> float:
    """Fill `fitted` with the best exponential tilt of `nominal`, by Newton's method. Returns the gain over it."""
    total, observed_x, observed_y = counts.sum(), 0.0, 0.0
    for index in range(BIN_COUNT):
        observed_x += counts[index] * features[0, index] / total
        observed_y += counts[index] * features[1, index] / total
    a = b = step_a = step_b = best = 0.0
    ridge = 0.01 / total
    for _ in range(_NEWTON_STEPS):
        trial_a, trial_b = a + step_a, b + step_b
        objective = (
            trial_a * observed_x + trial_b * observed_y - _apply_tilt(nominal, features, trial_a, trial_b, fitted)
        )
        objective -= ridge * (trial_a**2 + trial_b**2) / 2
        if not best - 1e-12 <= objective < math.inf:
            step_a, step_b = step_a / 3, step_b / 3
            continue
        a, b, best = trial_a, trial_b, objective
        x = y = xx = xy = yy = 0.0
        for index in range(BIN_COUNT):
            probability, u, v = fitted[index], features[0, index], features[1, index]
            x, y = x + probability * u, y + probability * v
            xx, xy, yy = xx + probability * u * u, xy + probability * u * v, yy + probability * v * v
        xx, xy, yy = xx - x * x + ridge, xy - x * y, yy - y * y + ridge
        x, y, determinant = observed_x - x - ridge * a, observed_y - y - ridge * b, xx * yy - xy * xy
        step_a, step_b = (yy * x - xy * y) / determinant, (xx * y - xy * x) / determinant
        if (step_a * x + step_b * y) * total < 1e-3:
            break
    _apply_tilt(nominal, features, a, b, fitted)
    return best * total


@inlined
def _apply_tilt(nominal: Floats, features: Floats, a: float, b: float, fitted: Floats) -> float:
    """Fill `fitted` with the tilted probabilities, and return the log of their normalizing constant."""
    largest = -math.inf
    for index in range(BIN_COUNT):
        fitted[index] = a * features[0, index] + b * features[1, index]
        largest = max(largest, fitted[index])
    for index in range(BIN_COUNT):
        fitted[index] = nominal[index] * math.exp(max(fitted[index] - largest, _SMALLEST_EXPONENT))
    total = fitted.sum()
    for index in range(BIN_COUNT):
        fitted[index] /= total
    return largest + math.log(total)
