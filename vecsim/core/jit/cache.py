"""The disk cache of compiled kernels: one file, with a checksum, for each kernel and signature."""

import functools
import hashlib
import logging
import pickle
from pathlib import Path
from typing import Any

from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from vecsim.core.files import get_cache_directory, write_atomically
from vecsim.core.jit.key import compute_cache_key

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """Replaces a dispatcher's cache. A corrupted file or a full disk causes a compilation, never an error."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        """Return the cached machine code for `signature`, or None if it is missing or fails its checksum."""
        try:
            content = self._get_path(signature).read_bytes()
        except OSError:
            content = b""
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != hashlib.sha256(payload).digest():
            _warn_once("Compiling vecsim's kernels. Later runs start at once.")
            return None
        # Numba's own cache first calls context.refresh(), whose imports take longer than a short run.
        if b"NRT_" in payload:  # without the symbols of Numba's runtime, LLVM aborts the process
            rtsys.initialize(context)
        try:
            return CompileResult._rebuild(context, *pickle.loads(payload))
        except ImportError:  # the code refers to a user's module that cannot be imported by name
            return None

    def save_overload(self, signature: Any, compiled: CompileResult) -> None:
        """Store `compiled`, unless it embeds addresses that are valid only in this process."""
        if compiled.library.has_dynamic_globals:
            return
        payload = dumps(compiled._reduce())
        try:
            write_atomically(self._get_path(signature), hashlib.sha256(payload).digest() + payload)
        except OSError:
            _warn_once(
                "The cache cannot be written, so each run compiles again. Set VECSIM_CACHE to another directory."
            )

    def _get_path(self, signature: Any) -> Path:
        function, key = self._dispatcher.py_func, compute_cache_key(self._dispatcher, signature)
        return get_cache_directory("kernels") / f"{function.__module__}.{function.__name__}-{key}.bin"


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("vecsim").warning(message)
