"""The entry points of planning, and the checks on their options."""

from collections.abc import Iterator

from vecsim.core.errors import InputError, suggest_choice
from vecsim.models import Capability
from vecsim.models.registry import Plugins
from vecsim.results.output_directory import PathLike
from vecsim.results.summary_types import PlanSummary
from vecsim.scenario import Scenario, ScenarioLike, load
from vecsim.scenario.dependence import is_stationary
from vecsim.scenario.dependence.link_traces import check_trace_lengths
from vecsim.studies.options import Changes, Progress, ignore_progress, merge_options
from vecsim.studies.planning.mean_traffic import compute_mean_task_rates
from vecsim.studies.planning.one_site_planner import plan_one_site
from vecsim.studies.planning.rare_event_verifier import create_simulation_verifier
from vecsim.studies.planning.site_planner import describe_target, plan_sites
from vecsim.studies.planning.sizing import Sizing
from vecsim.studies.planning.vehicle_sizing import plan_most_vehicles
from vecsim.studies.planning.verifiers import BoundVerifier, require_bound
from vecsim.studies.result import Result, run_and_save
lazy from vecsim.models.links.nr import NrLink
lazy from vecsim.scenario.dependence.cellular import count_adaptation_blocks

_VERIFIERS = {"simulation": create_simulation_verifier, "bound": BoundVerifier}
_MAX_ADAPTATION_BLOCKS = 2000  # of each vehicle, in the warm-up of every trial and check


def plan(
    scenario: ScenarioLike,
    *,
    by: str = "simulation",
    minimise: str | None = None,
    maximise: str | None = None,
    core_price: float | None = None,
    seed: int | None = None,
    changes: Changes | None = None,
    plugins: Plugins = (),
    jobs: int | None = None,
    out: PathLike | None = None,
) -> Result[PlanSummary]:
    """Find the cheapest fixed allocation that meets every target. With several sites, each gets its own.

    Args:
        scenario: A file, a mapping or a Scenario. If its controller is `fixed`, the plan is no worse than that.
        by: "simulation" confirms the plan on fresh draws, with rare-event estimation where misses are too rare to
            count. "bound" certifies it with the lowest rigorous bound.
        minimise: "server.cores" first finds the fewest cores.
        maximise: "vehicles.count" first finds the most vehicles. They must not come from a trace.
        core_price: The price of a core per second. With it, `minimise` finds the cheapest number of cores.
        seed: Replaces the scenario's.
        changes: Dotted keys of the scenario, and their new values.
        plugins: Files, modules or classes that define the scenario's plug-in models.
        jobs: The number of workers. By default, one for each core.
        out: The output directory. By default nothing is written.

    Returns:
        A result whose `scenario` holds the plan, ready to run. If nothing is feasible, `summary["feasible"]` is false,
        `summary["obstacles"]` names each failing type and its stage, and the allocation serves the other types.

    Raises:
        InputError: If the scenario is invalid, or conflicts with an option.
    """
    loaded = load_for_planning(scenario, merge_options(changes, None, seed), plugins=plugins)
    return run_and_save(
        out,
        lambda: plan_scenario(loaded, by=by, minimise=minimise, maximise=maximise, core_price=core_price, jobs=jobs),
    )


def load_for_planning(scenario: ScenarioLike, changes: Changes, plugins: Plugins = ()) -> Scenario:
    """Load `scenario` with `changes` and `plugins`. An invalid controller is removed, as a plan replaces it."""
    plugins = list(plugins) if isinstance(plugins, Iterator) else plugins
    try:
        return load(scenario, changes, plugins=plugins)
    except InputError:
        return load(scenario, changes | {"controller": {"name": "plan"}}, plugins=plugins)


def plan_scenario(
    scenario: Scenario,
    progress: Progress = ignore_progress,
    *,
    by: str,
    minimise: str | None,
    maximise: str | None,
    core_price: float | None,
    jobs: int | None,
) -> Result[PlanSummary]:
    """As `plan`, for a loaded scenario. `progress` receives the fraction that is done, and a status."""
    if (method := by.lower()) not in _VERIFIERS:
        raise InputError(f"--by {by}: there is no such way to plan. {suggest_choice(by, _VERIFIERS)}")
    if keys := scenario.find_keys(Capability.NEEDS_TASK_DECISIONS):
        key = next((key for key in keys if key.startswith("tasks.")), keys[0])  # a graph causes the other keys
        raise InputError(
            f"`plan` makes a `controller: fixed`, which decides per slot, but `{key}` needs a decision for each "
            "task. Use sweep."
        )
    if scenario.has_results:
        keys_of_result = "tasks", scenario.result_type_names[0], "result_size"
        problem = "`plan` does not size a downlink. Replace this key with a `return_delay`, or use sweep."
        raise InputError(scenario.source.format_error(keys_of_result, problem))
    if not compute_mean_task_rates(scenario).any():
        raise InputError("the scenario makes no tasks, so there is nothing to plan. Give it vehicles and task rates.")
    check_trace_lengths(scenario)
    sizing = Sizing.from_options(scenario, minimise, maximise, core_price)
    if method != "bound" and any(link.is_cellular for link in scenario.links.values()):
        _check_link_adaptation(scenario)
    if scenario.vehicles.moving:
        if method == "bound":
            require_bound(scenario)
        if sizing and maximise:
            result = plan_most_vehicles(scenario, sizing, progress, jobs)
        else:
            result = plan_sites(scenario, progress, sizes_cores=bool(sizing), core_price=core_price, jobs=jobs)
    else:
        result = plan_one_site(scenario, _VERIFIERS[method](scenario, jobs), sizing, progress)
    obstacles = result.summary["obstacles"]
    undecided = [f"the target of {describe_target(each)}" for each in obstacles if each["stage"] == "check"]
    result.summary |= {"by": method, "core_price": core_price}
    result.summary |= {"undecided": undecided, "budget_exhausted": bool(undecided)}
    return result


def _check_link_adaptation(scenario: Scenario) -> None:
    """Raise InputError if an outer loop is too slow for a trial or a check to reach the long run."""
    for link_name, link in scenario.links.items():
        if not isinstance(link, NrLink) or not is_stationary(scenario):
            continue
        for type_name in scenario.tasks:
            if (block_count := count_adaptation_blocks(link, type_name)) > _MAX_ADAPTATION_BLOCKS:
                problem = (
                    f"`plan` needs steady state, but at a `bler_target` of {link.get_bearer(type_name).bler_target:g} "
                    f"the SINR offset of {type_name} settles only after about {block_count:,.0f} transport blocks of "
                    f"each vehicle. Set `offset_step: {{{type_name}: 0 dB}}` with a `sinr_margin`, or raise "
                    "`bler_target`."
                )
                raise InputError(scenario.source.format_error(("links", link_name, "offset_step"), problem))
