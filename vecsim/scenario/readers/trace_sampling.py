"""A trace's sampling interval, and which intervals between a vehicle's rows count as absence."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vecsim.core.errors import InputError
from vecsim.scenario.input_warnings import warn_once

_REGULAR_FRACTION, _JITTER = 0.8, 0.25  # sampling is regular if 80% of the intervals are within 25% of the median
_REGULAR_GAP_STEPS = 1.5
_IRREGULAR_GAP_STEPS, _IRREGULAR_GAP_S = 10, 300.0


class Sampling(NamedTuple):
    step: float  # seconds that a row lasts if its vehicle is absent afterwards
    max_gap: float  # the longest interval, in seconds, during which a vehicle stays present


def infer_sampling(path: Path, interval_counts: Counter[float], max_gap: float | None, *, is_sumo: bool) -> Sampling:
    """Infer how a trace was sampled.

    In a regular trace, a vehicle that misses a step is absent. An irregular one, such as a GPS log, has no steps to
    miss, so only a gap longer than both 5 minutes and 10 median intervals is an absence.

    Args:
        path: The trace, for messages.
        interval_counts: The number of occurrences of each interval, in seconds, between a vehicle's consecutive rows.
        max_gap: The value of `vehicles.max_gap` in seconds, which replaces the inferred limit.
        is_sumo: Whether the file is in a format of SUMO, which writes every vehicle in every step.
    """
    if not interval_counts:
        return Sampling(1.0, _REGULAR_GAP_STEPS)
    intervals, counts = np.array(sorted(interval_counts.items())).T
    step = float(intervals[np.searchsorted(counts.cumsum(), counts.sum() / 2)])
    is_regular = counts[np.abs(intervals - step) <= _JITTER * step].sum() >= _REGULAR_FRACTION * counts.sum()
    mode = float(interval_counts.most_common(1)[0][0])
    if is_sumo and np.allclose(intervals / mode, np.round(intervals / mode), rtol=0, atol=1e-3):
        step, is_regular = mode, True
    if max_gap is not None:
        if max_gap < step:
            raise InputError(f"{path}: `vehicles.max_gap` is below the sampling interval. Use at least {step:g} s.")
        return Sampling(step, max_gap)
    max_gap = _REGULAR_GAP_STEPS * step if is_regular else max(_IRREGULAR_GAP_STEPS * step, _IRREGULAR_GAP_S)
    if (is_gap := intervals > max_gap).any() and not (is_sumo and is_regular):
        absent_s = (intervals[is_gap] - step) @ counts[is_gap]
        warn_once(
            f"{path}: an interval over {max_gap:g} s between a vehicle's rows counts as absence. That removes "
            f"{absent_s:,.6g} vehicle-seconds in {counts[is_gap].sum():,.0f} gap(s). `vehicles.max_gap` sets the limit."
        )
    return Sampling(step, max_gap)
