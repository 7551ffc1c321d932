"""Looking up a key in the scenario's JSON Schema."""

import functools
from collections.abc import Iterator
from typing import Any

from vecsim.core.fields import Keys, Label
lazy from vecsim.scenario.json_schema import build_json_schema


def is_declared_key(keys: Keys) -> bool:
    """Return whether the schema declares the last of `keys`. It does not declare names that a user chooses."""
    return bool(list(_find_declarations(_get_schema(), tuple(str(key).lower() for key in keys))))


def is_name_key(dotted: str) -> bool:
    """Return whether the value of a dotted key is a name, such as a site's."""
    nodes = _find_declarations(_get_schema(), tuple(dotted.lower().split(".")))
    name_type = Label().json_schema()["type"]
    return any(member.get("type") == name_type for node in nodes for member in node.get("anyOf", [node]))


@functools.cache
def _get_schema() -> dict[str, Any]:
    return build_json_schema()


def _find_declarations(node: object, keys: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield from _find_declarations(_get_schema()["$defs"][node["$ref"].rpartition("/")[2]], keys)
    for member in [*node.get("anyOf", ()), *node.get("oneOf", ())]:
        yield from _find_declarations(member, keys)
    declared = node.get("properties", {}).get(keys[0])
    if keys[1:]:
        yield from _find_declarations(declared or node.get("additionalProperties") or node.get("items"), keys[1:])
    elif declared is not None:
        yield declared
