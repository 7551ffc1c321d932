"""One component during a search: which windows it is fitted to, and how its fit progresses."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Booleans, Floats, Integers, Records
from vecsim.simulation.tagged_windows import Sample
from vecsim.studies.rare_events.mixture import Component, Mixture, clip_weights

FIRST_FLOOR = 0.65
ANY_CATEGORY, HANDOVER_CATEGORY, UNCOVERED_CATEGORY, DROP_CATEGORY = range(-1, -5, -1)  # the others are links
_FLOOR_STEP = 0.2
# A member has progressed if it gains this fraction of its best level, or that fraction of the distance to the target.
_LEVEL_GAIN, _REMAINING_LEVEL_GAIN = 0.04, 0.15
_ELITE_FRACTIONS = (0.15, 0.04, 0.01)  # after as many iterations without progress
_MINIMUM_HITS, _MINIMUM_ELITE = 12, 4
_FLAT_RANGE, _TREND_COUNT = 0.2, 8  # see `weigh_for_fit`
_CONVERGED_GAIN = 0.3  # it grows after 8 iterations
_NARROW_HIT_FRACTION, _NARROW_RATIO = 0.4, 10
_REMAINING_GAINS, _CEILING_MARGIN = 5, 1.5


class Iteration(NamedTuple):
    """The windows of one iteration. The arrays cover those that kept their log."""

    mixture: Mixture
    sample: Sample
    outcomes: Records
    categories: Integers
    log_weights: Floats  # their sum over the misses estimates the probability
    responsibilities: Floats  # [outcome, component]
    tolerance: float  # of a delay, in seconds

    def find_hits(self, level: float) -> Booleans:
        """Return whether each delay exceeds `level`."""
        return self.outcomes["delay"] > level + self.tolerance


def categorize_outcomes(outcomes: Records) -> Integers:
    """Return what happened to each tagged task: a handover, no coverage or a drop; or else the index of its link."""
    conditions = [outcomes[name] for name in ("was_uncovered", "was_handed_over", "is_dropped")]
    return np.select(conditions, [UNCOVERED_CATEGORY, HANDOVER_CATEGORY, DROP_CATEGORY], outcomes["link"].astype(int))


@dataclass
class Member:
    """A component in the search.

    A fit drifts toward the likeliest misses nearby. `category` and `upload_floor` keep it among other ones, whose
    probability only shows once it has converged there.

    Attributes:
        component: The latest fit.
        category: That of the misses to which it is fitted.
        upload_floor: Those misses spend at least this fraction of the level before the server,
        floor_field: as this field of their outcomes measures it.
        level: The delay for which it was last fitted, in seconds.
        best_level: The longest such delay.
        contribution: To the probability of that delay.
        hit_fraction: Of its windows.
        log_bound: The log of its contribution with clipped weights, which is steadier.
        gain: Of `log_bound` in one iteration at one level, smoothed.
        is_climbing: Whether `level` is under the search's target.
        stall_count: The last iterations in which its level should have risen, and did not.
        elite_rank: The highest such count so far, which selects its fraction of elite windows.
        iteration_count: All of its iterations.
        needs_successor: Whether its misses gather at its floor, so that a copy should go on below that.
        has_successor: Whether one has.
    """

    component: Component
    category: int = ANY_CATEGORY
    upload_floor: float = 0.0
    floor_field: str = "upload_s"
    level: float = 0.0
    best_level: float = 0.0
    contribution: float = 0.0
    hit_fraction: float = 0.0
    log_bound: float = -math.inf
    gain: float = math.inf
    is_climbing: bool = True
    stall_count: int = 0
    elite_rank: int = 0
    iteration_count: int = 0
    needs_successor: bool = False
    has_successor: bool = False

    @property
    def has_stalled(self) -> bool:
        """Whether it cannot reach a longer delay."""
        return self.stall_count >= len(_ELITE_FRACTIONS)

    @property
    def is_converged(self) -> bool:
        """Whether further iterations would change little."""
        return self.has_stalled if self.is_climbing else self.gain < _CONVERGED_GAIN * max(self.iteration_count / 8, 1)

    @property
    def is_too_narrow(self) -> bool:
        """Whether many of its windows miss, and yet their weights vary widely."""
        return self.hit_fraction > _NARROW_HIT_FRACTION and self.contribution > _NARROW_RATIO * math.exp(self.log_bound)

    @property
    def log_ceiling(self) -> float:
        """What `log_bound` may yet rise to."""
        is_empty = self.log_bound == -math.inf
        return -math.inf if is_empty else self.log_bound + _CEILING_MARGIN + _REMAINING_GAINS * max(self.gain, 0)

    def update_fit(self, iteration: Iteration, index: int, target: float) -> Floats:
        """Move toward the delay `target`, as the component `index` of `iteration`. Returns the weights for its fit."""
        responsibilities = iteration.responsibilities[:, index]
        if self.category != ANY_CATEGORY:
            responsibilities = responsibilities * (iteration.categories == self.category)
        level = self._find_reachable_level(iteration, index, responsibilities, target)
        is_hit, upload_times = iteration.find_hits(level), iteration.outcomes[self.floor_field]
        self.is_climbing, self.iteration_count = level < target, self.iteration_count + 1
        required_gain = min(_LEVEL_GAIN * self.best_level, _REMAINING_LEVEL_GAIN * max(target - self.best_level, 0))
        self.stall_count = (self.stall_count + 1) * (self.is_climbing and level <= self.best_level + required_gain)
        self.best_level = max(self.best_level, level)
        self.elite_rank = min(max(self.elite_rank, self.stall_count), len(_ELITE_FRACTIONS) - 1)
        is_same_level, self.level = abs(level - self.level) <= 0.05 * level, level
        self.contribution = float((responsibilities * is_hit) @ np.exp(iteration.log_weights))
        window_count = int(np.count_nonzero(iteration.sample.outcomes["component"] == index))
        self.hit_fraction = float(responsibilities @ is_hit) / max(window_count, 1)
        if responsibilities @ is_hit < 0.5:
            self.stall_count, self.is_climbing, self.log_bound = len(_ELITE_FRACTIONS), True, -math.inf
            return np.zeros(len(responsibilities))
        if (floored := responsibilities * (upload_times >= self.upload_floor * level)) @ is_hit >= _MINIMUM_ELITE:
            responsibilities = floored
        weights, log_bound = weigh_for_fit(iteration, responsibilities, level, self.is_climbing)
        gain = log_bound - self.log_bound if is_same_level else math.inf
        self.gain, self.log_bound = gain if math.inf in (gain, self.gain) else (gain + self.gain) / 2, log_bound
        is_at_floor = weights @ (upload_times < (self.upload_floor + _FLOOR_STEP / 2) * level) > 0.3 * weights.sum()
        self.needs_successor = bool(self.upload_floor and is_at_floor and not (self.has_successor or self.is_climbing))
        return weights

    def create_successor(self) -> Member:
        """Return a copy with the next lower floor."""
        floor = self.upload_floor - _FLOOR_STEP
        self.needs_successor, self.has_successor = False, True
        return dataclasses.replace(self, upload_floor=floor * (floor > _FLOOR_STEP), has_successor=False, gain=math.inf)

    def _find_reachable_level(self, iteration: Iteration, index: int, responsibilities: Floats, target: float) -> float:
        """Return `target` if there are enough misses, and otherwise the level of the elite windows."""
        required_count = _MINIMUM_HITS / (1 + self.stall_count) if self.is_climbing else _MINIMUM_ELITE / 2
        if responsibilities @ iteration.find_hits(target) >= required_count:
            return target
        window_count = np.count_nonzero(iteration.sample.outcomes["component"] == index)
        fraction = _ELITE_FRACTIONS[self.elite_rank]
        delays, order = iteration.outcomes["delay"], np.argsort(-iteration.outcomes["delay"])
        counts = responsibilities[order].cumsum()
        if not len(counts) or not counts[-1]:
            return min(self.level, target)
        elite_count = min(max(fraction * window_count, _MINIMUM_ELITE), 0.5 * counts[-1])
        return min(
            float(delays[order[counts.searchsorted(elite_count)]]) * (1 - 1e-4), target
        )  # so that an atom counts


def weigh_for_fit(
    iteration: Iteration, responsibilities: Floats, level: float, is_climbing: bool
) -> tuple[Floats, float]:
    """Return the weights of the windows in one component's fit, and roughly the log of its contribution.

    Most of the variance of the misses' weights comes from how far they exceed `level`, which says nothing about the
    best way to get there. So the fit takes a range of delays, with that trend removed. The range is around the level,
    or above it if the component `is_climbing`.
    """
    offsets = iteration.outcomes["delay"] / level - 1 - _FLAT_RANGE * is_climbing
    parts, slope = responsibilities * (np.abs(offsets) < _FLAT_RANGE), 0.0
    if parts.sum() >= _TREND_COUNT:
        near = np.where(parts > 0, offsets, 0)
        deviations = near - parts @ near / parts.sum()
        if parts @ deviations**2 > parts.sum() * (_FLAT_RANGE / 5) ** 2:
            slope = float(-(parts @ (deviations * iteration.log_weights)) / (parts @ deviations**2))
    if slope <= 0:
        return clip_weights(responsibilities * iteration.find_hits(level), iteration.log_weights)
    log_weights = iteration.log_weights + slope * (np.minimum(offsets, _FLAT_RANGE) + _FLAT_RANGE * is_climbing)
    weights, log_total = clip_weights(responsibilities * (offsets > -_FLAT_RANGE), log_weights)
    is_hit = iteration.find_hits(level)
    if 0 < (hit_weight := weights @ is_hit) < (other_weight := weights @ ~is_hit):  # so that half of its windows miss
        weights[~is_hit] *= hit_weight / other_weight
    return weights, min(log_total - math.log1p(2 * _FLAT_RANGE * slope), 0.0)
