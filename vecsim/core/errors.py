"""The errors that vecsim reports to its users."""

from collections.abc import Iterable
from difflib import get_close_matches


class VecsimError(Exception):
    """A run failed. The message names the cause."""

    exit_status = 1


class InputError(VecsimError, ValueError):
    """A scenario, option or file cannot be used. The message says where and how to fix it."""

    exit_status = 2


class ControllerError(VecsimError):
    """A controller made an illegal decision."""


class MemoryLimitError(VecsimError):
    """A run needs more live tasks than its memory limit allows."""


def suggest_choice(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `word`, or lists `choices` if none is close."""
    choices = list(choices)
    if matches := get_close_matches(word[:100].lower(), choices, n=1):
        return f"Did you mean {matches[0]!r}?"
    return f"Use one of: {', '.join(choices)}." if choices else "Remove it."


def format_value(value: object) -> str:
    """Return a user's value as text of at most 60 characters, for an error message."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if value is None or isinstance(value, bool):
        return {None: "an empty value", True: "true", False: "false"}[value]
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
