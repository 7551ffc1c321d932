"""The proposals from which the search for each candidate failure mode starts."""

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vecsim.control import Setup
from vecsim.core.arrays import Floats
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.channels import Channel
from vecsim.engine.redirection.labels import OWN_SITE, OWN_TASK, OWN_VEHICLE
from vecsim.engine.redirection.tape import AFTER, BEFORE, LAG_EDGES, NEAR, ZONE_COUNT
from vecsim.studies.rare_events.members import ANY_CATEGORY, HANDOVER_CATEGORY, UNCOVERED_CATEGORY
from vecsim.studies.rare_events.mixture import Component, get_nominal_bins
from vecsim.studies.rare_events.modes import BURST, name_cause

_STRENGTH_COUNT = 6
_RARE_OUTCOME = 0.1  # a task type or link under this probability also gets probes of single tasks


class _Shape(enum.Enum):
    """How a probe changes a channel. Each has a parameter for each strength."""

    LOW = (0.8, 0.6, 0.4, 0.25, 0.12, 0.04)  # the distribution function is u^a
    HIGH = (0.75, 0.55, 0.4, 0.25, 0.12, 0.04)  # the same, toward 1
    RATE = (1.1, 1.25, 1.5, 2.0, 3.0, 6.0)  # u^a again: an exponential gap's rate rises by this factor
    FIRST = (0.08,) * _STRENGTH_COUNT  # and again, to select the first of a ranking
    JUMP = (0.0005, 0.002, 0.008, 0.03, 0.1, 0.3)  # this fraction of the draws comes from deep in the lower tail
    ODDS = (1.2, 1.5, 2.0, 3.0, 6.0, 20.0)  # one outcome's odds rise by this factor
    RARE = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1)  # this fraction of the draws is one outcome
    CERTAIN = (0.95,) * _STRENGTH_COUNT  # the same


class _Change(NamedTuple):
    channel_index: int
    shape: _Shape
    sides: tuple[int, ...]
    outcome: int


class _Mode(NamedTuple):
    causes: list[_Change]
    selection: Sequence[_Change] = ()  # what exposes the tagged task to them
    category: int = ANY_CATEGORY


def list_probes(setup: Setup, channels: Sequence[Channel], type_index: int) -> list[tuple[int, list[Component]]]:
    """Return each candidate mode of the type: the category of its misses, and components of increasing strength."""
    catalogue = _Catalogue(setup, channels, type_index)
    return [
        (mode.category, [catalogue.create_component(mode, strength) for strength in range(_STRENGTH_COUNT)])
        for mode in catalogue.list_modes()
        if mode.causes
    ]


def list_climbers(setup: Setup, channels: Sequence[Channel], type_index: int) -> dict[int, Component]:
    """Return, by category, components that only select a tagged task: on each link, or in a handover."""
    catalogue = _Catalogue(setup, channels, type_index)
    modes = [catalogue.select_link(link_index) for link_index in range(len(setup.scenario.links))]
    modes.append(catalogue.select_handover())
    return {mode.category: catalogue.create_component(mode, 0) for mode in modes if mode.category != ANY_CATEGORY}


def continue_burst(
    channels: Sequence[Channel], component: Component, upload_lags: Floats, weights: Floats
) -> Component:
    """Return `component`, with any arrival burst that ends at the tagged task lasting until it nears the server.

    Later tasks can overtake it until then. So brief a change is insignificant over a long extent, and the fit alone
    would not find it.

    Args:
        channels: Those of `component`.
        component: A fit.
        upload_lags: When the tasks of its windows reached the server, in units of lag.
        weights: Those of the windows.
    """
    is_arrival = np.array([channel.kind in (labels.GAP, labels.TYPE) for channel in channels])
    is_shared, divergences = np.array([channel.relation != OWN_TASK for channel in channels]), component.divergences
    if divergences[AFTER, is_shared].sum() > 0.3 or divergences[[BEFORE, NEAR]][:, is_arrival].sum() < 1:
        return component
    bins, extents = component.bins.copy(), component.extents.copy()
    bins[AFTER, is_arrival] = bins[NEAR, is_arrival]
    extents[AFTER] = np.histogram(0.7 * upload_lags, LAG_EDGES, weights=weights / weights.sum())[0]
    return dataclasses.replace(component, bins=bins, extents=extents)


class _Catalogue:
    """The candidate modes of one task type."""

    def __init__(self, setup: Setup, channels: Sequence[Channel], type_index: int) -> None:
        self._scenario, self._channels, self._type_index = setup.scenario, channels, type_index
        self._has_feedback, scenario = not setup.is_compiled, setup.scenario
        self._nominal, self._link_count = get_nominal_bins(channels), len(scenario.links)
        self._burst = self._find_changes(_Shape.RATE, labels.GAP, sides=(BEFORE,))

    def create_component(self, mode: _Mode, strength: int) -> Component:
        """Return the probe of `mode` at one strength. An on-off source is always on for the tagged task."""
        bins = np.stack([self._nominal] * ZONE_COUNT)
        own_source = self._find_changes(_Shape.CERTAIN, labels.SOURCE_STATE, self._type_index, OWN_VEHICLE)
        for change in *mode.selection, *mode.causes, *own_source:
            bins[change.sides, change.channel_index] = _tilt_bins(
                self._channels[change.channel_index], change, strength
            )
        bins[NEAR] = bins[BEFORE]
        causes = (name_cause(self._scenario, self._channels[change.channel_index]) or BURST for change in mode.causes)
        return Component(" and ".join(dict.fromkeys(causes)), bins)

    def select_link(self, link_index: int) -> _Mode:
        """Return no cause, for a tagged task on a link. It has no category unless the type has a choice of link."""
        selection = self._find_changes(_Shape.CERTAIN, labels.ROUTE, self._type_index, OWN_TASK, outcome=link_index)
        has_choice = self._link_count > 1 and not self._scenario.duplicate_links[self._type_index].any()
        is_unused = selection and not self._nominal[selection[0].channel_index, link_index]
        return _Mode([], selection, link_index) if has_choice and not is_unused else _Mode([])

    def select_handover(self) -> _Mode:
        """Return no cause, for a tagged task just after its vehicle's handover. Without any, it selects nothing."""
        selection = self._find_changes(_Shape.LOW, labels.TAGGED_TIME) * self._scenario.vehicles.moving
        for kind in (labels.TAGGED_SITE, labels.TAGGED_VEHICLE) if selection else ():
            selection += self._find_changes(_Shape.FIRST, kind)
        return _Mode([], selection, HANDOVER_CATEGORY) if selection else _Mode([])

    def list_modes(self) -> Iterator[_Mode]:
        """Yield the modes. Those with no cause do not apply to the scenario."""
        find, low = self._find_changes, _Shape.LOW
        yield from map(_Mode, self._list_traffic_causes())
        yield _Mode(find(low, labels.LINE_OF_SIGHT))
        yield _Mode(find(low, labels.TAGGED_VEHICLE) * self._scenario.vehicles.moving)
        edge = find(_Shape.FIRST, labels.TAGGED_VEHICLE) * self._scenario.vehicles.moving
        for relations in (OWN_TASK, OWN_VEHICLE), (None,):  # no site reaches it. That has no lesser form to climb from
            if fields := [change for each in relations for change in find(low, labels.SHADOWING, None, each)]:
                yield _Mode(fields, edge, UNCOVERED_CATEGORY)
                yield _Mode(fields + find(low, labels.LINE_OF_SIGHT), (), UNCOVERED_CATEGORY)
        own_failures = []
        for link_index in range(self._link_count):
            own_failures += self._find_own_failure(link_index)
            on_link = self.select_link(link_index)
            yield from (on_link._replace(causes=causes) for causes in self._list_link_causes(link_index, on_link))
            for relation in OWN_VEHICLE, OWN_SITE:
                yield from map(_Mode, self._list_chain_causes(labels.BLOCKAGE_STATE, link_index, relation))
        if (handover := self.select_handover()).selection:
            own_work = find(low, labels.SIZE, None, OWN_TASK) + find(low, labels.CYCLES, None, OWN_TASK)
            for causes in [handover.selection[0]], own_failures, self._burst, own_work:
                yield handover._replace(causes=causes)
            just_before = [*handover.selection[1:], *find(_Shape.HIGH, labels.TAGGED_TIME)]  # it must start again
            yield from (_Mode(causes, just_before, HANDOVER_CATEGORY) for causes in (own_failures, own_work))
        if self._link_count > 1:  # a duplicate or another link hides the failure of one
            own_blockage = next(self._list_chain_causes(labels.BLOCKAGE_STATE, None, OWN_VEHICLE))
            no_duplicate = find(_Shape.HIGH, labels.DUPLICATION, None, OWN_TASK)
            yield _Mode(own_blockage)
            if own_blockage or no_duplicate:
                yield from (_Mode(each + own_failures) for each in (own_blockage, no_duplicate) if each)
                yield _Mode(own_failures)

    def _find_changes(
        self,
        shape: _Shape,
        kind: int,
        owner: int | range | None = None,
        relation: int | None = None,
        sides: tuple[int, ...] = (BEFORE, AFTER),
        outcome: int = 0,
    ) -> list[_Change]:
        """Return a change for each channel that matches. None matches all."""
        owners = range(owner, owner + 1) if isinstance(owner, int) else owner
        return [
            _Change(index, shape, sides, outcome)
            for index, channel in enumerate(self._channels)
            if channel.kind == kind and relation in (None, channel.relation) and (not owners or channel.owner in owners)
            if not (channel.is_continuous and shape in (_Shape.ODDS, _Shape.RARE, _Shape.CERTAIN))
        ]

    def _find_rare(self, kind: int, owner: int, outcome: int) -> list[_Change]:
        """Return the change that makes single tasks have a rare outcome."""
        changes = self._find_changes(_Shape.RARE, kind, owner, OWN_SITE, (BEFORE,), outcome)
        return [change for change in changes if 0 < self._nominal[change.channel_index, outcome] < _RARE_OUTCOME]

    def _find_work(self, shape: _Shape, type_index: int, relation: int) -> list[list[_Change]]:
        """Return the changes of a type's sizes, of its cycles, and of its results."""
        size_owners = range(type_index * self._link_count, (type_index + 1) * self._link_count)
        sides = (AFTER,) if relation == OWN_TASK else (BEFORE,)
        kinds = (labels.SIZE, size_owners), (labels.CYCLES, type_index), (labels.RESULT, type_index)
        return [self._find_changes(shape, kind, owner, relation, sides) for kind, owner in kinds]

    def _find_own_failure(self, link_index: int) -> list[_Change]:
        """Return the changes that make everything go wrong for the tagged task on one link."""
        changes = self._find_changes(_Shape.LOW, labels.SHADOWING, link_index)
        for kind in labels.ACCESS, labels.FADING, labels.RATE, labels.BLOCK_ERROR:
            own = [
                self._find_changes(_Shape.LOW, kind, link_index, relation)
                for relation in (OWN_TASK, OWN_VEHICLE, OWN_SITE)
            ]
            changes += own[0] + own[1] or own[2]
        return changes

    def _list_traffic_causes(self) -> Iterator[list[_Change]]:
        find, low, before, burst = self._find_changes, _Shape.LOW, (BEFORE,), self._burst
        yield burst
        yield find(_Shape.RATE, labels.GAP)  # later tasks may overtake the tagged one, or change the decisions
        if self._has_feedback:  # a controller may neglect a type that has few tasks, or serve another that has many
            lull = find(low, labels.GAP)
            yield lull
            for type_index in range(len(self._scenario.tasks)):
                if one_type := find(_Shape.ODDS, labels.TYPE, outcome=type_index):
                    yield from (one_type, one_type + lull, one_type + find(_Shape.RATE, labels.GAP))
        if one_vehicle := find(low, labels.VEHICLE, sides=before):
            yield burst + one_vehicle
        yield find(low, labels.PHASE)
        if crowd := find(low, labels.CROWDING):
            yield from (crowd, crowd + burst)
        for type_index in range(len(self._scenario.tasks)):
            if one_type := find(_Shape.ODDS, labels.TYPE, sides=before, outcome=type_index):
                yield burst + one_type
            yield from self._find_work(low, type_index, OWN_TASK)
            yield from self._find_work(_Shape.JUMP, type_index, OWN_SITE)
            yield from (work := self._find_work(low, type_index, OWN_SITE))
            if rare_type := self._find_rare(labels.TYPE, 0, type_index):
                yield from (rare_type + each for each in [[], *filter(None, work)])
            if len(self._scenario.tasks) > 1:
                yield find(low, labels.PHASE, type_index)
            if peaks := find(low, labels.CYCLE_POSITION, type_index):
                yield peaks
                yield peaks + find(low, labels.PHASE, type_index) + burst
            yield find(_Shape.HIGH, labels.TIMING, type_index)
            yield find(low, labels.TIMING, type_index)
            yield find(_Shape.RATE, labels.TIMING, type_index, sides=before)
            for relation in OWN_VEHICLE, OWN_SITE:
                yield from self._list_chain_causes(labels.SOURCE_STATE, type_index, relation)

    def _list_link_causes(self, link_index: int, on_link: _Mode) -> Iterator[list[_Change]]:
        find, low = self._find_changes, _Shape.LOW
        if routes := find(_Shape.ODDS, labels.ROUTE, None, OWN_SITE, (BEFORE,), link_index):
            yield self._burst + routes
        elif on_link.category == link_index:  # the split varies. The first link takes the low draws
            shape = {0: [low], self._link_count - 1: [_Shape.HIGH]}.get(link_index, [])
            yield self._burst + [change for each in shape for change in find(each, labels.ROUTE, sides=(BEFORE,))]
            others = [each for each in range(self._link_count) if each != link_index]
            if fades := [change for other in others for change in find(low, labels.FADING, other, OWN_SITE)]:
                yield fades + find(_Shape.RATE, labels.GAP)  # the controller then sends more over this link
        if on_link.category == link_index:
            size_owners = range(link_index, len(self._scenario.tasks) * self._link_count, self._link_count)
            yield find(low, labels.SIZE, None, OWN_TASK)
            yield from (find(shape, labels.SIZE, size_owners, OWN_SITE, (BEFORE,)) for shape in (low, _Shape.JUMP))
        for type_index in range(len(self._scenario.tasks)):
            if rare_route := self._find_rare(labels.ROUTE, type_index, link_index):
                yield rare_route + find(low, labels.SIZE, type_index * self._link_count + link_index, OWN_SITE)
        own_causes = []
        for kind in labels.ACCESS, labels.FADING, labels.RATE, labels.BLOCK_ERROR, labels.BACKOFF:
            own_task, own_vehicle, shared = (find(low, kind, link_index, each) for each in range(OWN_SITE + 1))
            own_causes += [own_task + own_vehicle] * bool(own_task or own_vehicle)
            yield own_task + own_vehicle
            yield own_vehicle and own_task
            if kind != labels.ACCESS:  # a delay of other tasks' access only reorders them
                yield shared and shared + own_vehicle
                yield find(_Shape.JUMP, kind, link_index, OWN_SITE)
            if kind in (labels.RATE, labels.BACKOFF):
                yield find(_Shape.HIGH, kind, link_index)
        if len(own_causes) > 1:
            yield self._find_own_failure(link_index)
        if fields := find(low, labels.SHADOWING, link_index):
            yield fields + find(low, labels.BLOCKER, link_index) + find(low, labels.LINE_OF_SIGHT)

    def _list_chain_causes(self, kind: int, owner: int | None, relation: int) -> Iterator[list[_Change]]:
        """Yield chains that are on at the tagged task, and chains that were on shortly before it."""
        long_on_times = self._find_changes(_Shape.LOW, kind + 1, owner, relation)
        yield self._find_changes(_Shape.LOW, kind, owner, relation) + long_on_times
        if relation == OWN_SITE:
            yield long_on_times + self._find_changes(_Shape.HIGH, kind + 2, owner, relation)


def _tilt_bins(channel: Channel, change: _Change, strength: int) -> Floats:
    edges, parameter = channel.edges, change.shape.value[strength]
    nominal = np.diff(edges)
    outcome = (np.arange(len(nominal)) == change.outcome) * (nominal > 0)
    match change.shape:
        case _Shape.LOW | _Shape.RATE | _Shape.FIRST:
            bins = 0.99 * np.diff(edges**parameter) + 0.01 * nominal
        case _Shape.HIGH:
            bins = -np.diff((1 - edges) ** parameter)
        case _Shape.JUMP:
            bins = (1 - parameter) * nominal + parameter * np.diff(edges ** _Shape.LOW.value[-1])
        case _Shape.ODDS:
            bins = nominal * parameter**outcome
        case _:
            bins = (1 - parameter) * nominal + parameter * outcome
    return bins / bins.sum()
