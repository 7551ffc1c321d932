"""Sweeps: a grid of settings, controllers and replications."""

from vecsim.studies.sweeping.runner import sweep

__all__ = ["sweep"]
