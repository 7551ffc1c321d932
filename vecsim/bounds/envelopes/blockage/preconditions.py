"""The keys that the bounds do not cover together with `blockage`."""

import math
from collections.abc import Iterator

from vecsim.bounds.envelopes.sites import Site, list_sites
from vecsim.scenario import Scenario


def list_blockage_links(site: Site) -> list[int]:
    """Return the indices of the links that have `blockage`, and that reach some vehicle."""
    return [
        index
        for index, link in enumerate(site.links.values())
        if link.blockage and link.blockage.share and any(group.sinrs[index] for group in site.groups)
    ]


def find_keys_excluded_by_blockage(scenario: Scenario) -> dict[str, str]:
    """Return each key that rules out a bound with `blockage`, and the assumption that it violates."""
    return {key: text for site in list_sites(scenario) for key, text in _list_uncovered_keys(scenario, site)}


def _list_uncovered_keys(scenario: Scenario, site: Site) -> Iterator[tuple[str, str]]:
    if not (indices := list_blockage_links(site)):
        return
    names, tasks = list(site.links), {name: task for name, task in scenario.tasks.items() if task.rate}
    if len(indices) > 1:
        yield from ((f"links.{names[index]}.blockage", "`blockage` on at most one link of a site") for index in indices)
        return
    for name, link in site.links.items():
        if link.queue_limit:
            yield f"links.{name}.queue_limit", "no `queue_limit` on a link at a site with `blockage`"
        if link.is_cellular:
            yield f"links.{name}.model", "no cellular link at a site with `blockage`"
    for name, task in tasks.items():
        if task.interarrival and not task.interarrival.smallest:
            yield f"tasks.{name}.interarrival", "gaps with a positive minimum at a site with `blockage`"
    name, link = names[indices[0]], site.links[names[indices[0]]]
    if any(group.sinrs[indices[0]] and sum(map(bool, group.sinrs)) == 1 for group in site.groups):
        condition = "where a vehicle's only link has `blockage`"
        if link.preemptive:
            yield f"links.{name}.preemptive", f"no preemption {condition}"
        if link.access_delay.largest == math.inf:
            yield f"links.{name}.access_delay", f"a bounded access delay {condition}"
        for type_name, task in tasks.items():
            if task.size.largest == math.inf:
                yield f"tasks.{type_name}.size", f"bounded sizes {condition}"
