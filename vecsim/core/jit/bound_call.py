"""Calling a stage with arguments that are converted from Python only once.

Converting the driver's arrays takes 1.4 us, which is as long as simulating a slot.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from vecsim.core.jit import compile_entry_point, compile_stage, get_type_key, kernel
from vecsim.core.jit.intrinsics import call_integer_function

_BUFFER_BYTES = 8192
_callers: dict[object, Callable[..., int]] = {}


class BoundCall:
    """`call(time, index)` runs the stage `function(*arguments, time, index)`, and returns its integer result."""

    def __init__(self, function: Callable[..., int], *arguments: object) -> None:
        self._buffer = np.zeros(_BUFFER_BYTES, np.uint8)
        self._store = compile_entry_point(_store_arguments, self._buffer, arguments)
        if (key := get_type_key(arguments)) not in _callers:
            reference = types.TypeRef(numba.typeof(arguments))
            _callers[key] = _call_stored.compile((types.uintp, types.uintp, reference, types.float64, types.int64))  # type: ignore[attr-defined]
        address = compile_stage(function, *arguments, 0.0, 0)
        self.call = functools.partial(_callers[key], address, self._buffer.ctypes.data, None)
        self.set_arguments(*arguments)

    def set_arguments(self, *arguments: object) -> None:
        """Replace the arguments with others of exactly the same types."""
        self._arguments = arguments  # the buffer holds their addresses
        self._store(self._buffer, arguments)


@intrinsic
def _store_value(typing_context: Any, address: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        assert context.get_abi_sizeof(values[1].type) <= _BUFFER_BYTES
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()))
        return context.get_dummy_value()

    return types.none(types.uintp, value), generate_code


@intrinsic
def _load_value(typing_context: Any, address: Any, reference: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], context.get_value_type(signature.return_type).as_pointer()))

    return reference.instance_type(types.uintp, reference), generate_code


@kernel
def _store_arguments(buffer: np.ndarray, arguments: tuple[object, ...]) -> None:
    _store_value(buffer.ctypes.data, arguments)


@kernel
def _call_stored(address: int, buffer_address: int, arguments_type: object, time: float, index: int) -> int:
    return call_integer_function(address, _load_value(buffer_address, arguments_type) + (time, index))  # noqa: RUF005
