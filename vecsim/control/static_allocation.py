"""What is known of a controller's allocation before a run."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from vecsim.control.decisions import read_decision
from vecsim.control.interface import BANDS, Controller, Decision, Observation, get_observation_layout, has_fixed_flag
from vecsim.control.setup import Setup, bind_registered_section
from vecsim.core.arrays import Floats
from vecsim.core.pairs import DuplicationMixin
from vecsim.scenario import Allocation, Scenario
from vecsim.scenario.serialization import list_reduced_keys


class _StaticPair(NamedTuple):
    cpu_share: Floats | None
    link_split: Floats | None


class StaticAllocation(DuplicationMixin, _StaticPair):
    """The parts of the allocation that never change, as a pair. None stands for a part that may.

    `duplication` is constant exactly if `link_split` is, and None then stands for all 1.
    """

    duplication: Floats | None

    @property
    def allocation(self) -> Allocation | None:
        if self.cpu_share is None or self.link_split is None:
            return None
        return Allocation(self.cpu_share, self.link_split, self.duplication)


class ConstantController(Controller):
    """Keeps one allocation."""

    fixed_cpu = fixed_split = True

    def __init__(self, allocation: Allocation) -> None:
        self._decision = Decision(*allocation, allocation.duplication)

    def decide(self, observation: Observation) -> Decision:
        return self._decision


def make_constant_setup(source: Setup | Scenario, allocation: Allocation) -> Setup:
    """Return a setup whose per-slot controller keeps `allocation` at every site.

    Args:
        source: A setup, whose engine and other controller sections are kept; or a scenario, for the compiled engine.
        allocation: The CPU shares, the link split and any duplication.
    """
    make_controller = functools.partial(ConstantController, allocation)
    if isinstance(source, Setup):
        return dataclasses.replace(source, make_controller=make_controller, kind=ConstantController)
    offloading, radio = (bind_registered_section(source, key) for key in ("offloading", "radio_controller"))
    return Setup(source, make_controller, ConstantController, offloading=offloading, radio_controller=radio)


def query_static_allocation(setup: Setup) -> StaticAllocation:
    """Return the parts of the allocation that the controller promises to keep, from one decision on an empty system.

    A malformed decision promises nothing, and the run then reports it. Nothing is promised with per-task decisions,
    or where controllers plan with reduced views of their sites: query each of `setup.by_site` there.
    That includes every scenario with radio decisions.
    """
    fixes_cpu, fixes_split = has_fixed_flag(setup.kind, "fixed_cpu"), has_fixed_flag(setup.kind, "fixed_split")
    scenario = setup.scenario
    unknown = StaticAllocation(None, None)
    if not (fixes_cpu or fixes_split) or setup.decides_per_task or list_reduced_keys(scenario):
        return unknown
    decision = setup.start_controller(0).decide(build_empty_observation(scenario))
    try:
        cpu_share, split = allocation = read_decision(decision, scenario)
    except ValueError:
        return unknown
    if not all(((part >= 0) & (part < 2)).all() for part in (cpu_share, split)) or not split.any(axis=-1).all():
        return unknown
    routing = (split, allocation.duplication) if fixes_split else (None, None)
    return StaticAllocation(cpu_share if fixes_cpu else None, *routing)


def query_site_allocations(setup: Setup) -> list[Allocation] | None:
    """Return the allocation that each site's controller promises to keep, or None if any of them may vary."""
    if not setup.is_fixed:
        return None
    sites = setup.by_site if list_reduced_keys(setup.scenario) else [setup]
    allocations = [allocation for site in sites if (allocation := query_static_allocation(site).allocation)]
    return allocations if len(allocations) == len(sites) else None


def build_empty_observation(scenario: Scenario) -> Observation:
    """Return the observation of a one-site `scenario` at time 0, with each link at its mean rate."""
    layout, length = get_observation_layout(len(scenario.tasks), len(scenario.link_names))
    observation = Observation(np.zeros(length), layout)
    observation.slack[:] = np.maximum(scenario.per_type("deadline") - scenario.per_type("return_delay"), 0)
    observation.due_in[:] = np.outer(scenario.per_type("deadline"), np.arange(1, BANDS + 1) / BANDS)
    observation.link_split[:] = 1 / len(scenario.link_names)
    observation.link_rate[:] = scenario.mean_link_rates
    return observation
