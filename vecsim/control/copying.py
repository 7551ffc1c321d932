"""Copying controllers."""

import copy
import types
from collections.abc import Iterator

import numpy as np

from vecsim.core.errors import InputError

_OPAQUE_TYPES = type, types.ModuleType, int, float, str  # none holds a view that a copy detaches


def copy_controller[Value](controller: Value) -> Value:
    """Return a deep copy of a controller, or of a container of them, in which NumPy views still share memory.

    `copy.deepcopy` detaches a view from its base. A controller that writes one and reads the other would then freeze.
    """
    memo: dict[int, object] = {}
    for view in _find_arrays(controller, set()):
        base = view.base
        if type(base) is np.ndarray and base.flags.forc and view.size and not base.dtype.hasobject:
            offset, base_copy = view.ctypes.data - base.ctypes.data, copy.deepcopy(base, memo)
            memo[id(view)] = np.ndarray(view.shape, view.dtype, base_copy.ravel("K").data, offset, view.strides)
    return copy.deepcopy(controller, memo)


def copy_for_snapshot[Value](controller: Value) -> Value:
    """Return `copy_controller(controller)`. Raises InputError if it cannot be copied."""
    try:
        return copy_controller(controller)
    except (TypeError, RuntimeError) as error:  # it holds an open file or a torch graph
        raise InputError(f"a snapshot needs a copy of the controller, which failed: {error}") from error


def _find_arrays(value: object, visited: set[int]) -> Iterator[np.ndarray]:
    """Yield the arrays that `value` reaches through containers and instance attributes."""
    if id(value) in visited or isinstance(value, _OPAQUE_TYPES):
        return
    visited.add(id(value))
    if type(value) is np.ndarray:
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_arrays(item, visited)
    elif attributes := getattr(value, "__dict__", None):
        yield from _find_arrays(attributes, visited)
