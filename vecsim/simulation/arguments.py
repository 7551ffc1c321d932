"""Validating the arguments that a user's process passes."""

from vecsim.core.errors import InputError, suggest_choice
from vecsim.core.fields import Number


def get_name_index(name: str, names: tuple[str, ...], noun: str) -> int:
    """Return the index of `name` in `names`. Raises InputError, which calls it a `noun`, if it is absent."""
    if name not in names:
        raise InputError(f"there is no {noun} {name!r}. {suggest_choice(str(name), names)}")
    return names.index(name)


def parse_argument(name: str, value: object, number: Number) -> float:
    """Return `value` as a `number`. Raises InputError, which names the argument `name`, if it is not one."""
    try:
        return number.parse(value)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
