"""Delay bounds as summary entries and as a table."""

import numpy as np
lazy import pandas as pd

from vecsim.bounds import NAMES, Bounds
from vecsim.bounds.scenario_bounds import BoundsByName
from vecsim.results.result_data import ALL_LINKS, stack_blocks
from vecsim.results.summary_types import DelayBounds

_CURVE_POINTS = 150


def summarise_bounds(bounds: BoundsByName) -> DelayBounds:
    """Return each bound's delay in seconds, or the reason why it does not exist."""
    return {
        "bounds_s": {name: bounds[name].delay_s for name in NAMES},
        "bound_reasons": {name: bounds[name].reason for name in NAMES},
    }


def tabulate_bound_curves(bounds: Bounds) -> pd.DataFrame:
    """Return points of each bound, for each flow and each type: P(delay > delay_s) <= tail."""
    blocks = []
    type_bounds = {(type_name, ALL_LINKS): by_name for type_name, by_name in bounds.types.items()}
    for (type_name, link_name), by_name in (bounds.flows | type_bounds).items():
        for bound_name, bound in by_name.items():
            if bound.delay_s is not None:
                probabilities = np.append(
                    np.geomspace(1, max(bound.tails[-1], 1e-20), _CURVE_POINTS), bound.tail(bound.delay_s)
                )
                indices = np.unique(np.searchsorted(-bound.tails, -probabilities).clip(0, len(bound.tails) - 1))
                curve = {"delay_s": bound.delays[indices], "tail": bound.tails[indices]}
                blocks.append({"type": type_name, "link": link_name, "bound": bound_name, **curve})
    return stack_blocks(blocks, ["type", "link", "bound", "delay_s", "tail"])
