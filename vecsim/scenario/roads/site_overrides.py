"""Rewriting the keys that sites override, however the scenario gives its sites."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from vecsim.scenario.document import Document
from vecsim.scenario.files import list_input_files
from vecsim.scenario.schema import Scenario


def override_sites(scenario: Scenario, overrides: Sequence[dict[str, Any]]) -> Scenario:
    """Copy `scenario` with a `controller` mapping, and optionally some `server` keys, for each site.

    Args:
        scenario: A network. The top-level controller's options become the first site's.
        overrides: By site index. A `controller` replaces the site's own, and a `server` is merged into it.
    """
    changes: dict[str, Any] = {"controller": {"name": "fixed", **overrides[0]["controller"]}}
    sites, files = scenario.written().get("sites"), list_input_files(scenario)
    if sites is None:
        server = overrides[0].get("server", {})
        return scenario.replace(changes | {f"server.{key}": value for key, value in server.items()})
    if isinstance(sites, list):
        return scenario.replace(
            changes | {"sites": [_merge_override(*pair) for pair in zip(sites, overrides, strict=True)]}
        )
    path = files.get("sites") or files.get("sites.file")
    rule: dict[str, Any] = (sites if isinstance(sites, dict) else {}) | ({"file": str(path)} if path else {})
    existing, pairs = rule.get("overrides", {}), zip(scenario.layout.names, overrides, strict=True)
    rule["overrides"] = {name: _merge_override(existing.get(name, {}), override) for name, override in pairs}
    return scenario.replace(changes | {"sites": rule})


def remove_site_controllers(document: Document) -> Document:
    """Copy `document` without its sites' controller options, which belong to the controller that it names."""
    copy = document.apply_changes({})
    sites = _get_value(copy.data, "sites")
    overrides = _get_value(sites, "overrides")
    for site in sites if isinstance(sites, list) else overrides.values() if isinstance(overrides, dict) else ():
        for key in [key for key in site if key.lower() == "controller"] if isinstance(site, dict) else ():
            del site[key]
    return dataclasses.replace(document, data=copy.data)


def _get_value(mapping: object, lowercase_key: str) -> Any:
    items = mapping.items() if isinstance(mapping, dict) else ()
    return next((value for key, value in items if key.lower() == lowercase_key), None)


def _merge_override(site: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    server = {key.lower(): value for key, value in site.get("server", {}).items()} | override.get("server", {})
    return site | override | ({"server": server} if server else {})
