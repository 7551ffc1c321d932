"""Whether a scenario has any allocation that meets its targets, and if not, which stage is the bottleneck."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vecsim.core.arrays import Booleans, Floats
from vecsim.core.units import FREQUENCY, TIME
from vecsim.engine.topology.state import CAUSES, LINK, SERVER
from vecsim.scenario import Allocation, Scenario
from vecsim.scenario.dependence.link_traces import find_certifiable_links
from vecsim.scenario.loads import Load
from vecsim.studies.planning.descent import TOLERANCE, Descent, Trial
from vecsim.studies.planning.evaluators import UNBOUNDED_EXCESS, Evaluation, Evaluator, find_miss_rate_types
from vecsim.studies.planning.mean_traffic import MeanTraffic, estimate_mean_traffic, find_trace_keys
from vecsim.studies.planning.space import SearchSpace

_INSTANT_SPEEDUP = 1e5
_INSTANT_LINKS = {"instant": {"model": "dedicated", "rate": "1e18 bit/s"}}
_MAX_IDLE_MISS_RATIO = 20  # a link that misses this many times epsilon when idle could carry at most 5% of the type
_MAX_DESCENTS = 2  # from the starting points that violate the targets least
_MAX_VERTEX_TRIALS = 16


class Obstacle(NamedTuple):
    """Why a type's target is not met. Where the engine attributes misses, `cause` is one of its causes."""

    type: str
    stage: str  # a link's name, "links", "cpu" or "check"
    message: str
    cause: str | None = None


class Attempt(NamedTuple):
    """The search for a feasible point of one scenario. There is no trial if every split overloads a resource."""

    descent: Descent
    trial: Trial | None

    @property
    def is_feasible(self) -> bool:
        return self.trial is not None and self.trial.violation <= TOLERANCE

    @property
    def scenario(self) -> Scenario:
        return self.descent.space.scenario

    @property
    def allocation(self) -> Allocation:
        """That of the trial, or with no trial the one that balances the links."""
        space = self.descent.space
        allocation = space.get_allocation(self.trial.point if self.trial else space.find_balanced_point())
        return allocation._replace(cpu_share=allocation.cpu_share / max(allocation.cpu_share.sum(), 1))

    @property
    def balanced_allocation(self) -> Allocation:
        """The allocation that minimizes the highest offered link load, with no duplication."""
        return self.descent.space.get_allocation(self.descent.space.list_starting_points()[0])


class IdleScenario(NamedTuple):
    """A scenario with little traffic and an instant server."""

    scenario: Scenario
    allocations: list[Allocation]  # [link]: all tasks use that link alone


def make_idle_scenario(traffic: MeanTraffic) -> IdleScenario:
    """Return the variant of `traffic.scenario` that isolates the misses that each link causes by itself."""
    scenario, (type_count, link_count) = traffic.scenario, traffic.link_rates.shape
    load = (scenario.bit_rates[:, None] / traffic.link_rates).sum(axis=0).max()
    idle = _with_instant_server(scenario).replace(scenario.write_scaled_rates(min(0.02 / load, 1)))
    shares, duplication = np.full(type_count, 1 / type_count), np.where(scenario.duplicate_links.any(axis=1), 0.0, 1.0)
    splits = [np.tile(split, (type_count, 1)) for split in np.eye(link_count)]
    return IdleScenario(idle, [Allocation(shares, split, duplication) for split in splits])


def find_usable_links(scenario: Scenario, evaluator: Evaluator) -> Booleans:
    """By [type, link]: whether the link alone can meet the target, with little traffic and an instant server."""
    traffic = estimate_mean_traffic(scenario)
    is_candidate = traffic.is_link_up & find_certifiable_links(scenario)
    if len(scenario.links) == 1 or find_trace_keys(scenario):  # the rate of a trace cannot be lowered
        return is_candidate | ~is_candidate.any(axis=1, keepdims=True)
    evaluations = evaluator.evaluate_allocations(*make_idle_scenario(traffic))
    miss_rates = np.column_stack([each.flow_miss_rates[:, link_index] for link_index, each in enumerate(evaluations)])
    miss_rates[~is_candidate] = np.inf
    is_usable = miss_rates <= np.minimum(_MAX_IDLE_MISS_RATIO * scenario.per_type("epsilon"), 0.99)[:, None]
    return is_usable | (miss_rates == miss_rates.min(axis=1, keepdims=True))


def search_feasible_point(space: SearchSpace, evaluator: Evaluator, warm_start: Trial | None = None) -> Attempt:
    """Search `space` for a point that meets every target. `warm_start` is a feasible point of a similar scenario."""
    descent, starts, queue_count = Descent(space, evaluator), _list_stable_starts(space), space.queue_count
    if not starts:
        return Attempt(descent, None)
    trials = []
    if warm_start is not None and (space.link_loads @ warm_start.point).max() < 0.98:
        has_valid_shares = (warm_start.point[:queue_count] >= space.minimum_shares * 1.02).all()
        shares = (warm_start.point if has_valid_shares else starts[0])[:queue_count]
        (start,) = descent.evaluate_points([np.concatenate([shares, warm_start.point[queue_count:]])])
        trials.append(descent.find_feasible_point(start, is_local=evaluator.is_expensive))
        if len(starts) == 1 or trials[0].violation <= TOLERANCE:
            return Attempt(descent, trials[0])
    for start in sorted(descent.evaluate_points(starts), key=lambda trial: trial.violation)[
        : _MAX_DESCENTS - len(trials)
    ]:
        trials.append(descent.find_feasible_point(start))
        if trials[-1].violation <= TOLERANCE:
            break
    return Attempt(descent, min(trials, key=lambda trial: trial.violation))


def find_other_start(attempt: Attempt) -> Trial | None:
    """Return a feasible point from which a descent may reach another local minimum than from the feasible `attempt`.

    It is the cheapest feasible vertex, as a type with rare misses often needs a link to itself. If there is none, it
    is found from the starting point whose duplication differs most from that of `attempt`.
    """
    descent, space = attempt.descent, attempt.descent.space
    if (space.is_usable.sum(axis=1) == 1).all():
        return None
    trials = descent.evaluate_points(space.list_vertices()[:_MAX_VERTEX_TRIALS])
    if feasible_trials := [trial for trial in trials if not trial.violation]:
        return min(feasible_trials, key=lambda trial: (trial.cost, trial.excess.max()))
    if not attempt.trial or not space.has_duplication or len(starts := _list_stable_starts(space)) < 2:
        return None
    duplication = space.get_duplication(attempt.trial.point)
    start = max(starts, key=lambda point: np.abs(space.get_duplication(point) - duplication).sum())
    trial = descent.find_feasible_point(descent.evaluate_points([start])[0])
    return trial if trial.violation <= TOLERANCE else None


def _list_stable_starts(space: SearchSpace) -> list[Floats]:
    """Return the starting points that overload no resource. There is none only if every point of `space` does."""
    starts = [point for point in space.list_starting_points() if not _find_overloads(space, point)]
    return starts or [point for point in [space.find_balanced_point()] if not _find_overloads(space, point)]


def list_obstacles(attempt: Attempt, evaluator: Evaluator) -> list[Obstacle]:
    """Find the bottleneck of each type that fails in the infeasible `attempt`."""
    scenario, allocation, space = attempt.scenario, attempt.allocation, attempt.descent.space
    if attempt.trial is None:
        return [
            Obstacle(
                type_name,
                load.stage,
                _describe_overload(scenario, type_name, load),
                None if load.stage == "cpu" else CAUSES[LINK],
            )
            for load in _find_overloads(space, space.find_balanced_point())
            for type_name in load.types
        ]
    type_count = len(scenario.tasks)
    (links_only,) = evaluator.evaluate_allocations(_with_instant_server(scenario), [allocation])
    (cpu_only,) = evaluator.evaluate_allocations(
        _with_instant_links(with_faster_cpu(scenario, space.queue_count)),
        [Allocation(np.full(type_count, 1 / type_count), np.ones((type_count, 1)))],
    )
    link_usage = allocation.link_split
    if allocation.duplication is not None:
        duplication = (allocation.duplication * scenario.duplicate_links.any(axis=1))[:, None]
        link_usage = (1 - duplication) * link_usage + duplication * scenario.duplicate_links
    worst_links = (links_only.flow_miss_rates * link_usage).argmax(axis=1)
    link_stages, cpu_stages = [scenario.link_names[index] for index in worst_links], ["cpu"] * type_count
    # One infeasible type draws the CPU away from all the others, so types that fail in isolation are reported alone.
    return [
        *_describe_failures(scenario, links_only, link_stages, "even with an instant server"),
        *_describe_failures(scenario, cpu_only, cpu_stages, "even with all of it and instant links"),
    ] or list(
        _describe_failures(
            scenario, attempt.trial.evaluation, cpu_stages, "with the best share that the uploads and other types leave"
        )
    )


def with_faster_cpu(scenario: Scenario, factor: float) -> Scenario:
    """Copy `scenario` with its `core_frequency` multiplied by `factor`."""
    return scenario.replace({"server.core_frequency": FREQUENCY.write(scenario.server.core_frequency * factor)})


def _with_instant_server(scenario: Scenario) -> Scenario:
    """Copy `scenario` with a server that neither delays nor drops a task."""
    instant = with_faster_cpu(scenario, _INSTANT_SPEEDUP)
    return instant.replace({"server.queue_limit": None}) if scenario.server.queue_limit else instant


def _with_instant_links(scenario: Scenario) -> Scenario:
    """Copy `scenario` with one instant link, and without the failures and the keys that need other links."""
    events = [event.model_dump(exclude_none=True) for event in scenario.events if not event.fail]
    changes: dict[str, Any] = {"links": _INSTANT_LINKS} | ({"events": events} if scenario.events else {})
    if scenario.radio_controller:
        changes["radio_controller"] = None
    link_keys, discipline = {"duplicate", "cancel_copies", "category"}, scenario.server.discipline
    if discipline.is_builtin() and discipline.model != "priority":
        link_keys.add("priority")
    for type_name, task in scenario.tasks.items():
        changes |= {f"tasks.{type_name}.{key}": None for key in task.model_fields_set & link_keys}
    return scenario.replace(changes)


def _describe_overload(scenario: Scenario, type_name: str, load: Load) -> str:
    overload = f"{load.resource} has a load of {load.load:.2f} at best"
    if any(link.has_contention and load.stage in (name, "links") for name, link in scenario.links.items()):
        return f"{type_name} cannot be confirmed: {overload}, relative to the saturation throughput of CSMA."
    has_cell = any(link.is_cellular and load.stage in (name, "links") for name, link in scenario.links.items())
    if has_cell and not scenario.radio_controller:  # otherwise the load is that at the peak rate
        return f"{type_name} cannot be confirmed: {overload}, relative to the cell's estimated saturation throughput."
    return f"{type_name} cannot be served: {overload}."


def _describe_failures(
    scenario: Scenario, evaluation: Evaluation, stages: list[str], condition: str
) -> Iterator[Obstacle]:
    """Yield an obstacle for each type that fails in `evaluation`, at its entry of `stages`."""
    for type_index in np.flatnonzero(evaluation.excess > TOLERANCE).tolist():
        type_name, stage, excess = scenario.type_names[type_index], stages[type_index], evaluation.excess[type_index]
        task, cause = scenario.tasks[type_name], None
        if (drop_rate := evaluation.drop_rates[type_index]) > task.epsilon:
            outcome = f"{100 * drop_rate:.3g}% of its tasks are dropped, against an epsilon of {task.epsilon:g}"
        elif evaluation.bound_reasons and (reason := evaluation.bound_reasons[type_index]):
            outcome = f"it has no rigorous bound, as {reason}"
        elif evaluation.miss_rates is not None and find_miss_rate_types(scenario)[type_index]:
            miss_percentage = 100 * evaluation.miss_rates[type_index]
            outcome = f"{miss_percentage:.3g}% of its tasks miss the deadline, against an epsilon of {task.epsilon:g}"
        else:
            delay = (
                TIME.format_rounded(task.deadline * np.exp(excess))
                if excess < UNBOUNDED_EXCESS / 2
                else "without limit"
            )
            outcome = f"its delay at epsilon is {delay}, against a deadline of {TIME.format_rounded(task.deadline)}"
        if evaluation.cause_counts is not None and stage != "cpu":
            counts = np.where(np.arange(len(CAUSES)) == SERVER, 0, evaluation.cause_counts[type_index])
            cause = CAUSES[counts.argmax() if counts.any() else LINK]
        bottleneck = stage if cause in (None, CAUSES[LINK]) else f"{stage} ({cause})"
        yield Obstacle(type_name, stage, f"{type_name} is limited by {bottleneck}: {condition}, {outcome}.", cause)


def _find_overloads(space: SearchSpace, point: Floats) -> list[Load]:
    """The resources that cannot carry their traffic at `point`, even if they drop all that the targets allow."""
    traffic, type_names = space.traffic, space.scenario.type_names

    def is_overloaded(load: Load) -> bool:
        fractions = traffic.compute_minimum_fractions(load.stage, has_limit=bool(load.queue_limit))
        type_indices = [type_names.index(name) for name in load.types]
        return bool(np.dot(load.offered_by_type, fractions[type_indices]) > 0.999 * load.capacity)

    link_loads = [
        load for load in traffic.compute_loads(None, space.compute_minimum_link_usage(point)) if load.stage != "cpu"
    ]
    return list(filter(is_overloaded, traffic.compute_loads(None, None))) or list(filter(is_overloaded, link_loads))
