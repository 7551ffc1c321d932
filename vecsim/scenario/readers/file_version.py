"""Cache keys and digests of input files."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple


class FileVersion(NamedTuple):
    """A cache key that changes when the file does. The numbers are 0 for a missing file."""

    path: Path
    modified_ns: int = 0
    changed_ns: int = 0  # the inode's change time, which a copy that preserves timestamps still updates
    byte_count: int = 0


def get_file_version(path: Path) -> FileVersion:
    """Return the current version of the file at `path`, which need not exist."""
    if not path.exists():
        return FileVersion(path)
    status = path.stat()
    return FileVersion(path, status.st_mtime_ns, status.st_ctime_ns, status.st_size)


@functools.lru_cache(maxsize=1024)
def hash_file(version: FileVersion) -> str:
    """Return the file's SHA-256 in hexadecimal. Raises OSError if it cannot be read."""
    with version.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
