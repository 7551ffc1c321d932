"""The cache directory, and atomic writes."""

import os
import secrets
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory(*parts: str) -> Path:
    """Create and return the subdirectory `parts` of VECSIM_CACHE, or of the user's cache. Deleting it is safe."""
    cache_directory = Path(os.environ.get("VECSIM_CACHE") or user_cache_path("vecsim"), *parts)
    cache_directory.mkdir(parents=True, exist_ok=True)
    return cache_directory


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content` by a rename, so that a crash leaves either the old file or the new one."""
    temporary_path = path.with_name(f"{path.name}.{secrets.token_hex(4)}.draft")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
