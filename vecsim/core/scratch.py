"""One temporary directory for a process and its workers. It is deleted when that process exits."""

import atexit
import tempfile
import threading
from pathlib import Path

_lock = threading.Lock()
_own_directory: tempfile.TemporaryDirectory[str] | None = None
_inherited_path: Path | None = None


def get_scratch_directory() -> Path:
    """Return the directory, which is under TMPDIR, and create it if necessary."""
    global _own_directory
    if _inherited_path:
        return _inherited_path
    with _lock:
        if _own_directory is None or not Path(_own_directory.name).is_dir():  # the system may purge TMPDIR
            _own_directory = tempfile.TemporaryDirectory(prefix="vecsim-", ignore_cleanup_errors=True)
            atexit.register(_own_directory.cleanup)
        return Path(_own_directory.name)


def inherit_scratch_directory(path: Path) -> None:
    """In a worker process, use the parent's directory `path`, so that a killed worker leaves no file behind."""
    global _inherited_path
    _inherited_path = path


def is_scratch_inherited() -> bool:
    """Whether the directory belongs to the parent process."""
    return _inherited_path is not None
