"""The traffic at one site: its sources, their routes, and what a search over allocations can reuse."""

import functools
from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes.queues import Stream
from vecsim.bounds.envelopes.sites import Site
from vecsim.core.arrays import Booleans, Floats
from vecsim.core.distributions import Constant, Cycle, Distribution
from vecsim.core.rng import draw_periodic_phases
from vecsim.models.arrivals.envelope import EntryOffset, Envelope
from vecsim.models.arrivals.periodic_envelope import compute_pinned_envelope
from vecsim.models.arrivals.poisson import Poisson
from vecsim.scenario import Allocation, Scenario
from vecsim.scenario.tasks import TaskType


class Route(NamedTuple):
    """The links that each carry a copy of a task."""

    probability: float
    link_indices: tuple[int, ...]


class Source(NamedTuple):
    """One task type of one group of vehicles."""

    type_index: int
    group_index: int


class SiteTraffic:
    """The sources at `site`. Threads may share it.

    Attributes:
        tasks: By [type].
        sources: Those that make tasks.
        slot: The seconds by which slotted arrivals lengthen a window.
        tables: The cache that `Queue` takes.
    """

    def __init__(self, scenario: Scenario, site: Site) -> None:
        self.scenario, self.site = scenario, site
        self.tasks: list[TaskType] = list(scenario.tasks.values())
        self.links = list(site.links.values())
        self.sources = [
            Source(type_index, group_index)
            for type_index, task in enumerate(self.tasks)
            for group_index, group in enumerate(site.groups)
            if task.rate and len(group.vehicle_indices)
        ]
        self.slot = scenario.slot if scenario.arrivals == "slotted" else 0.0
        self.tables: dict[object, tuple[Floats, Floats]] = {}
        self._envelopes: dict[object, Envelope] = {}

    def get_task_rate(self, source: Source) -> float:
        """Return the tasks per second of all vehicles of `source`."""
        return self.tasks[source.type_index].rate * len(self.site.groups[source.group_index].vehicle_indices)

    def list_routes(self, source: Source, allocation: Allocation) -> list[Route]:
        """Return the routes that the tasks of `source` may take, among the links in reach."""
        is_in_reach = np.array([sinr is not None for sinr in self.site.groups[source.group_index].sinrs])
        split = restrict_split(allocation.link_split[source.type_index], is_in_reach)
        copy_indices, duplication = self.get_copies(source, allocation)
        probabilities: dict[tuple[int, ...], float] = {
            (index,): (1 - duplication) * float(each) for index, each in enumerate(split)
        }
        if copy_indices:
            probabilities[copy_indices] = probabilities.get(copy_indices, 0.0) + duplication
        return [Route(probability, indices) for indices, probability in probabilities.items() if probability > 0]

    def get_copies(self, source: Source, allocation: Allocation) -> tuple[tuple[int, ...], float]:
        """Return the links in reach that `source` duplicates tasks on, and the probability that it does."""
        sinrs, is_listed = self.site.groups[source.group_index].sinrs, self.scenario.duplicate_links[source.type_index]
        indices = tuple(index for index, sinr in enumerate(sinrs) if sinr is not None and is_listed[index])
        duplication = 1.0 if allocation.duplication is None else float(allocation.duplication[source.type_index])
        return indices, duplication * bool(indices)

    def is_lossless(self, link_index: int) -> bool:
        """Whether the link delivers every copy that is neither cancelled nor late."""
        link = self.links[link_index]
        return not (link.queue_limit or link.is_cellular or link.blockage)

    def get_frequency(self, allocation: Allocation, type_index: int) -> float:
        """Return the cycles per second of the server's queue that this task type joins."""
        server = self.site.server
        share = allocation.cpu_share[type_index] if server.has_queue_per_type else allocation.cpu_share.sum()
        return float(share * server.total_frequency)

    def get_offset(self, source: Source, link_indices: tuple[int, ...]) -> EntryOffset:
        """Return the delays before a task of `source` enters any of these links."""
        task = self.tasks[source.type_index]
        access_delays = [self.links[index].access_delay for index in dict.fromkeys(link_indices)]
        # The first of several copies does not have their common distribution.
        return EntryOffset(task.jitter, tuple(access_delays if task.duplicate else dict.fromkeys(access_delays)))

    def make_stream(
        self, source: Source, offset: EntryOffset, excess: Floats, own_work: Floats | None = None
    ) -> Stream:
        """Return the stream of `source` after `offset`. The other arguments are fields of the result."""
        task, indices = self.tasks[source.type_index], self.site.groups[source.group_index].vehicle_indices
        seed = self.scenario.environment_seed
        is_pinned = task.arrival_model.has_random_phase and seed is not None
        key = source if is_pinned else source.type_index, None if isinstance(task.arrival_model, Poisson) else offset
        if key not in self._envelopes:
            if is_pinned:
                assert seed is not None
                phases = draw_periodic_phases(seed, indices * len(self.tasks) + source.type_index)
                envelope = compute_pinned_envelope(task.rate, offset, phases)
            else:
                envelope = task.arrival_model.compute_envelope(task.rate, offset)
            self._envelopes.setdefault(key, envelope)  # `tables` relies on the identity of each
        return Stream(self._envelopes[key], 1 if is_pinned else len(indices), excess, own_work)


def restrict_split(split: Floats, is_available: Booleans) -> Floats:
    """Return `split` among the available links. If it gives them nothing, the first of them takes all."""
    split = split * is_available
    return split / split.sum() if split.any() else np.eye(len(split))[is_available.argmax()]


@functools.lru_cache(maxsize=1024)
def make_independent(distribution: Distribution) -> Distribution:
    """Return a distribution of independent values that are at least those of `distribution`."""
    return Constant(distribution.largest) if isinstance(distribution, Cycle) else distribution
