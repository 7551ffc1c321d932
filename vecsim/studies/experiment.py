"""The analysis before a simulation, and the conversion of its measurements to a result."""

import functools
import logging

import numpy as np

from vecsim.bounds import delay_bounds
from vecsim.bounds.preconditions import VARIES
from vecsim.control import Setup
from vecsim.control.static_allocation import make_constant_setup, query_static_allocation
from vecsim.engine.measurements import Measurements
from vecsim.results import tables
from vecsim.results.bound_tables import summarise_bounds, tabulate_bound_curves
from vecsim.results.estimation import Estimator
from vecsim.results.intervals import SignificanceLevels
from vecsim.results.result_data import (
    TableFactories,
    list_type_rows,
    make_summary_header,
    make_table_factory,
    summarise_allocation,
)
from vecsim.results.site_tables import make_site_table_factories
from vecsim.results.summary import compute_mean_allocation, decide_type_bounds, summarise_flows, summarise_sample
from vecsim.results.summary_types import RunSummary
from vecsim.results.vehicle_table import tabulate_vehicles
from vecsim.scenario import Allocation
from vecsim.scenario.loads import list_overload_warnings
from vecsim.studies.result import Result
from vecsim.studies.setup_bounds import compute_setup_bounds
lazy from vecsim.results.radio_tables import make_radio_table_factories
lazy from vecsim.results.tail_tables import make_tail_table_factories
lazy from vecsim.results.tail_targets import RareEventSample, apply_rare_events, decide_bounds_by_tails

_EXTERNALLY_MODIFIED = "a user's process added tasks or changed a link"


class Experiment:
    """A setup with its loads and bounds. Creating one logs a warning for each overloaded resource.

    Args:
        setup: What to simulate.
        with_bounds: Whether to compute the delay bounds.
        limits_bound_work: Whether to omit bounds that would take long beside one simulation of `setup`.
        logs_overloads: Whether to log those warnings.

    Attributes:
        setup: The setup to run. A fixed controller is asked once, and every replica gets that allocation.
        watched: The bounds in seconds by [type, link, bound], whose exceedances the engine is to count; or None.
    """

    def __init__(
        self, setup: Setup, *, with_bounds: bool = True, limits_bound_work: bool = True, logs_overloads: bool = True
    ) -> None:
        self.scenario, self.warnings, self.loads = setup.scenario, setup.warnings, setup.loads
        self.allocation = query_static_allocation(setup).allocation
        self.setup = make_constant_setup(setup, self.allocation) if self.allocation else setup
        for warning in list_overload_warnings(self.loads) if logs_overloads else ():
            logging.getLogger("vecsim").warning("Warning: %s", warning)
        self.bounds, self._site_allocations = (
            compute_setup_bounds(self.setup, limits_work=limits_bound_work) if with_bounds else (None, [])
        )
        self.watched = self.bounds.as_array(self.scenario) if self.bounds else None

    def make_estimator(
        self, measured: Measurements, levels: SignificanceLevels | None = None, *, is_externally_modified: bool = False
    ) -> Estimator:
        """Return the estimator of the sample `measured`. The arguments are those of `build_result`."""
        levels = levels or SignificanceLevels()
        return Estimator(
            self.scenario, self.loads, measured.misses, levels, is_externally_modified=is_externally_modified
        )

    def build_result(
        self,
        kind: str,
        measured: Measurements,
        levels: SignificanceLevels | None = None,
        *,
        is_externally_modified: bool = False,
        rare_events: RareEventSample | None = None,
    ) -> Result:
        """Return a result with a RunSummary.

        Args:
            kind: The command that made it.
            measured: The merged replications.
            levels: The error probabilities. By default, those of a single analysis.
            is_externally_modified: Whether a user's process acted on the run, so that the bounds do not apply.
            rare_events: Estimates to combine with `measured`. Their error probability is in addition to `levels`.
        """
        scenario, bounds = self.scenario, self.bounds
        estimator = self.make_estimator(measured, levels, is_externally_modified=is_externally_modified)
        allocation = self.allocation or compute_mean_allocation(scenario, measured)
        if bounds and is_externally_modified:
            bounds = delay_bounds(scenario, allocation, ruled_out=_EXTERNALLY_MODIFIED)
        elif not bounds or not (self.allocation or self._matches_site_allocations(allocation)):
            bounds = delay_bounds(scenario, allocation, ruled_out=VARIES)
        summary: RunSummary = {
            **make_summary_header(kind, scenario, self.setup.engine),
            **summarise_sample(measured, estimator),
            "flows": summarise_flows(measured, estimator, bounds, has_exceedances=bounds is self.bounds),
            "allocation": None,
        }
        if self.setup.decides_per_slot:
            summary["allocation"] = summarise_allocation(scenario, allocation, is_fixed=bool(self.allocation))
        summary["warnings"] += self.warnings
        for name, entry in summary["types"].items():
            entry.update({**summarise_bounds(bounds.types[name])})
        if bounds is self.bounds:
            decide_type_bounds(summary["types"], measured, estimator, bounds)
        if rare_events:
            apply_rare_events(summary, rare_events, measured, estimator, bounds)
            is_uniform = not (scenario.vehicles.moving or any(link.blockage for link in scenario.links.values()))
            decide_bounds_by_tails(summary["flows"], summary["types"], rare_events, has_independent_routes=is_uniform)
        factories: TableFactories = {
            "types": make_table_factory(list_type_rows(summary["types"])),
            "flows": make_table_factory(summary["flows"]),
            "tails": functools.partial(tables.tabulate_tails, scenario, measured, estimator),
            "bound_curves": functools.partial(tabulate_bound_curves, bounds),
        }
        if rare_events:
            factories |= make_tail_table_factories(scenario, rare_events.estimates, summary["types"])
        if len(measured.timeline):
            factories["timeline"] = functools.partial(tables.tabulate_timeline, scenario, measured)
            factories["spending"] = functools.partial(tables.tabulate_spending, scenario, measured)
        if measured.sites:
            factories |= make_site_table_factories(scenario, measured, summary["sites"])
        if measured.radio:
            factories |= make_radio_table_factories(scenario, measured, summary["radio"])
        if measured.logs:
            factories["tasks"] = functools.partial(tables.tabulate_tasks, scenario, measured)
        if measured.visit_rows:
            factories["vehicles"] = functools.partial(tabulate_vehicles, scenario, measured.visit_rows)
        return Result(summary, scenario, factories)

    def _matches_site_allocations(self, measured: Allocation) -> bool:
        """Whether the `measured` mean allocation is the bounded one. A run asks the sites' controllers again."""
        cpu_share = np.mean([each.cpu_share for each in self._site_allocations], axis=0)
        split = np.mean([each.link_split for each in self._site_allocations], axis=0)
        return np.allclose(cpu_share, measured.cpu_share, atol=1e-5) and np.allclose(
            split, measured.link_split, atol=1e-5
        )
