"""The reason why a route has no finite bound. No bound depends on anything here."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes.sites import Site
from vecsim.bounds.envelopes.traffic import SiteTraffic, Source, make_independent
from vecsim.core.distributions import Cycle, Distribution
from vecsim.models import LinkModel
from vecsim.models.links.cellular_capacity import compute_peak_rate
from vecsim.models.links.nr import NrLink
from vecsim.scenario import Allocation, Scenario
from vecsim.scenario.server import Server

_FULL_LOAD = 1 - 1e-12


class _Stage(NamedTuple):
    """The traffic of one queue that can delay the tagged type."""

    label: str
    loads: list[tuple[float, Distribution]]  # of each source whose tasks may be ahead, with their work
    works: dict[str, Distribution]  # by key, of each type that can delay the tagged one


def explain_bottleneck(
    scenario: Scenario, site: Site, allocation: Allocation, type_index: int, link_indices: tuple[int, ...]
) -> str | None:
    """Return a clause that names the overload or the key that leaves a type on these links unbounded, or None."""
    traffic = SiteTraffic(scenario, site)
    # The server's bound depends on every link that feeds its queue.
    other_indices = [index for index in range(len(site.links)) if index not in link_indices]
    stages = [
        *(stage for index in link_indices for stage in _list_link_stages(traffic, allocation, type_index, index)),
        _make_server_stage(traffic, allocation, type_index),
        *(
            stage
            for other in sorted(_list_server_types(traffic, type_index), key=lambda other: other != type_index)
            for index in (other_indices if other == type_index else range(len(site.links)))
            for stage in _list_link_stages(traffic, allocation, other, index)
        ),
    ]
    for stage in stages:
        if sum(load for load, _ in stage.loads) >= _FULL_LOAD:
            return f"{stage.label} is overloaded"
        if keys := [key for key, work in stage.works.items() if not work.mgf_limit]:
            return f"`{keys[0]}` has a heavy tail (a `cap` would end it), and uses {stage.label}"
    for stage in stages:
        if sum(load * make_independent(work).average / work.average for load, work in stage.loads) >= _FULL_LOAD:
            keys = [f"`{key}`" for key, work in stage.works.items() if isinstance(work, Cycle)]
            return f"a `cycle` counts as its largest value, and {' and '.join(keys)} would then overload {stage.label}"
    return _explain_unbounded_copies(traffic, allocation, type_index)


def list_queue_limit_keys(site: Site, link_indices: tuple[int, ...]) -> list[str]:
    """Return the `queue_limit` keys that are set on these links of `site` and on its server."""
    queues = {f"links.{name}": link for index, (name, link) in enumerate(site.links.items()) if index in link_indices}
    return [f"{key}.queue_limit" for key, queue in (queues | {"server": site.server}).items() if queue.queue_limit]


def _explain_unbounded_copies(traffic: SiteTraffic, allocation: Allocation, type_index: int) -> str | None:
    """Name a type in the server's queue whose first copy may be lost, and whose next may enter at any later time."""
    scenario, server_types = traffic.scenario, _list_server_types(traffic, type_index)
    for source in traffic.sources:
        indices, duplication = traffic.get_copies(source, allocation)
        if source.type_index not in server_types or len(indices) < 2 or not duplication:
            continue
        lossless = {index for index in indices if traffic.is_lossless(index)}
        unbounded = [index for index in indices if traffic.links[index].access_delay.largest == np.inf]
        if unbounded and len(lossless) < len(indices) and lossless <= set(unbounded):
            return (
                f"`tasks.{scenario.type_names[source.type_index]}.duplicate` has a link that may lose a copy, and "
                f"`links.{scenario.link_names[min(lossless or unbounded)]}.access_delay` is unbounded "
                "(a `cap` would bound it)"
            )
    return None


def _is_ahead(traffic: SiteTraffic, queue: LinkModel | Server, type_index: int, other_index: int) -> bool:
    """Whether tasks of `other_index` share `queue` with those of `type_index`, and are not of a lower priority."""
    if queue.has_queue_per_type:
        return other_index == type_index
    ranks = traffic.tasks[type_index].priority_rank, traffic.tasks[other_index].priority_rank
    return queue.discipline.model != "priority" or ranks[1] <= ranks[0]


def _may_delay(traffic: SiteTraffic, queue: LinkModel | Server, type_index: int, other_index: int) -> bool:
    may_block = not (queue.has_queue_per_type or queue.preemptive)
    return may_block or _is_ahead(traffic, queue, type_index, other_index)


def _list_server_types(traffic: SiteTraffic, type_index: int) -> list[int]:
    indices = dict.fromkeys(source.type_index for source in traffic.sources)
    return [index for index in indices if _may_delay(traffic, traffic.site.server, type_index, index)]


def _make_server_stage(traffic: SiteTraffic, allocation: Allocation, type_index: int) -> _Stage:
    server, names = traffic.site.server, traffic.scenario.type_names
    share = allocation.cpu_share[type_index] if server.has_queue_per_type else allocation.cpu_share.sum()
    frequency, loads = float(share) * server.total_frequency, []
    for source in traffic.sources:
        if _is_ahead(traffic, server, type_index, source.type_index):
            work = traffic.tasks[source.type_index].work
            loads.append((traffic.get_task_rate(source) * work.average / frequency if share else np.inf, work))
    works = {
        f"tasks.{names[index]}.{'cycles' if traffic.tasks[index].cycles else 'size'}": traffic.tasks[index].work
        for index in _list_server_types(traffic, type_index)
    }
    label = f"the cpu for {names[type_index]}" if server.has_queue_per_type else "the shared cpu"
    return _Stage(f"{label} (`controller.cpu`)", loads, works)


def _list_link_stages(
    traffic: SiteTraffic, allocation: Allocation, type_index: int, link_index: int
) -> Iterator[_Stage]:
    """Yield the queue that the type joins on this link, if it uses the link."""
    link, names = traffic.links[link_index], traffic.scenario.type_names
    task_rates: Mapping[Source, float] = {
        source: traffic.get_task_rate(source) * probability
        for source in traffic.sources
        if _may_delay(traffic, link, type_index, source.type_index)
        and (
            probability := sum(
                route.probability
                for route in traffic.list_routes(source, allocation)
                if link_index in route.link_indices
            )
        )
    }
    if all(source.type_index != type_index for source in task_rates):
        return
    loads, gains = [], link.list_fading_gains()
    for source, task_rate in task_rates.items():
        if _is_ahead(traffic, link, type_index, source.type_index):
            sinr = traffic.site.groups[source.group_index].sinrs[link_index] or 0.0
            if isinstance(link, NrLink):
                mean_rate = compute_peak_rate(link, names[source.type_index], np.inf, sinr)
            else:
                mean_rate = float(link.compute_block_rates(sinr * gains, names[type_index]).mean())
            size = traffic.tasks[source.type_index].size
            loads.append((task_rate * size.average / mean_rate if mean_rate else np.inf, size))
    sizes = {f"tasks.{names[each.type_index]}.size": traffic.tasks[each.type_index].size for each in task_rates}
    yield _Stage(f"`links.{traffic.scenario.link_names[link_index]}`", loads, sizes)
