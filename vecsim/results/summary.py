"""The summary of a simulation."""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from vecsim.bounds import NAMES, RIGOROUS, Bounds
from vecsim.bounds.scenario_bounds import TYPE_BOUND_INDEX, BoundsByName
from vecsim.control import Setup
from vecsim.control.load_estimation import estimate_loads
from vecsim.engine.measurements import Measurements
from vecsim.engine.metrics.sample import has_transmit_energy
from vecsim.models.metrics.builtin import TRANSMIT_ENERGY
from vecsim.results.bound_tables import summarise_bounds
from vecsim.results.costs import compute_cost_rate
from vecsim.results.delays import Delays
from vecsim.results.estimation import Estimator
from vecsim.results.intervals import ProportionEstimate, SignificanceLevels
from vecsim.results.metrics import estimate_metrics, summarise_metrics
from vecsim.results.result_data import summarise_loads
from vecsim.results.sites import summarise_sites
from vecsim.results.summary_types import (
    BoundVerdict,
    BoundVerdicts,
    Cost,
    DelayStatistics,
    FlowEntry,
    RadioReport,
    SampleSummary,
    TaskCounts,
    TypeEntry,
    VehicleCounts,
)
from vecsim.results.targets import assess_types, describe_estimand, list_growth_warnings
from vecsim.results.verdicts import decide_bound, get_worst_verdict
from vecsim.scenario import Allocation, Scenario
from vecsim.scenario.loads import Load, compute_resource_loads
lazy from vecsim.results.radio import summarise_radio


class OverallMeans(TypedDict):
    """The cost per second, the mean delay in seconds and the miss rate, over all types."""

    cost: float
    mean_s: float
    miss_rate: float


def summarise_sample(measured: Measurements, estimator: Estimator) -> SampleSummary:
    """Return the statistics that need no bound: counts, cost, metrics, and each type's delays and verdict.

    Args:
        measured: The merged replications.
        estimator: The estimator of that sample.
    """
    scenario, assessments = estimator.scenario, assess_types(estimator)
    metrics = summarise_metrics(scenario, estimate_metrics(measured.metrics, estimator, assessments))
    types: dict[str, TypeEntry] = {
        name: {
            **_summarise_delays(Delays(scenario, measured, type_index)),
            "deadline_s": scenario.tasks[name].deadline,
            **assessment,
            **metrics.types[type_index],
        }
        for type_index, (name, assessment) in enumerate(assessments.items())
    }
    loads = estimator.loads + _list_starved_loads(estimator, measured, types)
    site_report = summarise_sites(scenario, measured, estimator)
    radio_report: RadioReport = {}
    if measured.radio:
        radio_report = summarise_radio(scenario, measured.radio, measured.misses)
    warnings = list_growth_warnings(types, site_report.get("sites", []), loads) + [
        f"{entry['unfinished']:,} tasks of {name} never ended"
        + (", so its mean and quantiles are lower bounds." if entry["count"] else ".")
        for name, entry in types.items()
        if entry["unfinished"]
    ]
    return {
        **describe_estimand(estimator),
        "simulated_s": measured.simulated_s,
        "measured_s": measured.measured_s,
        "tasks": count_tasks(measured),
        "cost": compute_measured_cost(scenario, measured),
        **metrics.overall,
        "vehicles": _count_vehicles(scenario, measured),
        **summarise_loads(loads, warnings),
        **site_report,
        **radio_report,
        "types": types,
    }


def summarise_setup(setup: Setup, measured: Measurements) -> SampleSummary:
    """Return the summary of replications of `setup`, at the default significance levels."""
    estimator = Estimator(setup.scenario, estimate_loads(setup), measured.misses, SignificanceLevels())
    return summarise_sample(measured, estimator)


def count_tasks(measured: Measurements) -> TaskCounts:
    """Return the task counts at the end of the duration, warm-up included."""
    return {
        "generated": int(measured.generated.sum()),
        "completed": int(measured.completed.sum()),
        "dropped": int(measured.dropped.sum()),
        "in_flight": int(measured.in_flight.sum()),
    }


def compute_measured_cost(scenario: Scenario, measured: Measurements) -> Cost:
    """Return the cost per measured second."""
    cost = compute_cost_rate(scenario, measured.joules, measured.data_cost, measured.measured_s)
    if has_transmit_energy(scenario):
        transmit_joules = measured.metrics.totals[0, TRANSMIT_ENERGY, -1]
        cost["transmit_energy"] = compute_cost_rate(scenario, transmit_joules, 0.0, measured.measured_s)["energy"]
    return cost


def compute_overall_means(scenario: Scenario, measured: Measurements) -> OverallMeans:
    """Return the cost per second, the mean delay in seconds and the miss rate, over all types."""
    counts = measured.histogram.sum(axis=(1, 2))
    dropped, completed = measured.measured_dropped.sum(), counts.sum()
    return {
        "cost": compute_measured_cost(scenario, measured)["total"],
        "mean_s": (measured.stage_seconds.sum() + counts @ scenario.per_type("return_delay")) / (completed or np.nan),
        "miss_rate": (measured.late.sum() + dropped) / (completed + dropped or np.nan),
    }


def summarise_flows(
    measured: Measurements, estimator: Estimator, bounds: Bounds, *, has_exceedances: bool
) -> list[FlowEntry]:
    """Return an entry for each flow that has a task or a bound.

    Args:
        measured: The merged replications.
        estimator: The estimator of that sample.
        bounds: The delay bounds to report.
        has_exceedances: Whether the engine counted the tasks above those bounds. Only then do they get verdicts.
    """
    entries: list[FlowEntry] = []
    scenario = estimator.scenario
    for type_index, type_name in enumerate(scenario.tasks):
        for link_index, link_name in enumerate(scenario.flow_names):
            flow_bounds = bounds.of_flow(type_name, link_name)
            is_expected = (type_name, link_name) in bounds.flows and measured.sites is None
            if is_expected or measured.generated[type_index, link_index]:
                statistics = _summarise_delays(Delays(scenario, measured, type_index, link_index))
                quantile = statistics["quantile_s"] or np.nan
                tested_bounds = flow_bounds if has_exceedances else {}
                entry: FlowEntry = {
                    "type": type_name,
                    "link": link_name,
                    **statistics,
                    **summarise_bounds(flow_bounds),
                    "tightness": {name: (flow_bounds[name].delay_s or np.nan) / quantile for name in NAMES},
                    **_decide_bounds(measured, estimator, type_index, link_index, tested_bounds),
                }
                entries.append(entry)
    return entries


def estimate_exceedances(
    measured: Measurements, estimator: Estimator, type_index: int, link_index: int | None, bound_name: str
) -> ProportionEstimate:
    """Return the proportion of a flow's tasks that exceed its bound or are dropped.

    With `link_index` None it is that of the whole type, whose only rigorous bound must be `mgf`.
    """
    index = (-1, TYPE_BOUND_INDEX) if link_index is None else (link_index, NAMES.index(bound_name))
    return estimator.estimate_flow(measured.bound_exceedances.select(type_index, *index), type_index, link_index)


def decide_type_bounds(
    types: Mapping[str, TypeEntry], measured: Measurements, estimator: Estimator, bounds: Bounds
) -> None:
    """Add a verdict to each of `types` whose only rigorous bound is `mgf`. The engine must have watched `bounds`."""
    for type_index, (name, entry) in enumerate(types.items()):
        if bounds.get_type_delay(name):
            exceedances = estimate_exceedances(measured, estimator, type_index, None, "mgf")
            entry["share_over_bound"] = exceedances.estimate
            entry["bound_verdict"] = decide_bound(exceedances, entry["epsilon"], estimator.levels)


def compute_mean_allocation(scenario: Scenario, measured: Measurements) -> Allocation:
    """Return the CPU shares and the split over the links, averaged over the measured time and the sites."""
    split_seconds = measured.split_seconds[:, [scenario.flow_names.index(name) for name in scenario.link_names]]
    return Allocation(measured.share_seconds / measured.measured_s, split_seconds / measured.measured_s)


def _list_starved_loads(estimator: Estimator, measured: Measurements, types: Mapping[str, TypeEntry]) -> list[Load]:
    """The queues behind a growing backlog that a varying controller overloads, at its mean allocation."""
    growing_types = {name for name, entry in types.items() if entry["delays_grow_without_limit"]}
    if measured.sites or not growing_types or any(load.overloaded for load in estimator.loads):
        return []
    mean_loads = compute_resource_loads(estimator.scenario, *compute_mean_allocation(estimator.scenario, measured))
    return [load for load in mean_loads if load.overloaded and growing_types & set(load.types)]


def _count_vehicles(scenario: Scenario, measured: Measurements) -> VehicleCounts:
    if not measured.sites:
        vehicle_count = scenario.vehicles.count
        return {"seen": vehicle_count, "vehicle_seconds": (vehicle_count or 0) * measured.simulated_s}
    totals = measured.sites.totals
    return {
        "seen": totals["seen"] // measured.misses.replications,
        "vehicle_seconds": round(totals["vehicle_seconds"].sum(), 6),
    }


def _summarise_delays(delays: Delays) -> DelayStatistics:
    return {
        "count": delays.completed,
        "dropped": delays.dropped,
        "unfinished": delays.unfinished,
        "mean_s": delays.mean,
        "p50_s": delays.quantile(0.5),
        "p99_s": delays.quantile(0.01),
        "max_s": delays.longest if delays.completed else None,
        "epsilon": delays.task.epsilon,
        "quantile_s": delays.at_epsilon,
        "stage_means_s": delays.stage_means,
    }


def _decide_bounds(
    measured: Measurements, estimator: Estimator, type_index: int, link_index: int, bounds: BoundsByName
) -> BoundVerdicts:
    verdicts: dict[str, BoundVerdict | None] = dict.fromkeys(NAMES)
    fractions: dict[str, float | None] = dict.fromkeys(NAMES)
    epsilon = estimator.scenario.tasks[estimator.scenario.type_names[type_index]].epsilon
    for name, bound in bounds.items():
        if bound.delay_s is not None:
            exceedances = estimate_exceedances(measured, estimator, type_index, link_index, name)
            verdicts[name], fractions[name] = decide_bound(exceedances, epsilon, estimator.levels), exceedances.estimate
    worst_verdict = get_worst_verdict([verdicts[name] for name in RIGOROUS])
    return {"share_over_bound": fractions, "verdicts": verdicts, "verdict": worst_verdict}
