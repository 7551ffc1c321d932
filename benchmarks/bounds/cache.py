"""A cache on disk for simulated results. Its keys omit the engine's version, so delete it when the engine changes."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np


def load_or_compute(cache_directory, prefix, keys, compute_arrays):
    """Return the arrays by name that `compute_arrays()` returns, from `cache_directory` if they are there.

    Args:
        cache_directory: None disables the cache.
        prefix: The start of the file name.
        keys: JSON values that determine the result.
        compute_arrays: Called on a cache miss.
    """
    if cache_directory is None:
        return compute_arrays()
    digest = hashlib.sha256(json.dumps(keys, sort_keys=True, default=str).encode()).hexdigest()[:24]
    path = Path(cache_directory) / f"{prefix}-{digest}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}.npz")
        np.savez_compressed(temporary_path, **compute_arrays())
        temporary_path.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)
