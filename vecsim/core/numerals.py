"""Numbers that keep their source text, because an unquoted `010` or `1.10` may be a name."""

from typing import Any


class _Numeral:
    """Mixin for a number whose `str` is the text that it was parsed from."""

    text: str

    def __str__(self) -> str:
        return self.text


class _IntNumeral(_Numeral, int):
    pass


class _FloatNumeral(_Numeral, float):
    pass


def parse_numeral(text: str) -> int | float:
    """Return the number that `text` spells, such that `str(number) == text`."""
    number = int(text) if text.lstrip("+-").isdigit() else float(text)
    if str(number) == text:
        return number
    numeral = _IntNumeral(number) if isinstance(number, int) else _FloatNumeral(number)
    numeral.text = text
    return numeral


def strip_numerals(value: Any) -> Any:
    """Return a copy of plain data in which every number has a built-in type."""
    if isinstance(value, dict):
        return {key: strip_numerals(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strip_numerals(item) for item in value]
    return value.real if isinstance(value, _IntNumeral | _FloatNumeral) else value
