"""Planning: the cheapest fixed allocation that meets every target."""

from vecsim.studies.planning.planner import load_for_planning, plan, plan_scenario

__all__ = ["load_for_planning", "plan", "plan_scenario"]
