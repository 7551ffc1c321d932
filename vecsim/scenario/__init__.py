"""Scenarios: their schema, units and files."""

from vecsim.scenario.allocation import Allocation
from vecsim.scenario.files import ScenarioLike, load
from vecsim.scenario.schema import Scenario

__all__ = ["Allocation", "Scenario", "ScenarioLike", "load"]
