"""Rare-event estimation, by importance sampling on the engine itself. docs/rare-events.md gives the method."""

from vecsim.studies.rare_events.support import find_unsupported_cause
lazy from vecsim.studies.rare_events.estimator import estimate_tails

__all__ = ["estimate_tails", "find_unsupported_cause"]
