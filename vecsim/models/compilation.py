"""Compiling the kernels of plug-in models. This imports Numba, so other modules of `models` import it lazily."""

import random
import types
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from vecsim.core.arrays import Floats, Record, Records
from vecsim.core.errors import InputError
from vecsim.core.jit import kernel
from vecsim.core.jit.intrinsics import call_function
from vecsim.core.jit.key import is_library, list_names
from vecsim.core.jit.user_code import compile_user_function
from vecsim.models import streams
from vecsim.models.base import Model
from vecsim.models.task_record import TASK_RECORD

# Kernels may call these. They are registered here, so that importing a model does not import Numba.
_ = streams.draw_next_uniform  # resolves the lazy import, which Numba cannot
for _function in streams.draw_uniform, streams.draw_exponential, streams.draw_normal:
    register_jitable(_function)

_GENERATOR_TYPES = random.Random, np.random.RandomState
_FLOAT, _STREAM, _TASK = numba.float64, numba.from_dtype(streams.STREAM), numba.from_dtype(TASK_RECORD)
_ARRIVAL = (_FLOAT, _FLOAT[::1], _STREAM), "a number of seconds, at least 0"
# Each kernel's argument types after `self`, and its valid results.
KERNELS = {
    "draw_interarrival": _ARRIVAL,
    "draw_first_arrival": _ARRIVAL,
    "compute_path_loss": ((_FLOAT, _FLOAT), "a loss in dB"),
    "compute_rate": ((_FLOAT, _FLOAT, _STREAM), "a finite rate in bit/s, at least 0"),
    "compute_priority": ((_TASK,), "a number other than NaN"),
    "measure_task": ((_TASK,), "a finite number, or NaN to skip the task"),
}


def compile_model_kernel(model: Model, method_name: str) -> tuple[int, Records]:
    """Compile one kernel of a plug-in model.

    Returns:
        Its address for `call_function`, and an array that holds its `self`. Pass that array's address first.

    Raises:
        InputError: If the kernel does not compile.
    """
    values = {name: np.asarray(value) for name, value in model.get_kernel_parameters().items()} or {"_": np.zeros(())}
    fields = [(name, value.dtype, value.shape) for name, value in values.items()]
    parameters = np.array([tuple(values.values())], np.dtype(fields, align=True))
    if not defines_kernel(model, method_name):
        method_name = model.kernel_name
    signature = _FLOAT(numba.from_dtype(parameters.dtype), *KERNELS[method_name][0])
    function, label = getattr(type(model), method_name), f"`{method_name}` of the {model.kind} {model.model!r}"
    if _uses_global_generator(function, set()):
        raise InputError(
            f"{label} uses `random` or `numpy.random`, so its results do not repeat under the scenario's `seed`. Draw "
            "from `stream`, with `vecsim.models.draw_uniform`."
        )
    message = f"{label} does not compile. It must return a number, and use only what Numba supports. "
    message += "`self` has no methods, and only the model's numeric options: "
    message += ", ".join(name for name in values if name != "_") or "none"
    if _TASK in signature.args:
        message += f". `task` has {', '.join(TASK_RECORD.names or ())}"
    return compile_user_function(function, signature, message), parameters


def sample_interarrivals(model: Model, rate: float, state: Floats, stream: Record, count: int) -> Floats:
    """Return the next `count` results of an arrival model's compiled kernel, which advances `state` and `stream`."""
    (address, parameters), gaps = compile_model_kernel(model, "draw_interarrival"), np.zeros(count)
    _fill_interarrivals(np.uint64(address), np.uint64(parameters.ctypes.data), float(rate), state, stream, gaps)
    return gaps


@kernel
def _fill_interarrivals(
    address: np.uint64, parameters: np.uint64, rate: float, state: Floats, stream: Record, gaps: Floats
) -> None:
    for index in range(len(gaps)):
        gaps[index] = call_function(address, (parameters, rate, state, stream))


def _uses_global_generator(function: Any, visited: set[object]) -> bool:
    """Whether `function`, or a function that it calls, refers to one of the two global random generators."""
    function = getattr(function, "py_func", function)
    if function is random or function is np.random or isinstance(getattr(function, "__self__", None), _GENERATOR_TYPES):
        return True
    if not isinstance(function, types.FunctionType) or function in visited or is_library(function.__module__ or ""):
        return False
    visited.add(function)
    names = list_names(function.__code__)
    values = [function.__globals__[name] for name in names & function.__globals__.keys()]
    return any((value is np and "random" in names) or _uses_global_generator(value, visited) for value in values)


def defines_kernel(model: Model, method_name: str) -> bool:
    """Return whether a plug-in overrides `method_name`, which its base class declares."""
    return not getattr(type(model), method_name).__module__.startswith("vecsim.models.")
