"""Periods of simulated time. Their boundaries are integer nanoseconds, so that a million slots add up exactly."""

import math

from vecsim.core.jit import inlined

# Times closer than this are one instant: a task due exactly at the end of a slot must not wait for a rounding error.
INSTANT = 1e-10


def get_delay_tolerance(duration: float) -> float:
    """Return the rounding error, in seconds, of a delay computed from clock readings of up to `duration` seconds."""
    return max(INSTANT, 4 * math.ulp(duration))


def to_nanoseconds(seconds: float) -> int:
    """Return `seconds` in nanoseconds, rounded to the nearest."""
    return round(seconds * 1e9)


def get_period_start(index: int, period_ns: int) -> float:
    """Return the time in seconds at which the period `index` starts."""
    return index * period_ns / 1e9


compiled_period_start = inlined(get_period_start)


@inlined
def get_period_index(time: float, period_ns: int) -> int:
    """Return the index of the period that holds `time`, in seconds."""
    index = int(time * 1e9 / period_ns + 0.5)
    return index - (compiled_period_start(index, period_ns) > time)


@inlined
def align_to_period(time: float, period_ns: int) -> float:
    """Return the start of the period that holds `time`, in seconds."""
    return compiled_period_start(get_period_index(time, period_ns), period_ns)


@inlined
def get_period_end(time: float, period_ns: int) -> float:
    """Return the end of the period that holds `time`, in seconds."""
    return compiled_period_start(get_period_index(time, period_ns) + 1, period_ns)
