"""Warnings about input that is accepted but may not mean what its author intended."""

import functools
import logging


@functools.lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    """Log `message` once per process, as a study lays out the same scenario many times."""
    logging.getLogger("vecsim").warning("Warning: %s", message)
