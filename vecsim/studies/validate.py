"""Simulating until every bound and every deadline target has a verdict."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from vecsim.control import ControllerLike, Setup, create_setup
from vecsim.models.registry import Plugins
from vecsim.results.intervals import RESERVED_FRACTION, SignificanceLevels
from vecsim.results.output_directory import PathLike
from vecsim.results.summary import estimate_exceedances
from vecsim.results.summary_types import RunSummary, TargetAssessment, ValidationSummary
from vecsim.results.targets import find_deciding_factor
from vecsim.scenario import Scenario, ScenarioLike
from vecsim.scenario.dependence.link_traces import SHORT_TRACE
from vecsim.studies.experiment import Experiment
from vecsim.studies.options import Changes, Progress, ignore_progress, merge_options, parse_seconds
from vecsim.studies.result import Result, run_and_save
from vecsim.studies.rounds import GrowingSample
from vecsim.studies.sample_size import with_default_replications
from vecsim.studies.tail_sampling import compute_plain_work, sample_rare_events
from vecsim.studies.workers import use_scheduler
lazy from vecsim.results.tail_targets import RareEventSample
lazy from vecsim.studies.rare_events import find_unsupported_cause

DEFAULT_BUDGET = "100 s"

# Work is counted in tasks, not in seconds, so that a validation that ends within its budget repeats exactly.
_QUICK_WORK = 2e7  # below this, a round adds 3 times the sample; above it, half
_HIGHEST_WORK_PER_SECOND = 5e7  # of about ten cores: the rate in a prediction that must not depend on the machine
_PREDICTION_TIME = 0.15  # of the budget, from which a prediction uses the measured rate
_RARE_EPSILON = 1e-4
_RARE_EVENT_TIME, _MINIMUM_RARE_EVENT_S = 0.8, 2.0  # the fraction of the remaining budget, and its minimum
_RARE_EVENT_PRECISION = 0.05


def validate(
    scenario: ScenarioLike,
    controller: ControllerLike = None,
    *,
    budget: float | str = DEFAULT_BUDGET,
    duration: float | str | None = None,
    seed: int | None = None,
    replications: int | None = None,
    changes: Changes | None = None,
    plugins: Plugins = (),
    engine: str = "compiled",
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
) -> Result[ValidationSummary]:
    """Simulate in growing rounds, until every target and bound has a verdict or the budget is exhausted.

    The first round is the scenario's own run. Alpha spending keeps the error probability over all rounds. Where more
    rounds are predicted to exhaust the budget, a rare-event estimate decides, as in `estimate_tail`. The other
    parameters and the errors are those of `run`.

    Args:
        budget: The limit on real time: seconds, or text with a unit.
        scheduler: The address of a Dask scheduler, whose cluster replaces the local workers.
    """
    changes = merge_options(changes, duration, seed, replications)
    setup = create_setup(scenario, controller, changes, plugins=plugins, engine=engine)
    with use_scheduler(scheduler):
        return run_and_save(out, lambda: validate_setup(setup, budget=budget, jobs=jobs))


def validate_setup(
    setup: Setup, progress: Progress = ignore_progress, *, budget: float | str, jobs: int | None
) -> Result[ValidationSummary]:
    """Validate `setup` as `validate` does, reporting to `progress`."""
    return run_until_decided(
        Experiment(with_default_replications(setup), limits_bound_work=False),
        parse_seconds("budget", budget),
        jobs,
        progress,
    )


def run_until_decided(
    experiment: Experiment,
    budget: float,
    jobs: int | None,
    progress: Progress = ignore_progress,
) -> Result[ValidationSummary]:
    """Add rounds of replications until every verdict is decided, or `budget` seconds of real time have passed."""
    sample, rare_events, check_number = GrowingSample(experiment, jobs), None, 0
    for analysis_number in itertools.count(1):
        levels = SignificanceLevels().spend_at_analysis(analysis_number)
        result: Result[ValidationSummary] = experiment.build_result("validate", sample.measured, levels)
        undecided = _list_undecided(result.summary, experiment.scenario)
        if rare_events is None and _needs_rare_events(undecided, experiment, sample, levels, budget):
            rare_events = _sample_rare_events(undecided, experiment, sample, budget, jobs, progress)
        if rare_events:
            check_number += 1  # the cross-checks of all analyses share one probability of a false alarm
            probability = rare_events.false_alarm_probability / (check_number * (check_number + 1))
            checked = rare_events._replace(false_alarm_probability=probability)
            result = experiment.build_result("validate", sample.measured, levels, rare_events=checked)
            names = {verdict.name for verdict in _list_undecided(result.summary, experiment.scenario)}
            undecided = [verdict for verdict in undecided if verdict.name in names]
        result.summary |= {"looks": analysis_number, "undecided": [verdict.name for verdict in undecided]}
        elapsed, total_work = sample.elapsed_s, sample.total_work
        progress(min(elapsed / budget, 1), f"{sample.measured.generated.sum():,} tasks, {len(undecided)} undecided")

        affordable_work = max(budget - elapsed, 0) * sample.work_per_second
        next_work = min(total_work * (3 if total_work < _QUICK_WORK else 0.5), affordable_work)
        is_blocked = [verdict.needs_longer_replications for verdict in undecided]
        design = sample.design_round(next_work, affordable_work, {each.type_name for each in undecided}, is_blocked)
        is_useful = not all(verdict.needs_longer_trace for verdict in undecided)
        is_useful &= not (design.setup is sample.setup and all(is_blocked))
        is_affordable = affordable_work >= max(design.minimum_work, total_work / 40)
        result.summary["budget_exhausted"] = is_useful and not is_affordable
        if not (is_useful and is_affordable):
            break
        sample.add_round(design)
    return result


class _Undecided(NamedTuple):
    name: str
    type_name: str
    target: TargetAssessment | None = None
    bound: tuple[str | None, str] | None = None  # the names of the link, or None for the type, and of the bound

    @property
    def needs_longer_replications(self) -> bool:
        """Whether more replications of the same length cannot decide it."""
        return self.target is not None and not self.target["simulation_factor_to_decide"]

    @property
    def needs_longer_trace(self) -> bool:
        """Whether no simulation can decide it."""
        return self.target is not None and SHORT_TRACE in (self.target["undecided_reason"] or "")


def _list_undecided(summary: RunSummary, scenario: Scenario) -> list[_Undecided]:
    """The undecided targets, over all sites and at each, and the undecided bounds. A type with no traffic has none."""
    sites = summary.get("sites", ())
    groups: dict[str, Mapping[str, TargetAssessment]] = {"": summary["types"]}
    groups |= {f" at site {site['site']}": site["types"] for site in sites if len(sites) > 1}
    targets = [
        _Undecided(f"the target of {name}{location}", name, entry)
        for location, types in groups.items()
        for (name, entry), rate in zip(types.items(), scenario.task_rates, strict=True)
        if entry["meets_target"] == "undecided" and rate
    ]
    type_bounds = [
        _Undecided(f"the mgf bound of {name}", name, bound=(None, "mgf"))
        for name, entry in summary["types"].items()
        if entry.get("bound_verdict") == "undecided"
    ]
    return (
        targets
        + type_bounds
        + [
            _Undecided(
                f"the {name} bound of {flow['type']} on {flow['link']}", flow["type"], bound=(flow["link"], name)
            )
            for flow in summary["flows"]
            for name, verdict in flow["verdicts"].items()
            if verdict == "undecided"
        ]
    )


def _is_rare_event(verdict: _Undecided, scenario: Scenario) -> bool:
    """Whether `verdict` lacks events, and not precision: importance sampling does not speed up a close, shallow one."""
    epsilon, target = scenario.tasks[verdict.type_name].epsilon, verdict.target
    if verdict.needs_longer_replications:
        return False
    return epsilon <= _RARE_EPSILON or (target is not None and (target["miss_rate"] or 0) < epsilon / 2)


def _needs_rare_events(
    undecided: list[_Undecided],
    experiment: Experiment,
    sample: GrowingSample,
    levels: SignificanceLevels,
    budget: float,
) -> bool:
    """Whether plain simulation is predicted to leave a verdict on a rare event undecided after `budget` seconds."""
    if sample.elapsed_s >= _PREDICTION_TIME * budget:
        affordable_work = sample.total_work + max(budget - sample.elapsed_s, 0) * sample.work_per_second
    elif sample.total_work >= min(compute_plain_work(budget), _QUICK_WORK):
        affordable_work = budget * _HIGHEST_WORK_PER_SECOND
    else:
        return False
    scenario, estimator = experiment.scenario, experiment.make_estimator(sample.measured, levels)

    def predict_factor(verdict: _Undecided) -> float:
        if verdict.target:
            return verdict.target["simulation_factor_to_decide"] or 0
        assert verdict.bound
        type_index, (link_name, bound_name) = scenario.type_names.index(verdict.type_name), verdict.bound
        link_index = scenario.flow_names.index(link_name) if link_name else None
        exceedances = estimate_exceedances(sample.measured, estimator, type_index, link_index, bound_name)
        return find_deciding_factor(exceedances, scenario.tasks[verdict.type_name].epsilon, levels) or 0

    return any(
        _is_rare_event(verdict, scenario) and predict_factor(verdict) * sample.total_work > affordable_work
        for verdict in undecided
    )


def _sample_rare_events(
    undecided: list[_Undecided],
    experiment: Experiment,
    sample: GrowingSample,
    budget: float,
    jobs: int | None,
    progress: Progress,
) -> RareEventSample:
    """Estimate each type with an undecided verdict on a rare event, or give the reason why that is impossible."""
    scenario, start_s = experiment.scenario, sample.elapsed_s
    verdicts = [verdict for verdict in undecided if _is_rare_event(verdict, scenario)]
    rare_event_budget = (budget - start_s) * _RARE_EVENT_TIME
    cause = find_unsupported_cause(experiment.setup)
    if not cause and rare_event_budget < _MINIMUM_RARE_EVENT_S:
        cause = "the budget leaves no time for one"
    type_names = {verdict.type_name for verdict in verdicts}
    return sample_rare_events(
        experiment.setup,
        experiment.make_estimator(sample.measured),
        SignificanceLevels().scale(RESERVED_FRACTION),
        rare_event_budget,
        jobs,
        lambda fraction, status: progress(min((start_s + fraction * rare_event_budget) / budget, 1), status),
        type_names=type_names,
        skip_reasons=dict.fromkeys(type_names, cause) if cause else None,
        precision=_RARE_EVENT_PRECISION,
        stops_at_verdict=not any(verdict.bound for verdict in verdicts),
    )
