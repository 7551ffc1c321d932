"""Calling the kernels of plug-in models as plain Python."""

import math
from collections.abc import Callable

from vecsim.core.errors import InputError
from vecsim.models import Model

# By the main kernel of each kind of model: a test of a result, and its description. NaN fails each comparison.
_VALID_RESULTS: dict[str, tuple[Callable[[float], bool], str]] = {
    "draw_interarrival": (lambda seconds: seconds >= 0, "a number of seconds, at least 0"),
    "compute_rate": (lambda rate: 0 <= rate < math.inf, "a finite rate in bit/s, at least 0"),
    "compute_priority": (lambda priority: not math.isnan(priority), "a number other than NaN"),
    "measure_task": (lambda value: not math.isinf(value), "a finite number, or NaN to skip the task"),
}


def call_kernel(model: Model, method_name: str, *arguments: object) -> float:
    """Return the result of `model`'s kernel `method_name`. Raises InputError if it is outside the kernel's range."""
    result = float(getattr(model, method_name)(*arguments))
    is_valid, expected = _VALID_RESULTS[model.kernel_name]
    if not is_valid(result):
        kernel = f"`{method_name}` of the {model.kind} {model.model!r}"
        raise InputError(f"{kernel} returned {result}. It must return {expected}.")
    return result
