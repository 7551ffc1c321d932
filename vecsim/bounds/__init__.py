"""Delay bounds from stochastic network calculus. Nothing here simulates."""

from vecsim.bounds.curves import Bound
from vecsim.bounds.paper import paper_delay_bound
from vecsim.bounds.scenario_bounds import NAMES, RIGOROUS, BoundCache, Bounds, delay_bounds

__all__ = ["NAMES", "RIGOROUS", "Bound", "BoundCache", "Bounds", "delay_bounds", "paper_delay_bound"]
