"""Delay bounds, without simulating."""

import functools
from typing import cast

from vecsim.bounds import RIGOROUS, delay_bounds
from vecsim.bounds.preconditions import NO_VEHICLES, VARIES, explain_unsupported_models, is_legal_allocation
from vecsim.bounds.scenario_bounds import BoundsByName, GroupBounds, get_lowest_rigorous, make_absent_bounds
from vecsim.control import ControllerLike, Setup, create_setup
from vecsim.control.static_allocation import make_constant_setup, query_site_allocations, query_static_allocation
from vecsim.core.units import TIME
from vecsim.models.registry import Plugins
from vecsim.results.bound_tables import summarise_bounds, tabulate_bound_curves
from vecsim.results.result_data import (
    TableFactories,
    list_type_rows,
    make_summary_header,
    make_table_factory,
    summarise_allocation,
    summarise_loads,
)
from vecsim.results.summary_types import BoundGroupEntry, BoundSummary, BoundTypeEntry, Cost
from vecsim.scenario import Allocation, Scenario, ScenarioLike
from vecsim.scenario.loads import compute_cost_rates
from vecsim.studies.options import Changes
from vecsim.studies.result import Result
lazy from vecsim.studies.replicas import run_replica

_FIRST_DECISION_DURATION = 1e-6  # seconds: the shortest run


def bound(
    scenario: ScenarioLike, controller: ControllerLike = None, *, changes: Changes | None = None, plugins: Plugins = ()
) -> Result[BoundSummary]:
    """Compute each flow's and each type's three delay bounds, in total and by stage.

    The parameters and errors are those of `run`.
    """
    return bound_setup(create_setup(scenario, controller, changes, plugins=plugins))


def bound_setup(setup: Setup, kind: str = "bound") -> Result:
    """Compute the bounds of `setup`. The result has a BoundSummary of the given `kind`."""
    scenario, allocation = setup.scenario, query_static_allocation(setup).allocation
    unsupported_reason = explain_unsupported_models(scenario)
    allocations = [allocation] if allocation else None if unsupported_reason else query_site_allocations(setup)
    may_be_illegal = not all(map(is_legal_allocation, allocations)) if allocations else not unsupported_reason
    if may_be_illegal:
        _check_first_decision(make_constant_setup(setup, allocation) if allocation else setup)
    if allocations:
        bounds, allocation = delay_bounds(scenario, allocations), allocations[0] if len(allocations) == 1 else None
    else:
        bounds = make_absent_bounds(scenario, unsupported_reason or VARIES)
    summary: BoundSummary = {
        **make_summary_header(kind, scenario),
        **summarise_loads(setup.loads, setup.warnings),
        "cost": _compute_cost(scenario, allocation) if allocation else None,
        "allocation": summarise_allocation(scenario, allocation, is_fixed=True) if allocation else None,
        "types": {name: _summarise_type(scenario, name, by_name) for name, by_name in bounds.types.items()},
        "flows": [
            {
                "type": type_name,
                "link": link_name,
                **summarise_bounds(by_name),
                "parts_s": {name: by_name[name].parts for name in RIGOROUS},
            }
            for (type_name, link_name), by_name in bounds.flows.items()
        ],
    }
    for (type_name, _), by_name in bounds.flows.items():
        if by_name["mgf"].delay_s is None and (parts := bounds.types[type_name]["mgf"].parts):
            summary["types"][type_name]["parts_s"] = {"mgf": parts}
    tables: TableFactories = {
        "types": make_table_factory(list_type_rows(summary["types"])),
        "flows": make_table_factory(summary["flows"]),
        "bound_curves": functools.partial(tabulate_bound_curves, bounds),
    }
    if bounds.sites:
        summary["site_bounds"] = [
            {
                "site": site,
                "type": name,
                **summarise_bounds(by_name),
                "certified": None if by_name["mgf"].reason == NO_VEHICLES else _is_certified(scenario, name, by_name),
            }
            for site, types in bounds.sites.items()
            for name, by_name in types.items()
        ]
        tables["site_bounds"] = make_table_factory(summary["site_bounds"])
    if bounds.groups:
        summary["distance_bounds"] = [_summarise_group(scenario, group) for group in bounds.groups]
        tables["distance_bounds"] = make_table_factory(summary["distance_bounds"])
    return Result(summary, scenario, tables)


def _check_first_decision(setup: Setup) -> None:
    """Simulate one slot, to raise the ControllerError that `run` raises if the first decision is illegal."""
    run_replica(setup.replace({"warmup": "0 s", "duration": TIME.write(_FIRST_DECISION_DURATION)}), 0)


def _compute_cost(scenario: Scenario, allocation: Allocation) -> Cost | None:
    """Return the cost per second, or None if it depends on the links that each vehicle can use."""
    if scenario.vehicles.moving or any(link.blockage for link in scenario.links.values()):
        return None
    return cast(Cost, compute_cost_rates(scenario, *allocation, allocation.duplication))


def _is_certified(scenario: Scenario, type_name: str, bounds: BoundsByName) -> bool:
    return (delay := get_lowest_rigorous(bounds).delay_s) is not None and delay <= scenario.tasks[type_name].deadline


def _summarise_group(scenario: Scenario, group: GroupBounds) -> BoundGroupEntry:
    return {
        "site": group.site_name,
        "type": group.type_name,
        "vehicles": group.vehicle_count,
        "nearest_m": group.distances[0],
        "farthest_m": group.distances[1],
        **summarise_bounds(group.bounds),
        "certified": _is_certified(scenario, group.type_name, group.bounds),
    }


def _summarise_type(scenario: Scenario, type_name: str, bounds: BoundsByName) -> BoundTypeEntry:
    task, is_certified = scenario.tasks[type_name], _is_certified(scenario, type_name, bounds)
    return {"deadline_s": task.deadline, "epsilon": task.epsilon, **summarise_bounds(bounds), "certified": is_certified}
