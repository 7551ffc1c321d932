"""File references of the form `PATH#sha256=DIGEST`, which a saved scenario uses for inputs that it does not copy."""

import re
from pathlib import Path

from vecsim.core.errors import InputError
from vecsim.core.fields import Keys
from vecsim.scenario.document import Document
from vecsim.scenario.readers import sumo
from vecsim.scenario.readers.file_version import get_file_version, hash_file

_CHECKSUM_SUFFIX = re.compile(r"#sha256=([0-9a-f]+)\Z")


def resolve_reference(document: Document, keys: Keys, reference: str) -> Path:
    """Return the path of the file that `reference`, the value at `keys`, names.

    Raises:
        InputError: `reference` has a checksum, and the file does not match it.
    """
    path, expected = split_reference(document, keys, reference)
    if expected and compute_checksum(path) != expected:
        subject = f"{path}, a file that it reads, or SUMO's version" if sumo.is_configuration(path) else path
        problem = f"{subject} has changed since this scenario was saved, so its checksum does not match"
        fix = "Restore it, or remove `#sha256=...` from this key to accept different results"
        raise InputError(document.format_error(keys, f"{problem}. {fix}."))
    return path


def split_reference(document: Document, keys: Keys, reference: str) -> tuple[Path, str | None]:
    """Return the path and the checksum, if any, without reading the file."""
    match = _CHECKSUM_SUFFIX.search(reference)
    return document.resolve_path(keys, _CHECKSUM_SUFFIX.sub("", reference)), match[1] if match else None


def format_reference(path: Path, checksum: str | None) -> str:
    """Return the text that `split_reference` parses back to `path` and `checksum`."""
    return f"{path}#sha256={checksum}" if checksum else str(path)


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file or, for a .sumocfg, of everything that determines its trace."""
    try:
        return sumo.hash_inputs(path) if sumo.is_configuration(path) else hash_file(get_file_version(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Restore the file, or correct its path.") from None
