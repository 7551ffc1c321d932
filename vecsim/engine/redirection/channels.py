"""The channels of a scenario: which draws a proposal can change, and the bins of each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Floats, Integers
from vecsim.core.distributions import Constant, Cycle, Distribution, Empirical
from vecsim.engine import state
from vecsim.engine.core import Engine
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import OWN_SITE, OWN_TASK, OWN_VEHICLE
from vecsim.engine.redirection.tape import BIN_COUNT, NO_CHANNEL
from vecsim.scenario import Scenario

# Bins of 1/16 in the middle. Toward either end they halve down to 2^-16, and then quarter.
_LOWER_EDGES = np.array([0, *2.0 ** -np.array([*range(40, 16, -2), *range(16, 4, -1)]), *np.arange(1, 8) / 16])
CONTINUOUS_EDGES = np.concatenate([_LOWER_EDGES, [0.5], 1 - _LOWER_EDGES[::-1]])


class Channel(NamedTuple):
    """The draws of one kind and owner, for one relation to the tagged task. `labels` defines those."""

    kind: int
    owner: int
    relation: int
    edges: Floats  # [bin + 1], from 0 to 1

    @property
    def is_continuous(self) -> bool:
        """Whether the bins are those of CONTINUOUS_EDGES. Otherwise each is one outcome."""
        return np.array_equal(self.edges, CONTINUOUS_EDGES)


def list_channels(engine: Engine, tagged_type: int, link_split: Floats | None) -> list[Channel]:
    """Return the channels of an engine's scenario. `link_split` is by [type, link], or None if it varies."""
    channels = [*_list_task_channels(engine, tagged_type, link_split), *_list_source_channels(engine)]
    channels += _list_link_channels(engine)
    kinds = [labels.TAGGED_ORDER]
    if topology := engine.topology:
        kinds += [labels.TAGGED_SITE, labels.TAGGED_TIME] * (len(engine.sites) > 1) + [labels.TAGGED_VEHICLE]
        kinds += [labels.CROWDING] * redraws_crowding(engine.scenario)
        for relation in _list_field_relations(engine) if topology.waves.size else ():
            channels.append(Channel(labels.LINE_OF_SIGHT, 0, relation, CONTINUOUS_EDGES))
    return channels + [Channel(kind, 0, OWN_SITE, CONTINUOUS_EDGES) for kind in kinds]


def redraws_crowding(scenario: Scenario) -> bool:
    """Whether each window draws the number of vehicles in the tagged task's cell."""
    is_on_roads = bool(scenario.vehicles.highway or scenario.vehicles.grid) and scenario.environment_seed is None
    return is_on_roads and bool(np.count_nonzero(scenario.layout.mean_vehicles) > 1)


def build_channel_table(channels: list[Channel], owner_count: int) -> Integers:
    """Return `TapeArrays.channels`. A relation without a channel of its own shares that of the next wider one."""
    table = np.full((labels.KIND_COUNT, owner_count, OWN_SITE + 1), NO_CHANNEL)
    for index, channel in sorted(enumerate(channels), key=lambda entry: -entry[1].relation):
        table[channel.kind, channel.owner, : channel.relation + 1] = index
    return table


def _list_task_channels(engine: Engine, tagged_type: int, link_split: Floats | None) -> Iterator[Channel]:
    scenario = engine.scenario
    link_count = len(scenario.links)
    for type_index, task in enumerate(scenario.tasks.values()):
        is_duplicated = scenario.duplicate_links[type_index].any()
        for relation in (OWN_TASK, OWN_SITE) if type_index == tagged_type else (OWN_SITE,):
            for kind, distribution in (labels.CYCLES, task.cycles), (labels.RESULT, task.result_size):
                if distribution and _is_random(distribution):
                    yield Channel(kind, type_index, relation, _get_edges(distribution))
            if _is_random(task.size):
                for link_index in range(link_count if relation == OWN_SITE and not is_duplicated else 1):
                    yield Channel(labels.SIZE, type_index * link_count + link_index, relation, _get_edges(task.size))
            if link_count > 1:
                edges = CONTINUOUS_EDGES if link_split is None else _divide_interval(link_split[type_index])
                yield Channel(labels.ROUTE, type_index, relation, edges)
            if is_duplicated:
                yield Channel(labels.DUPLICATION, type_index, relation, CONTINUOUS_EDGES)


def _list_source_channels(engine: Engine) -> Iterator[Channel]:
    peak_rates = engine.scenario.per_type("peak_rate")
    if peak_rates.any():
        yield Channel(labels.GAP, 0, OWN_SITE, CONTINUOUS_EDGES)
        if np.count_nonzero(peak_rates) > 1:
            yield Channel(labels.TYPE, 0, OWN_SITE, _divide_interval(peak_rates))
        if engine.topology:
            yield Channel(labels.VEHICLE, 0, OWN_SITE, CONTINUOUS_EDGES)
    for type_index, (record, task) in enumerate(zip(engine.model.types, engine.scenario.tasks.values(), strict=True)):
        source, timing = record["source"], task.jitter or task.interarrival
        if source in (state.PERIODIC, state.JITTERED, state.RENEWAL):
            yield Channel(labels.PHASE, type_index, OWN_SITE, CONTINUOUS_EDGES)
        for relation in (OWN_VEHICLE if source in (state.PERIODIC, state.JITTERED) else OWN_TASK, OWN_SITE):
            if task.cycle_length > 1:
                edges = _divide_interval(np.ones(task.cycle_length))
                yield Channel(labels.CYCLE_POSITION, type_index, relation, edges)
        for relation in OWN_VEHICLE, OWN_SITE:
            if source == state.KERNEL_TIMER or (timing and _is_random(timing)):
                yield Channel(labels.TIMING, type_index, relation, _get_edges(timing) if timing else CONTINUOUS_EDGES)
            if source == state.ON_OFF:
                yield from _list_chain_channels(labels.SOURCE_STATE, type_index, relation, record["on_probability"])


def _list_link_channels(engine: Engine) -> Iterator[Channel]:
    sites = engine.scenario.layout.site_configs
    for link_index, name in enumerate(engine.scenario.links):
        links, queues = [site.links[name] for site in sites], engine.replicas.link_queues[0, :, link_index]
        link, kinds = links[0], []
        if delays := [each.access_delay for each in links if _is_random(each.access_delay)]:
            for relation in OWN_TASK, OWN_SITE:
                yield Channel(labels.ACCESS, link_index, relation, _get_edges(delays[0]))
        if link.is_cellular:
            kinds += [(labels.FADING, OWN_TASK), (labels.FADING, OWN_VEHICLE)]
            kinds += [(labels.BLOCK_ERROR, OWN_VEHICLE), (labels.BLOCK_ERROR, OWN_SITE)]
        has_kinds = {
            labels.FADING: queues["nakagami_m"].any(),
            labels.RATE: queues["rate_kernel"].any(),
            labels.BACKOFF: link.has_contention,
        }
        relations = (OWN_VEHICLE, OWN_SITE) if link.fades_per_vehicle or link.has_contention else (OWN_SITE,)
        kinds += [(kind, relation) for kind, is_used in has_kinds.items() if is_used for relation in relations]
        if engine.topology and (queues["path_loss_model"] * queues["has_shadowing"]).any():
            kinds += [
                (kind, each) for kind in (labels.SHADOWING, labels.BLOCKER) for each in _list_field_relations(engine)
            ]
        yield from (Channel(kind, link_index, relation, CONTINUOUS_EDGES) for kind, relation in kinds)
        if engine.topology and queues["blocking_rate"].any():
            for relation in OWN_VEHICLE, OWN_SITE:
                probability = queues["blockage_probability"]
                yield from _list_chain_channels(labels.BLOCKAGE_STATE, link_index, relation, probability)


def _list_field_relations(engine: Engine) -> tuple[int, ...]:
    """The relations stand for the tagged task's site, the nearest other, and the rest."""
    return (OWN_TASK, OWN_VEHICLE, OWN_SITE)[: len(engine.sites)]


def _list_chain_channels(kind: int, owner: int, relation: int, on_probabilities: Floats) -> Iterator[Channel]:
    """The draw of the state has an edge at each of `on_probabilities`, which may differ between sites."""
    yield Channel(kind, owner, relation, _divide_interval(np.diff(np.unique(np.append(on_probabilities, [0, 1])))))
    for offset in 1, 2:
        yield Channel(kind + offset, owner, relation, CONTINUOUS_EDGES)


def _is_random(distribution: Distribution) -> bool:
    return not isinstance(distribution, Constant)


def _get_edges(distribution: Distribution) -> Floats:
    if isinstance(distribution, Empirical) and not isinstance(distribution, Cycle):
        return _divide_interval(distribution.atoms[1][::-1])
    return CONTINUOUS_EDGES


def _divide_interval(weights: Floats) -> Floats:
    """Return edges with one bin for each of `weights`, followed by empty bins; or CONTINUOUS_EDGES for too many."""
    if len(weights) > BIN_COUNT:
        return CONTINUOUS_EDGES
    cumulative = np.cumsum(weights)
    return np.concatenate([[0], cumulative / cumulative[-1], np.ones(BIN_COUNT - len(weights))])
