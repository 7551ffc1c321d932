"""The cache key of a kernel: a digest of everything that determines its machine code.

Numba's own key misses callees and constants in other files. This one follows the kernel's global names transitively,
and covers the bytecode of each function and the value of each constant. It reads the loaded objects and not their
source files, so it is unaffected by comments, by unrelated code, and by a file edited after it was imported.
"""

import hashlib
import sys
import types
from collections.abc import Iterator
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

# Their contents are identified by the version numbers in the key.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
_COMPILER_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")


def compute_cache_key(dispatcher: Dispatcher, signature: tuple[numba.types.Type, ...]) -> str:
    """Return the hexadecimal key of `dispatcher` compiled for the argument types in `signature`, on this CPU."""
    toolchain = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = [getattr(numba.config, name) for name in _COMPILER_SETTINGS]
    argument_types = tuple(getattr(signature, "args", signature))
    parts = toolchain, settings, dispatcher.targetctx.codegen().magic_tuple(), argument_types, dispatcher
    return hashlib.sha256("\0".join(_serialize_value(parts, {})).encode()).hexdigest()[:32]


def _serialize_value(value: Any, visited: dict[Any, int]) -> Iterator[str]:
    """Yield tokens that identify `value`, and are the same in every process.

    Args:
        value: A function, constant or Numba type.
        visited: The index of each function already serialized, which then stands for it.
    """
    yield type(value).__name__
    children: Any = ()
    match value:
        case Dispatcher():
            children = value.py_func, value.targetoptions, value.locals
        case _Intrinsic():
            children = (value._defn,)
        case types.FunctionType() if value in visited:
            yield str(visited[value])
        case types.FunctionType() if not is_library(value.__module__):
            visited[value] = len(visited)
            names = list_names(value.__code__)
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            global_values = _resolve_names(value.__globals__, names)
            children = value.__module__, value.__code__, value.__defaults__, closure, global_values
        case types.CodeType():
            bytecode = value.co_code, value.co_exceptiontable, value.co_consts
            children = value.co_qualname, value.co_argcount, value.co_varnames, value.co_names, bytecode
        case type() if issubclass(value, tuple):  # the order of a named tuple's fields determines its memory layout
            children = value.__qualname__, getattr(value, "_fields", ()), getattr(value, "_field_defaults", {})
        case numba.types.BaseTuple():
            children = getattr(value, "instance_class", None), *value.types
        case np.ndarray():
            children = value.dtype, value.shape, value.tobytes()
        case tuple() | list():
            children = (type(value), *value) if hasattr(value, "_fields") else value
        case dict():
            children = sorted(value.items(), key=lambda item: str(item[0]))
        case set() | frozenset():
            children = sorted(value, key=repr)
        case types.ModuleType():
            yield value.__name__
        case _ if hasattr(value, "__qualname__"):
            yield f"{getattr(value, '__module__', '')}.{value.__qualname__}"
        case _:
            yield repr(value)
    yield str(len(children))
    for child in children:
        yield from _serialize_value(child, visited)


def list_names(code: types.CodeType) -> set[str]:
    """Return the global and attribute names that `code` or a function nested in it uses."""
    nested = (list_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*nested)


def _resolve_names(namespace: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """Return the values of `names` in `namespace`, and in each project module reachable through them."""
    values: dict[str, Any] = {}
    pending = {namespace["__name__"]: namespace}
    searched = set()
    while pending:
        module_name, variables = pending.popitem()
        searched.add(module_name)
        for name in names & variables.keys():
            value = variables[name]
            value = value.resolve() if isinstance(value, types.LazyImportType) else value
            values[f"{module_name}.{name}"] = value
            if isinstance(value, types.ModuleType) and not (is_library(value.__name__) or value.__name__ in searched):
                pending[value.__name__] = vars(value)
    return values


def is_library(module_name: str) -> bool:
    """Return whether a module belongs to the standard library, NumPy or Numba."""
    return module_name.partition(".")[0] in _LIBRARIES
