"""The delay bounds that accompany a simulation."""

import logging

import numpy as np

from vecsim.bounds import Bounds, delay_bounds
from vecsim.bounds.preconditions import explain_unsupported_models
from vecsim.bounds.scenario_bounds import make_absent_bounds
from vecsim.bounds.tails import InvalidTailError
from vecsim.control import Setup
from vecsim.control.static_allocation import query_site_allocations
from vecsim.models import Capability
from vecsim.scenario import Allocation, Scenario
lazy from vecsim.bounds.envelopes.sites import list_sites

_DEFECTS = (ArithmeticError, AssertionError, InvalidTailError, LookupError, MemoryError, ValueError)
_FREE_ROUTES = 60  # whose bounds take about as long as a command's start and report
_TASKS_PER_ROUTE = 1e5  # whose simulation takes a few times as long as the bound of one route


def compute_setup_bounds(setup: Setup, *, limits_work: bool = False) -> tuple[Bounds | None, list[Allocation]]:
    """Return the bounds of `setup` and its allocations by site, or None if its models or its controller rule them out.

    A defect in the bounds must not stop a simulation, so it is logged and becomes the reason why they are absent.

    Args:
        setup: What is simulated.
        limits_work: Whether to omit an envelope bound that would take long beside the simulation of `setup`.
    """
    if explain_unsupported_models(setup.scenario) or not (allocations := query_site_allocations(setup)):
        return None, []
    if limits_work and (route_count := _count_routes(setup.scenario, allocations)) > _compute_route_limit(
        setup.scenario
    ):
        reason = (
            f"it would take longer than this simulation, with {route_count:,} combinations of vehicle group, task type "
            "and link. Use `bound` or `validate`"
        )
        return make_absent_bounds(setup.scenario, reason), allocations
    try:
        return delay_bounds(setup.scenario, allocations), allocations
    except _DEFECTS as error:
        reason = f"their computation failed ({type(error).__name__}: {error}). Please report it with the scenario"
        logging.getLogger("vecsim").warning("Warning: there are no delay bounds, as %s.", reason)
        return make_absent_bounds(setup.scenario, reason), allocations


def _count_routes(scenario: Scenario, allocations: list[Allocation]) -> int:
    """Return the combinations of vehicle group, task type and link that the envelope bound treats separately."""
    if not scenario.find_keys(Capability.HAS_ONLY_MGF_BOUND | Capability.HAS_NO_BOUND):
        return 0
    return sum(
        len(site.groups) * int(np.count_nonzero((allocation.link_split > 0) | scenario.duplicate_links))
        for site, allocation in zip(list_sites(scenario), allocations, strict=True)
    )


def _compute_route_limit(scenario: Scenario) -> float:
    task_count = scenario.task_rates.sum() * scenario.duration * scenario.replications
    return _FREE_ROUTES + float(task_count) / _TASKS_PER_ROUTE
