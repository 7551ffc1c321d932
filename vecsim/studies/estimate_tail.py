"""Estimating deep delay tails: a plain sample, then a rare-event estimate that is checked against it."""

from numbers import Real

from vecsim.control import ControllerLike, Setup, create_setup
from vecsim.core.errors import InputError, format_value
from vecsim.models.registry import Plugins
from vecsim.results.intervals import SignificanceLevels
from vecsim.results.output_directory import PathLike
from vecsim.results.summary_types import RunSummary
from vecsim.results.tail_targets import RESOLVED_QUANTILE_COUNT
from vecsim.results.targets import assess_types
from vecsim.scenario import ScenarioLike
from vecsim.studies.experiment import Experiment
from vecsim.studies.options import Changes, Progress, ignore_progress, merge_options, parse_seconds
from vecsim.studies.result import Result, run_and_save
from vecsim.studies.rounds import GrowingSample
from vecsim.studies.sample_size import with_default_replications
from vecsim.studies.tail_sampling import (
    DEFAULT_BUDGET,
    DEFAULT_PRECISION,
    PLAIN_LEVEL_FRACTION,
    check_rare_event_support,
    compute_plain_work,
    is_resolved,
    sample_rare_events,
)
from vecsim.studies.workers import use_scheduler

_MAXIMUM_PLAIN_TIME = 0.3  # of the budget, where the machine or the controller is slower than the work predicts
_GROWTH = 5  # of the plain sample in one round, so that a low rate shows before the time is spent
_MINIMUM_RARE_EVENT_TIME = 0.5  # of the budget, even if the scenario's own run took more than the rest


def estimate_tail(
    scenario: ScenarioLike,
    controller: ControllerLike = None,
    *,
    budget: float | str = DEFAULT_BUDGET,
    precision: float = DEFAULT_PRECISION,
    duration: float | str | None = None,
    seed: int | None = None,
    replications: int | None = None,
    changes: Changes | None = None,
    plugins: Plugins = (),
    engine: str = "compiled",
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
) -> Result[RunSummary]:
    """Estimate each type's miss rate and its (1 - epsilon) delay quantile, however rare a miss is.

    Plain simulation comes first, starting with the scenario's own run. Importance sampling takes the rest of the
    budget, and is checked against it. Each type's `method` in the summary has the evidence. The other parameters and
    errors are those of `run`.

    Args:
        budget: The limit on real time: seconds, or text with a unit.
        precision: Stop once the sampling error of each estimate, at 95%, is this fraction of it.
        scheduler: The address of a Dask scheduler, whose cluster replaces the local workers.

    Raises:
        InputError: Rare-event estimation does not cover a model, the controller or the engine.
    """
    changes = merge_options(changes, duration, seed, replications)
    setup = create_setup(scenario, controller, changes, plugins=plugins, engine=engine)
    with use_scheduler(scheduler):
        return run_and_save(out, lambda: estimate_setup_tail(setup, budget=budget, precision=precision, jobs=jobs))


def estimate_setup_tail(
    setup: Setup, progress: Progress = ignore_progress, *, budget: float | str, precision: float, jobs: int | None
) -> Result[RunSummary]:
    """Estimate the tails of `setup` as `estimate_tail` does, reporting to `progress`."""
    budget = parse_seconds("budget", budget)
    if not (isinstance(precision, Real) and 0 < precision < 1):
        raise InputError(f"precision is {format_value(precision)}. Use a fraction between 0 and 1, such as 0.1.")
    experiment = Experiment(with_default_replications(setup), limits_bound_work=False)
    return run_tail_estimation(experiment, budget, jobs, progress, precision=precision)


def run_tail_estimation(
    experiment: Experiment,
    budget: float,
    jobs: int | None,
    progress: Progress = ignore_progress,
    *,
    kind: str = "estimate-tail",
    levels: SignificanceLevels | None = None,
    precision: float = DEFAULT_PRECISION,
    stops_at_verdict: bool = False,
    first_replica: int = 0,
) -> Result[RunSummary]:
    """Return a run's result whose targets have cross-checked rare-event estimates.

    Args:
        experiment: What to estimate. Its scenario's seed selects the rare-event draws.
        budget: The limit on real time in seconds, without compilation.
        jobs: The number of workers, or None for all cores.
        progress: Called with the completed fraction and a status message.
        kind: The command that makes the result.
        levels: The error probabilities of both methods together. By default, those of a single analysis.
        precision: Stop once the sampling error of each estimate is this fraction of it.
        stops_at_verdict: Whether a type also stops once it has a verdict.
        first_replica: The index of the plain sample's first replica.

    Raises:
        InputError: The setup has no rare-event estimate.
    """
    check_rare_event_support(experiment.setup, "Use `validate`, which can decide by plain simulation.")
    levels = levels or SignificanceLevels()
    plain_levels = levels.scale(PLAIN_LEVEL_FRACTION / 2)  # for the first round, and for the whole sample
    progress(0, "plain simulation")
    sample = GrowingSample(experiment, jobs, first_replica)
    _extend_sample(sample, experiment, plain_levels, budget, precision)
    rare_event_fraction = max(1 - sample.elapsed_s / budget, _MINIMUM_RARE_EVENT_TIME)
    rare_events = sample_rare_events(
        experiment.setup,
        experiment.make_estimator(sample.measured, plain_levels),
        levels.scale(1 - PLAIN_LEVEL_FRACTION),
        budget * rare_event_fraction,
        jobs,
        lambda completed_fraction, status: progress(1 - rare_event_fraction * (1 - completed_fraction), status),
        precision=precision,
        stops_at_verdict=stops_at_verdict,
    )
    return experiment.build_result(kind, sample.measured, plain_levels, rare_events=rare_events)


def _extend_sample(
    sample: GrowingSample, experiment: Experiment, levels: SignificanceLevels, budget: float, precision: float
) -> None:
    """Add rounds for the rest of the plain work, unless each type is overloaded or already resolved."""
    scenario, counts = experiment.scenario, sample.measured.misses.types.n
    targets = assess_types(experiment.make_estimator(sample.measured, levels))
    is_quantile_resolved = counts * scenario.per_type("epsilon") >= RESOLVED_QUANTILE_COUNT
    pending = {
        name: target
        for index, (name, target) in enumerate(targets.items())
        if scenario.task_rates[index]
        and not (target["delays_grow_without_limit"] and target["meets_target"] == "no")
        and not (is_resolved(target, precision) and is_quantile_resolved[index])
    }
    is_blocked = [
        target["meets_target"] == "undecided" and not target["simulation_factor_to_decide"]
        for target in pending.values()
    ]
    planned_work = compute_plain_work(budget)
    while pending and (remaining_work := planned_work - sample.total_work) > planned_work / 10:
        affordable_work = (_MAXIMUM_PLAIN_TIME * budget - sample.elapsed_s) * sample.work_per_second
        work = min(remaining_work, _GROWTH * sample.total_work, affordable_work)
        if work < sample.total_work / 10:
            break
        design = sample.design_round(work, remaining_work, set(pending), is_blocked)
        if design.minimum_work > min(remaining_work, affordable_work):
            break
        sample.add_round(design)
        is_blocked = []
