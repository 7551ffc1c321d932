"""Fitting a mixture to the ways in which a task exceeds one delay.

The search first climbs from the nominal draws, by the cross-entropy method. That finds the mode that dominates at
shallow levels. It then starts a further component in each candidate mode, at the final level. All components are fitted
together, each to the misses that the balance heuristic attributes to it, so none can be lost to another.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from vecsim.control import Setup
from vecsim.core.arrays import Floats
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.tape import BEFORE, LAG_EDGES, NEAR
from vecsim.simulation.tagged_windows import Window
from vecsim.studies.rare_events.members import (
    ANY_CATEGORY,
    FIRST_FLOOR,
    HANDOVER_CATEGORY,
    Iteration,
    Member,
    categorize_outcomes,
    weigh_for_fit,
)
from vecsim.studies.rare_events.mixture import Component, Mixture, create_nominal_component, soften_component
from vecsim.studies.rare_events.outliers import Outliers
from vecsim.studies.rare_events.probes import continue_burst, list_climbers, list_probes
from vecsim.studies.rare_events.sampler import Sampler

_HORIZON_FACTOR = 1.3  # on the deepest level
_PILOT_COUNT, _PROBE_COUNT, _MEMBER_COUNT, _MINIMUM_COUNT = 300, 16, 130, 800  # windows in one iteration
_MAXIMUM_ITERATIONS, _MAXIMUM_MEMBERS, _SETTLING_ITERATIONS = 60, 14, 4
_CONTINUATION_ITERATIONS = (2, 5)  # of a member
# A member is dropped if it cannot reach the first of these fractions of the probability, and need not converge unless
# it can reach the second. Its log probability may yet rise by the third over its number of iterations.
_NEGLIGIBLE_FRACTION, _MINOR_FRACTION, _FIRST_GAP = 1e-3, 0.05, 120.0
_OUTLIER_ITERATIONS, _OUTLIER_FITS, _OUTLIER_RATIO = 3, 5, 2.0
_SMALLEST_PROBABILITY = 1e-12  # of the disturbances that a window covers
_CROWD_LEAD, _CROWD_DIVERGENCE = 20, 4  # levels of lead time, where a member depends that much on a crowd
_PROBE_HITS = 2.5  # that a strength needs, so that its member does not fall back to a shallower mode
_SHALLOW_EXPONENTS = (0.8, 0.55)
_DUPLICATE_OVERLAP, _CLIMB_ITERATIONS = 0.75, 14
_REFINEMENT_FRACTION, _REFINEMENT_HITS = 0.4, 60  # of the search's windows; and the misses that a member needs
_NEAR_LEVEL, _NEAR_RATIO, _MAXIMUM_NEAR_MEMBERS = 0.85, 10, 2  # see `_is_near_level`
_OUTER_LEAD, _OUTER_FRACTION = 0.6, 0.15  # the lead grows if this part of the misses starts beyond that part of it


class Goal(NamedTuple):
    """The delay that is exceeded with `probability`, or `maximum_delay` seconds if that is shorter."""

    probability: float
    maximum_delay: float


class Fit(NamedTuple):
    """The result of one search."""

    goal: Goal
    level: float  # in seconds
    probability: float  # of a longer delay, roughly
    components: list[Component]
    contributions: Floats  # [component]: to that probability
    shallow_components: list[Component]  # weaker forms of the first component, for shorter delays
    window: Window
    searched_modes: list[str]
    is_complete: bool  # otherwise it ran out of time
    settling_s: float  # the lead time that the scenario calls for
    cpu_s: float


def search_modes(setup: Setup, type_index: int, goal: Goal, stream: tuple[int, ...], timeout_s: float) -> Fit:
    """Fit a mixture for the delay that `goal` gives. `stream` selects the random numbers."""
    start_s, stop_time = time.process_time(), time.monotonic() + timeout_s
    fit = _Search(Sampler(setup, type_index, stream), goal, stop_time).run()
    return fit._replace(cpu_s=time.process_time() - start_s)


def _find_outer_zone(component: Component) -> int:
    """Return the earliest zone that `component` changes. The extent of an unchanged one is arbitrary."""
    return BEFORE if component.divergences[BEFORE].sum() > 1 else NEAR


def compile_search(setup: Setup, type_index: int) -> None:
    """Compile or load every kernel that a search of `setup` needs, so that this does not count against a budget."""
    sampler = Sampler(setup, type_index, ())
    channels, window = sampler.windows.channels, Window(*[setup.scenario.slot] * 3)
    mixture = Mixture(channels, [create_nominal_component(channels)], np.ones(1), window)
    starts = sampler.windows.collect_starts(1, window.lead, 0.0, window.lead, np.zeros(1), np.ones(1))
    sample = sampler.windows.sample_windows(starts, mixture.proposal, window, sampler.draw_keys(1), 0.0)
    mixture.refit_components(sample.outcomes, sample, mixture.weigh_windows(sample.outcomes, sample)[1])


class _Search:
    """One search. Its level is the highest that any member has reached, on the way to its target."""

    def __init__(self, sampler: Sampler, goal: Goal, stop_time: float) -> None:
        self._sampler, self._goal, self._stop_time = sampler, goal, stop_time
        self._start_time, self._window_count = time.monotonic(), 0
        self._channels, self._tolerance = sampler.windows.channels, sampler.windows.delay_tolerance
        self._nominal = create_nominal_component(self._channels)
        self._deadline = float(sampler.scenario.per_type("deadline")[sampler.type_index])
        self._maximum_level = min(goal.maximum_delay, max(sampler.longest_s, self._deadline))
        self._epsilon = float(sampler.scenario.per_type("epsilon")[sampler.type_index])
        self._settling_s = sampler.find_settling_time(self._epsilon)
        self._lead, self._starts_lead = min(self._settling_s, sampler.longest_s), 0.0
        self._probability, self._searched_modes = 0.0, [self._nominal.origin]
        self._categories = {ANY_CATEGORY}  # that have had a member since the last probes
        self._outliers, self._outlier_fit_count = Outliers(), 0
        self._recent_totals: list[float] = []  # the estimates of the iterations at the target
        self._typical_delay = self._measure_typical_delay()
        self._lag_unit = min(self._deadline / 16, self._typical_delay)
        self._level = self._target = min(self._typical_delay, self._maximum_level)

    def run(self) -> Fit:
        """Iterate until the level is stable, every mode has been tried there, and the components have converged."""
        climbers = list_climbers(self._sampler.setup, self._channels, self._sampler.type_index)
        members = [Member(self._nominal), *(Member(component, category) for category, component in climbers.items())]
        self._categories |= climbers.keys()
        probed_level, settling_count = 0.0, 0
        for iteration_index in range(_MAXIMUM_ITERATIONS):
            old_level, old_lead = self._level, self._lead
            members = self._run_iteration(members)
            if self._sampler.has_expired(self._stop_time):
                break
            settling_count += 1
            is_stable = abs(self._level / old_level - 1) < 0.05 and self._lead == old_lead
            has_stalled = all(member.has_stalled for member in members)
            has_stalled |= iteration_index >= _CLIMB_ITERATIONS and self._level < min(1.05 * old_level, self._target)
            if not (has_stalled or self._level == self._maximum_level or (is_stable and self._level == self._target)):
                continue
            # After a stall, a jump may still get further.
            level = min(self._target, 8 * self._level) if has_stalled else self._level
            if level > 1.25 * probed_level:
                members, probed_level, settling_count = members + self._start_probes(level), level, 0
            elif is_stable and all(map(self._is_settled, members)) and settling_count >= _SETTLING_ITERATIONS:
                if not self._cover_disturbances(members):
                    break
                probed_level = 0.0
        is_complete = self._level <= 1.25 * probed_level and settling_count >= _SETTLING_ITERATIONS
        if is_complete and self._goal.maximum_delay < math.inf:
            self._refine_members([member for member in members if member.level == self._level])
        members = sorted(members, key=lambda member: (member.level < self._level, -member.contribution))
        near_members = [Member(member.component) for member in members if self._is_near_level(member)]
        members = [member for member in members if member.level == self._level][:_MAXIMUM_MEMBERS] or members[:1]
        members += near_members[:_MAXIMUM_NEAR_MEMBERS]
        if HANDOVER_CATEGORY in climbers:  # if the search has lost that mode, this turns its misses into large weights
            members.append(Member(climbers[HANDOVER_CATEGORY]))
        window = self._get_window()._replace(horizon=_HORIZON_FACTOR * self._level)
        components = [member.component for member in members]
        contributions = np.array([member.contribution for member in members])
        return Fit(
            self._goal,
            self._level,
            self._probability,
            components,
            contributions,
            [soften_component(self._channels, components[0], exponent) for exponent in _SHALLOW_EXPONENTS],
            window,
            self._searched_modes,
            is_complete,
            self._settling_s,
            0.0,
        )

    def _refine_members(self, members: list[Member]) -> None:
        """Refit `members` to one large sample, if there is time. A small one lacks the misses with large weights."""
        count, now = int(_REFINEMENT_FRACTION * self._window_count), time.monotonic()
        if not members or self._stop_time - now < 2 * _REFINEMENT_FRACTION * (now - self._start_time):
            return
        iteration = self._sample_components([member.component for member in members], count, 0.8 * self._level)
        weights = np.zeros(iteration.responsibilities.shape)
        is_hit, window_weights = iteration.find_hits(self._level), np.exp(iteration.log_weights)
        for index, member in enumerate(members):
            responsibilities = iteration.responsibilities[:, index]
            member.contribution = float((responsibilities * is_hit) @ window_weights)
            if responsibilities @ is_hit >= _REFINEMENT_HITS:
                weights[:, index] = weigh_for_fit(iteration, responsibilities, self._level, False)[0]
        components = iteration.mixture.refit_components(iteration.outcomes, iteration.sample, weights)
        for member, component in zip(members, components, strict=False):
            member.component = component

    def _cover_disturbances(self, members: list[Member]) -> bool:
        """Return whether the lead time had to grow, for disturbances that matter only at the probability now known."""
        smallest = _SMALLEST_PROBABILITY if self._level >= self._deadline else _NEGLIGIBLE_FRACTION * self._epsilon
        probability = min(max(self._probability, smallest), self._epsilon)
        self._settling_s = max(self._sampler.find_settling_time(probability), self._settling_s)
        # A crowd may overload its site slightly, and then takes long to build a backlog.
        is_crowding = np.array([channel.kind == labels.CROWDING for channel in self._channels])
        divergences = (member.component.divergences[:, is_crowding].sum() for member in members if member.contribution)
        crowd_s = _CROWD_LEAD * self._level * (is_crowding.any() and max(divergences, default=0) > _CROWD_DIVERGENCE)
        lead = min(max(self._settling_s, crowd_s), self._sampler.longest_s)
        if is_short := lead > 1.5 * self._lead:
            self._lead = lead
        return is_short

    def _measure_typical_delay(self) -> float:
        """Return a high quantile of the delay, which is the same in every search of the type."""
        deadline, pilot = self._deadline, Sampler(self._sampler.setup, self._sampler.type_index, ())
        window = Window(max(min(self._lead, deadline), 1e-6), min(deadline, pilot.longest_s), deadline / 16)
        mixture = Mixture(self._channels, [self._nominal], np.ones(1), window)
        starts, keys = pilot.collect_starts(window, _PILOT_COUNT), pilot.draw_keys(_PILOT_COUNT)
        delays = pilot.windows.sample_windows(
            starts, mixture.proposal, window, keys, math.inf, self._stop_time
        ).outcomes["delay"]
        return float(np.quantile(np.minimum(delays[delays > 0], deadline), 0.85)) if delays.any() else deadline

    def _get_window(self) -> Window:
        if 1.5 * self._level > self._lead:  # in few steps, as each may need new starts
            self._lead = max(min(3 * self._level, 2 * self._maximum_level, self._sampler.longest_s), self._lead)
        return Window(self._lead, min(2.5 * self._level, _HORIZON_FACTOR * self._maximum_level), self._lag_unit)

    def _sample_components(self, components: list[Component], count: int, minimum_delay: float) -> Iteration:
        """Sample equally from `components`. The mixture's last component is the nominal one."""
        sampler, window = self._sampler, self._get_window()
        if not self._starts_lead or (window.lead != self._starts_lead and sampler.depends_on_time):
            self._starts, self._starts_lead = sampler.collect_starts(window, 4 * _MINIMUM_COUNT), window.lead
        weights = np.append(np.ones(len(components)), 0.03 * len(components))
        mixture = Mixture(self._channels, [*components, self._nominal], weights, window)
        keys, self._window_count = sampler.draw_keys(count), self._window_count + count
        sample = sampler.windows.sample_windows(
            self._starts, mixture.proposal, window, keys, minimum_delay, self._stop_time
        )
        outcomes = sample.outcomes[sample.outcomes["delay"] > minimum_delay]
        log_weights, responsibilities = mixture.weigh_windows(outcomes, sample)
        log_weights += np.log(outcomes["intensity"] / sampler.get_task_rate() / len(sample.outcomes))
        categories = categorize_outcomes(outcomes)
        return Iteration(mixture, sample, outcomes, categories, log_weights, responsibilities, self._tolerance)

    def _run_iteration(self, members: list[Member]) -> list[Member]:
        """Sample, move the level, refit each member, and return those that may still matter, with any new ones."""
        count = max(_MEMBER_COUNT * len(members), _MINIMUM_COUNT)
        if all(member.is_climbing for member in members):  # the elite shrinks with each stall
            count *= 1 + min(member.elite_rank for member in members) ** 2
        minimum_delay = 0.6 * min(min(member.level for member in members), self._level)
        iteration = self._sample_components([member.component for member in members], count, minimum_delay)
        if self._sampler.has_expired(self._stop_time) and members[0].iteration_count:  # the sample may be tiny
            return members
        self._target, horizon = self._find_target(iteration), self._get_window().horizon
        weights = np.zeros(iteration.responsibilities.shape)
        for index, member in enumerate(members):
            weights[:, index] = member.update_fit(iteration, index, min(self._target, horizon))
        components = iteration.mixture.refit_components(iteration.outcomes, iteration.sample, weights)
        for member, component, column in zip(members, components, weights.T, strict=False):
            member.component = soften_component(self._channels, component) if member.is_too_narrow else component
            if member.iteration_count in _CONTINUATION_ITERATIONS and column.any():
                lags = np.minimum(iteration.outcomes["upload_s"], member.level) / self._lag_unit
                member.component = continue_burst(self._channels, member.component, lags, column)
        self._level = max(member.level for member in members) or self._level
        # One large weight must not make the members negligible that are about to explain it.
        total = float(np.exp(iteration.log_weights[iteration.find_hits(self._level)]).sum())
        self._probability = min(
            total, 2 * sum(math.exp(each.log_bound) for each in members if each.level == self._level)
        )
        new_members = self._adopt_categories(iteration, members)
        is_redundant = self._find_duplicates(members, weights)
        kept = [each for each, is_dropped in zip(members, is_redundant, strict=True) if not is_dropped]
        members = [member for member in kept if self._may_matter(member)] or members[:1]
        new_members += [member.create_successor() for member in members if member.needs_successor]
        new_members += self._explain_outliers(iteration, total)
        self._extend_lead(members)
        return members + new_members

    def _find_target(self, iteration: Iteration) -> float:
        """Return the estimated delay of the goal, or the maximum if the sample does not reach it."""
        outcomes, weights = iteration.outcomes, np.exp(iteration.log_weights)
        ceiling, order = self._maximum_level, np.argsort(-outcomes["delay"], kind="stable")
        if weights[outcomes["is_dropped"]].sum() > self._goal.probability:  # no delay has that probability
            ceiling = min(ceiling, self._deadline)
        position = np.searchsorted(np.cumsum(weights[order]), self._goal.probability)
        if position <= 2:
            return ceiling
        delay = float(outcomes["delay"][order[position]]) if position < len(order) else 0.0
        return min(max(delay, 0.8 * self._level), ceiling)

    def _adopt_categories(self, iteration: Iteration, members: list[Member]) -> list[Member]:
        """Return a member for each category of outcome that is new among the misses."""
        is_hit, new_members = iteration.find_hits(self._level), []
        for category in np.unique(iteration.categories[is_hit]).tolist():
            counts = iteration.responsibilities[is_hit & (iteration.categories == category), :-1].sum(axis=0)
            if category not in self._categories and counts.sum() < is_hit.sum() / 2:
                self._categories.add(category)
                new_members.append(Member(members[counts.argmax()].component, category, level=0.7 * self._level))
        return new_members

    def _explain_outliers(self, iteration: Iteration, total: float) -> list[Member]:
        """Return a member for the largest weights, if they carry most of the recent estimates. `total` is the last."""
        if self._level != self._target:
            self._recent_totals = []
            return []
        self._outliers.add_misses(iteration, self._level)
        self._recent_totals.append(total)
        is_due = len(self._recent_totals) >= _OUTLIER_ITERATIONS and self._outlier_fit_count < _OUTLIER_FITS
        if not is_due or np.mean(self._recent_totals[-2 * _OUTLIER_ITERATIONS :]) < _OUTLIER_RATIO * self._probability:
            return []
        if component := self._outliers.fit_component(self._sampler, iteration.mixture, self._get_window()):
            self._recent_totals, self._outlier_fit_count = [], self._outlier_fit_count + 1
            return [Member(component, level=0.8 * self._level)]
        return []

    def _find_duplicates(self, members: list[Member], weights: Floats) -> list[bool]:
        """Return whether each member is fitted to nearly the same windows as an earlier one that stays."""
        weights = weights / np.maximum(weights.sum(axis=0), 1e-300)
        is_duplicate: list[bool] = []
        for index, member in enumerate(members):
            overlaps = np.minimum(weights[:, :index], weights[:, [index]]).sum(axis=0)
            is_duplicate.append(
                any(
                    overlap > _DUPLICATE_OVERLAP
                    and other.level == member.level
                    and not (is_dropped or other.needs_successor)
                    for overlap, other, is_dropped in zip(overlaps.tolist(), members, is_duplicate, strict=False)
                )
            )
        return [each and not member.needs_successor for each, member in zip(is_duplicate, members, strict=True)]

    def _is_settled(self, member: Member) -> bool:
        return member.is_converged or member.log_ceiling < math.log(max(_MINOR_FRACTION * self._probability, 1e-300))

    def _may_matter(self, member: Member) -> bool:
        """A member below the level has less than its present contribution there."""
        threshold, is_below = max(_NEGLIGIBLE_FRACTION * self._probability, 1e-300), member.level < self._level
        if (member.contribution >= threshold and not is_below) or self._is_near_level(member):
            return True
        lowest_bound = math.log(threshold) - _FIRST_GAP / member.iteration_count
        is_hopeless = member.log_bound < lowest_bound or member.log_ceiling < math.log(threshold)
        return not (is_hopeless or member.has_stalled)

    def _is_near_level(self, member: Member) -> bool:
        """Whether `member` is just under the level, and so much likelier there that it may yet dominate at it."""
        is_likelier = member.log_bound > math.log(max(_NEAR_RATIO * self._probability, 1e-300))
        return _NEAR_LEVEL * self._level < member.level < self._level and is_likelier

    def _extend_lead(self, members: list[Member]) -> None:
        """Lengthen the lead time if the misses' disturbances often start near the start of the window."""
        is_outer = LAG_EDGES[:-1] * self._lag_unit > _OUTER_LEAD * self._lead
        total = sum(member.contribution for member in members if member.level == self._level)
        outer = sum(
            member.contribution * member.component.extents[_find_outer_zone(member.component), is_outer].sum()
            for member in members
            if member.level == self._level and member.component.divergences[[BEFORE, NEAR]].sum() > 2
        )
        if outer > _OUTER_FRACTION * total:
            self._lead = max(min((1.5 + outer / total) * self._lead, self._sampler.longest_s), self._lead)

    def _start_probes(self, level: float) -> list[Member]:
        """Return a member for each candidate mode that comes near `level`, at its most promising strength."""
        probes = list_probes(self._sampler.setup, self._channels, self._sampler.type_index)
        self._searched_modes = list(dict.fromkeys(self._searched_modes + [each[0].origin for _, each in probes]))
        old_level, self._level, members = self._level, level, []
        minimum_delay = old_level if level > old_level else 0.3 * level + 0.7 * min(self._typical_delay, level / 2)
        for category, strengths in probes:
            iteration = self._sample_components(strengths, _PROBE_COUNT * len(strengths), minimum_delay)
            is_eligible = (iteration.categories == category) | (category == ANY_CATEGORY)
            delays = np.sort(iteration.outcomes["delay"][is_eligible])
            if len(delays) < 3:
                continue
            # A mode that cannot reach the level alone starts where it is much cheaper than at its limit.
            own_level = level if delays[-3] > level else max(0.8 * float(delays[-3]), minimum_delay)
            responsibilities = iteration.responsibilities[:, :-1] * is_eligible[:, None]
            hits = responsibilities * iteration.find_hits(own_level)[:, None]
            log_bounds = [
                weigh_for_fit(iteration, column, own_level, False)[1] if count >= _PROBE_HITS else -math.inf
                for column, count in zip(responsibilities.T, hits.sum(axis=0), strict=True)
            ]
            best = np.argmax(log_bounds) if max(log_bounds) > -math.inf else hits.sum(axis=0).argmax()
            member = Member(strengths[best], category, level=0.8 * own_level, is_climbing=own_level < level)
            for field in ("upload_s", "link_s") if category >= ANY_CATEGORY else ():  # the later one takes precedence
                if hits[iteration.outcomes[field] >= FIRST_FLOOR * own_level, best].sum() > hits[:, best].sum() / 2:
                    member.upload_floor, member.floor_field = FIRST_FLOOR, field
            members.append(member)
        self._level = max([old_level, *(member.level for member in members)])
        self._categories = {ANY_CATEGORY} | {category for category in self._categories if category >= 0}
        return members
