"""Checks that use a trace's speeds to detect wrong units, and persons listed as vehicles."""

from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vecsim.core.arrays import Floats
from vecsim.core.errors import InputError
from vecsim.scenario.input_warnings import warn_once

_SAMPLES_PER_CHUNK = 2048
_MINIMUM_SPEED = 0.5  # m/s; below it, rounding and GPS noise dominate the displacement
_MAXIMUM_WALKING_SPEED = 2.5  # m/s
_CONSENSUS = 0.8  # the fraction of samples that must show a mismatch, so that teleports and turns do not
# Limits on displacement / (speed * interval). Speeds in km/h give 0.28, and positions in feet 3.3.
_ERROR_BELOW, _WARNING_BELOW, _WARNING_ABOVE, _ERROR_ABOVE = 0.15, 0.6, 1.7, 3.0


class SpeedCheck:
    """Compares the speed column with the speed that positions and times imply, on a sample of the segments."""

    def __init__(self) -> None:
        self._ratios: list[Floats] = []
        self._rng = np.random.default_rng(0)

    def add_segments(self, distances: Floats, intervals: Floats, speeds: Floats) -> None:
        """Sample segments, given each one's displacement in metres, duration in seconds, and mean reported speed."""
        indices = np.flatnonzero(speeds >= _MINIMUM_SPEED)
        if len(indices) > _SAMPLES_PER_CHUNK:
            indices = self._rng.choice(indices, _SAMPLES_PER_CHUNK)
        self._ratios.append(distances[indices] / (intervals[indices] * speeds[indices]))

    def check_units(self, path: Path) -> None:
        """Raise InputError for a mismatch that no common unit of speed explains, and warn of a smaller one."""
        ratios = np.concatenate(self._ratios)
        # A mesoscopic vehicle keeps its position for many steps and then jumps. Its zeros are no evidence of a low
        # ratio, and they outnumber the high ratios of its jumps.
        if not len(nonzero := ratios[ratios > 0]):
            return
        upper, lower = np.quantile(nonzero, _CONSENSUS), np.quantile(ratios, 1 - _CONSENSUS)
        if upper >= _WARNING_BELOW and lower <= _WARNING_ABOVE:
            return
        problem = f"{path}: the speeds are {1 / np.median(nonzero):.3g} times the movement per second"
        if upper < _ERROR_BELOW or lower > _ERROR_ABOVE:
            fix = "Convert time to seconds (not frames or milliseconds), x and y to metres, and speed to m/s"
            raise InputError(f"{problem}. {fix}. If only the speeds are wrong, remove them.")
        warn_once(f"{problem}. Check that time is in seconds and positions are in metres.")


class TypeCheck:
    """Detects persons by their speed, in a table that has neither tags nor lanes."""

    def __init__(self) -> None:
        self._moving_counts: Counter[int] = Counter()
        self._walking_counts: Counter[int] = Counter()

    def add_rows(self, type_indices: NDArray[np.uint32], speeds: Floats) -> None:
        """Count rows, given each one's index among the trace's types and its speed in m/s."""
        is_moving = speeds >= _MINIMUM_SPEED
        for counts, is_counted in (
            (self._moving_counts, is_moving),
            (self._walking_counts, is_moving & (speeds <= _MAXIMUM_WALKING_SPEED)),
        ):
            counts.update(dict(enumerate(np.bincount(type_indices[is_counted]).tolist())))

    def check_types(self, path: Path, type_names: list[str]) -> None:
        """Raise InputError if one of several types mostly moves at walking speed, and otherwise warn."""
        uncertain = [name for name in type_names if not name.startswith("DEFAULT_")]
        if len(type_names) < 2 or not uncertain:
            return
        problem = f"{path}: no tag or lane distinguishes persons from vehicles"
        fix = f"Which types are vehicles? List them in `vehicles.types`, from: {', '.join(type_names[:20])}."
        for index, name in enumerate(type_names):
            if name in uncertain and 2 * self._walking_counts[index] > self._moving_counts[index]:
                raise InputError(f"{problem}, and the type {name!r} moves at walking speed. {fix}")
        warn_once(f"{problem}, so every type makes tasks. {fix}")
