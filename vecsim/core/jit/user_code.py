"""Compiling users' functions, so that kernels can call them by address."""

import types
from collections.abc import Callable
from typing import Any

import numba

from vecsim.core.errors import InputError
from vecsim.core.jit import compile_to_address, enable_cache
from vecsim.core.jit.key import compute_cache_key, is_library, list_names

_MAX_MESSAGE_LENGTH = 1500
_compiled: dict[str, tuple[int, object]] = {}  # the dispatcher owns the machine code at the address


def jit_user_function(function: Callable[..., Any], clones: dict[object, Any] | None = None) -> Any:
    """Return a bounds-checked dispatcher for `function`, in which the plain functions that it calls are compiled too.

    The function is cloned into this module, because Numba's cache must be able to import the module by name.
    """
    clones = {} if clones is None else clones
    if not isinstance(function, types.FunctionType):  # it is already compiled
        return function
    if function not in clones:
        namespace = function.__globals__ | {"__name__": __name__}
        clone = types.FunctionType(function.__code__, namespace, None, function.__defaults__, function.__closure__)
        clones[function] = numba.njit(error_model="numpy", boundscheck=True, no_cfunc_wrapper=True)(clone)
        for name in list_names(function.__code__) & namespace.keys():
            value = namespace[name]
            namespace[name] = value = value.resolve() if isinstance(value, types.LazyImportType) else value
            if isinstance(value, types.FunctionType) and not is_library(value.__module__ or ""):
                namespace[name] = jit_user_function(value, clones)
    return clones[function]


def compile_user_function(function: Callable[..., Any], signature: Any, failure_message: str) -> int:
    """Compile `function`, or load it from the cache, and return its address.

    Raises:
        InputError: If it does not compile. The message is `failure_message`, and then Numba's.
    """
    dispatcher = enable_cache(jit_user_function(function))
    if (key := compute_cache_key(dispatcher, signature)) not in _compiled:
        try:
            _compiled.setdefault(key, (compile_to_address(dispatcher, signature), dispatcher))  # threads may race
        except Exception as error:  # Numba raises many unrelated types
            cause = f"There is no field {error}." if isinstance(error, KeyError) else str(error)
            raise InputError(f"{failure_message}:\n{cause[:_MAX_MESSAGE_LENGTH]}") from None
    return _compiled[key][0]
