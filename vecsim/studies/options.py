"""The options that mean the same in every study."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from vecsim.core.errors import InputError
from vecsim.core.fields import Number
from vecsim.core.units import TIME

Changes = dict[str, Any]  # scenario values by dotted key
Progress = Callable[[float, str], None]  # receives the completed fraction, and a status message


def ignore_progress(completed_fraction: float, status: str) -> None:
    """Report no progress."""


def merge_options(
    changes: Changes | None, duration: float | str | None, seed: int | None, replications: int | None = None
) -> Changes:
    """Return `changes` with the scenario keys that the options set. `duration` is seconds, or text with a unit."""
    options = {"duration": _add_time_unit(duration), "seed": seed, "replications": replications}
    return (changes or {}) | {key: value for key, value in options.items() if value is not None}


def parse_seconds(option: str, value: float | str) -> float:
    """Return `value`, a number of seconds or text with a unit, in seconds. Raises InputError, naming `option`."""
    try:
        return Number(TIME).parse(_add_time_unit(value))
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def _add_time_unit(time: float | str | None) -> float | str | None:
    return f"{time} s" if isinstance(time, Real) else time
