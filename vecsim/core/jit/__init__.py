"""Compiling kernels with Numba. All use of its private API is in this package."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.extending import overload

from vecsim.core.jit.cache import KernelCache
from vecsim.core.jit.subroutines import SubroutineCompiler

# Kernels never allocate, so they run without Numba's reference counts, which cost more than the work in a short window.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SUBROUTINE_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": SubroutineCompiler}
_entry_points: dict[object, Any] = {}
_stage_addresses: dict[object, int] = {}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, and keep the result in the user's cache directory if that is writable."""
    return enable_cache(numba.njit(nogil=True, **_OPTIONS)(function))


def stage[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, for a function that other kernels call by address. It compiles once, whatever calls it."""
    return enable_cache(numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into the kernels that call it. Python cannot call it."""
    return cast(Function, numba.njit(forceinline=True, **_SUBROUTINE_OPTIONS)(function))


def outlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inlined`, for a function that is too large, or too rarely run, to copy into each caller."""
    return cast(Function, numba.njit(**_SUBROUTINE_OPTIONS)(function))


def select_by_argument[Function: Callable[..., Any]](position: int, if_none: Function, otherwise: Function) -> Function:
    """Return an inlined function that is `if_none` where the argument at `position` is None, and else `otherwise`.

    Only the selected one is compiled. Both must be plain functions with the same parameters.
    """

    def select_function(*arguments: object) -> Function:
        return if_none if arguments[position] is numba.types.none else otherwise

    overload(select_function, jit_options={"forceinline": True, **_OPTIONS}, strict=False)(select_function)
    return cast(Function, select_function)


def enable_cache(dispatcher: Any) -> Any:
    """Give a Numba dispatcher vecsim's disk cache, and return it."""
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = KernelCache(dispatcher)
    return dispatcher


def compile_entry_point[Function: Callable[..., Any]](function: Function, *arguments: object) -> Function:
    """Return the machine code of the kernel `function` for exactly the types of `arguments`.

    Numba's check of the argument types takes longer than simulating a slot. Without it, a wrong type crashes.
    """
    if numba.config.DISABLE_JIT:
        return function
    if (key := (function, get_type_key(arguments))) not in _entry_points:  # even one check costs more than a small run
        argument_types = tuple(map(numba.typeof, arguments))
        _entry_points[key] = _load_entry_point(function.__module__, function.__name__, argument_types)
    return _entry_points[key]


def compile_to_address(dispatcher: Any, signature: object) -> int:
    """Compile `dispatcher` for `signature`, and return the address that `call_function` and `call_stage` take."""
    dispatcher.compile(signature)
    result = dispatcher.overloads[tuple(getattr(signature, "args", signature))]  # type: ignore[arg-type]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def compile_stage(function: Callable[..., Any], *arguments: object) -> int:
    """Return the address of the stage `function`, compiled for exactly the types of `arguments`."""
    if (key := (function, get_type_key(arguments))) not in _stage_addresses:
        _stage_addresses[key] = compile_to_address(function, tuple(map(numba.typeof, arguments)))
    return _stage_addresses[key]


class _EntryPoint(functools.partial):
    """It pickles by name, so that a controller which holds one can go to another process."""

    __slots__ = ("origin",)
    origin: tuple[str, str, tuple[object, ...]]

    def __reduce__(self) -> tuple[object, ...]:
        return _load_entry_point, self.origin

    def __deepcopy__(self, memo: object) -> _EntryPoint:
        return self


def _load_entry_point(module_name: str, function_name: str, argument_types: tuple[object, ...]) -> _EntryPoint:
    entry_point = _EntryPoint(getattr(importlib.import_module(module_name), function_name).compile(argument_types))
    entry_point.origin = module_name, function_name, argument_types
    return entry_point


def get_type_key(value: object) -> object:
    """Return everything that determines the Numba type of `value`."""
    if isinstance(value, tuple):
        return type(value), *map(get_type_key, value)
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable, flags.aligned
    return value.dtype if isinstance(value, np.void) else type(value)
