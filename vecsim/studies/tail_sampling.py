"""What the studies that use rare-event estimation share: their options, and which types they estimate."""

from collections.abc import Collection, Mapping

from vecsim.control import Setup
from vecsim.core.errors import InputError
from vecsim.engine.measurements import Measurements
from vecsim.results.estimation import Estimator
from vecsim.results.intervals import SignificanceLevels
from vecsim.results.summary_types import SampleSummary, TargetAssessment
from vecsim.studies.options import Progress, ignore_progress, parse_seconds
lazy from vecsim.results.tail_targets import RareEventSample, apply_rare_events, choose_significance, find_obstacles
lazy from vecsim.studies.rare_events import estimate_tails, find_unsupported_cause

DEFAULT_BUDGET, DEFAULT_PRECISION = "60 s", 0.1
PLAIN_LEVEL_FRACTION = 0.2  # of the error probability; the rare-event estimate has the rest

# Work is counted in tasks, not in seconds, so that the plain sample does not depend on the machine.
_PLAIN_BUDGET_FRACTION, _NOMINAL_WORK_PER_SECOND, _MAXIMUM_PLAIN_WORK = 0.12, 5e6, 2e8


def compute_plain_work(budget: float) -> float:
    """Return the work, in tasks, of the plain sample that precedes rare-event estimation within `budget` seconds."""
    return min(budget * _PLAIN_BUDGET_FRACTION * _NOMINAL_WORK_PER_SECOND, _MAXIMUM_PLAIN_WORK)


def parse_rare_event_budget(rare_events: bool, budget: float | str | None) -> float | None:
    """Return the seconds for each estimation of `compare` or `sweep`, or None without `rare_events`.

    Raises:
        InputError: `budget` is invalid, or is given without `rare_events`.
    """
    if rare_events:
        return parse_seconds("budget", DEFAULT_BUDGET if budget is None else budget)
    if budget is not None:
        raise InputError("--budget limits rare-event estimation. Add `--rare-events`, or leave it out.")
    return None


def check_rare_event_support(setup: Setup, advice: str) -> None:
    """Raise InputError, with the cause and then the sentence `advice`, if `setup` has no rare-event estimate."""
    if cause := find_unsupported_cause(setup):
        raise InputError(f"there is no rare-event estimate under {setup.name}, as {cause}. {advice}")


def is_resolved(target: TargetAssessment, precision: float = DEFAULT_PRECISION) -> bool:
    """Return whether the half-width of the interval of `target` is at most `precision` times its miss rate."""
    lower, upper = target["miss_rate_ci"]
    return lower is not None and upper is not None and upper - lower <= 2 * precision * (target["miss_rate"] or 0)


def sample_rare_events(
    setup: Setup,
    estimator: Estimator,
    levels: SignificanceLevels,
    budget: float,
    jobs: int | None,
    progress: Progress = ignore_progress,
    *,
    type_names: Collection[str] | None = None,
    skip_reasons: Mapping[str, str] | None = None,
    precision: float = DEFAULT_PRECISION,
    stops_at_verdict: bool = False,
) -> RareEventSample:
    """Estimate the tail of each of `type_names` that has neither an obstacle nor one of `skip_reasons`.

    The other arguments are those of `estimate_tails`. With several sites, a type's verdict does not stop it.

    Args:
        estimator: That of the plain sample.
        levels: The error probabilities that these estimates may spend.
    """
    reasons = {**(skip_reasons or {}), **find_obstacles(estimator)}
    significance, estimates = choose_significance(levels, estimator), {}
    selected = [name for name in setup.scenario.type_names if type_names is None or name in type_names]
    if type_names := [name for name in selected if name not in reasons]:
        estimates = estimate_tails(
            setup,
            budget,
            jobs,
            progress,
            type_names=type_names,
            significance=significance,
            precision=precision,
            stops_at_verdict=stops_at_verdict and len(estimator.dependence.site_bursts) == 1,
        )
    return RareEventSample(estimates, reasons, significance)


def refine_summary(
    summary: SampleSummary,
    setup: Setup,
    measured: Measurements,
    estimator: Estimator,
    budget: float,
    jobs: int | None,
    progress: Progress = ignore_progress,
) -> None:
    """Estimate the types that the plain sample does not resolve, and change their entries in `summary`.

    The other arguments are those of `sample_rare_events`.

    Args:
        summary: That of `measured`.
        estimator: That of `measured`, at PLAIN_LEVEL_FRACTION of the default error probabilities.
    """
    skip_reasons = {
        name: f"its interval is within {DEFAULT_PRECISION:.0%} of the miss rate"
        for name, entry in summary["types"].items()
        if is_resolved(entry)
        and not any(site["types"][name]["meets_target"] == "undecided" for site in summary.get("sites", ()))
    }
    levels = SignificanceLevels().scale(1 - PLAIN_LEVEL_FRACTION)
    rare_events = sample_rare_events(setup, estimator, levels, budget, jobs, progress, skip_reasons=skip_reasons)
    apply_rare_events(summary, rare_events, measured, estimator)
