"""The keys of `nr` links that the proofs of the delay bounds do not cover."""

from collections.abc import Iterator

from vecsim.bounds.envelopes.nr.timeline import compute_timeline
from vecsim.models.links.nr import NrLink
from vecsim.scenario import Scenario


def find_uncovered_keys(scenario: Scenario) -> dict[str, str]:
    """Return for each key that rules out the bounds of an `nr` link the assumption that it violates.

    Mobility and random path loss are checked as for any other link.
    """
    uncovered: dict[str, str] = {}
    for name, link in scenario.links.items():
        if not isinstance(link, NrLink):
            continue
        links = {"": link}
        if scenario.sites is not None:
            configs = zip(scenario.layout.names, scenario.layout.site_configs, strict=True)
            site_links = {f"sites.{site}.": each.links[name] for site, each in configs if name not in each.absent}
            links |= {prefix: each for prefix, each in site_links.items() if isinstance(each, NrLink)}
            if link.interference_sites and len({each.frequency for each in site_links.values()}) < len(site_links):
                uncovered[f"links.{name}.interference_sites"] = "sites that do not interfere (`interference_sites: 0`)"
        for prefix, each in links.items():
            for key, assumption in _list_violations(each, scenario):
                if f"links.{name}.{key}" not in uncovered:
                    uncovered[f"{prefix}links.{name}.{key}"] = assumption
        if scenario.radio_controller:
            uncovered["radio_controller"] = "the link's own scheduler and power control"
    return uncovered


def _list_violations(link: NrLink, scenario: Scenario) -> Iterator[tuple[str, str]]:
    bearers = [link.get_bearer(name) for name in scenario.type_names]
    if link.fading != "none":
        yield "fading", "an `nr` link with `fading: none`"
    if link.blockage:
        yield "blockage", "an `nr` link without blockage"
    if any(bearer.mcs is None for bearer in bearers):
        yield "mcs", "a fixed `mcs` for each task type"
    if any((bearer.max_resource_blocks or link.resource_block_count) < link.resource_block_count for bearer in bearers):
        yield "max_resource_blocks", "vehicles that may use the whole band"
    if link.pattern.count("U") > 1:
        yield "duplex", "`fdd` or a pattern with one U"
    elif link.harq_processes < (round_trip := compute_timeline(link, is_configured=True).round_trip):
        yield "harq_processes", f"at least {round_trip} HARQ processes, one for each uplink slot of a round trip"
