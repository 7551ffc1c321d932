"""The work that blockage adds to a queue, as streams that each vehicle's Markov chain modulates."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes.queues import Stream
from vecsim.bounds.envelopes.traffic import SiteTraffic, Source
from vecsim.core.arrays import Floats
from vecsim.models.arrivals.envelope import FLUID_ENVELOPE, LOG_WEIGHTS, Envelope
from vecsim.models.channel.blockage import Blockage

_CELL_COUNT, _ROUNDING_MARGIN = 400, 1e-14
_RATE_RATIO, _SECONDS_RATIO = 4.0, 1.05  # of the grids on which envelopes are cached


class Diversion(NamedTuple):
    """A bound on the tasks of one vehicle that blockage adds to a window on one link.

    Attributes:
        source: Of the tasks.
        link_index: The link that they enter.
        rate: Their mean count per blocked second. It is 0 if they wait for the link with blockage itself.
        task_count: Their mean count for each start of a blockage. If they wait, for any number of blockages that end.
        margin: The seconds before the window from which blockage counts.
    """

    source: Source
    link_index: int
    rate: float
    task_count: float
    margin: float


class BlockageStreams:
    """Makes the streams of a site whose link `link_index` has `blockage`. Threads may share it."""

    def __init__(self, traffic: SiteTraffic, link_index: int) -> None:
        blockage = traffic.links[link_index].blockage
        assert blockage
        self._traffic, self.link_index, self.blockage = traffic, link_index, blockage
        self._envelopes: dict[tuple[float, ...], Envelope] = {}  # `SiteTraffic.tables` relies on their identity
        self._waiting_envelope = compute_waiting_envelope(blockage)

    def make_waiting_stream(
        self, diversions: list[Diversion], excesses: list[Floats], log_waste: Floats | float = 0
    ) -> Stream:
        """Return the stream of one group of vehicles whose tasks wait for the link.

        Args:
            diversions: From `group_diversions`.
            excesses: For each of them by [theta], E exp(theta work) - 1 for one task.
            log_waste: By [theta], theta times the work that the first blockage may waste.
        """
        with np.errstate(over="ignore"):
            excess = np.expm1(np.array([each.task_count for each in diversions]) @ excesses + log_waste)
        return Stream(self._waiting_envelope, self.count_vehicles(diversions), excess, varies_slowly=True)

    def make_rerouted_stream(
        self, diversions: list[Diversion], excesses: list[Floats], access_range: float = math.inf
    ) -> Stream:
        """Return the stream of one group of vehicles whose tasks take other links.

        Args:
            diversions: From `group_diversions`.
            excesses: For each of them by [theta], E exp(theta work) - 1 for one task.
            access_range: If they take one link, the seconds from its shortest access delay to its longest.
        """
        rates, counts = np.transpose([(each.rate, each.task_count) for each in diversions])
        if counts.max() == math.inf:
            return Stream(self._waiting_envelope, self.count_vehicles(diversions), np.full_like(excesses[0], math.inf))
        # One envelope has one ratio of count to rate. Rates rise to meet it, and the ratio with the least work is used.
        ratios = np.array([_round_up(ratio, _SECONDS_RATIO) for ratio in (counts / rates)[counts > 0]] or [0.0])
        choices = np.maximum(rates, counts / np.maximum(ratios[:, None], 1e-300))
        works = choices @ [excess[0] for excess in excesses] * (self.blockage.duration + ratios)
        rates = choices[index := works.argmin()]
        is_cox = all(self._traffic.tasks[each.source.type_index].arrival_model.peak_factor for each in diversions)
        key = _round_up(float(rates.sum()), _RATE_RATIO), float(ratios[index]), access_range if is_cox else math.inf
        if key not in self._envelopes:
            self._envelopes.setdefault(key, compute_diverted_envelope(self.blockage, *key))
        excess = rates / key[0] @ excesses
        return Stream(self._envelopes[key], self.count_vehicles(diversions), excess, varies_slowly=True)

    def count_vehicles(self, diversions: list[Diversion]) -> int:
        """Return the size of the group that `diversions` belong to."""
        return len(self._traffic.site.groups[diversions[0].source.group_index].vehicle_indices)


def group_diversions(diversions: Iterable[Diversion]) -> list[list[Diversion]]:
    """Divide `diversions` by their group of vehicles, since all tasks of a vehicle share its blockage."""
    groups = defaultdict(list)
    for diversion in diversions:
        groups[diversion.source.group_index].append(diversion)
    return list(groups.values())


def make_fluid_stream(rate: float, thetas: Floats) -> Stream:
    """Return a stream with exactly `rate` units of work per second."""
    return Stream(FLUID_ENVELOPE, rate * thetas[-1], np.expm1(thetas / thetas[-1]))


def compute_diverted_envelope(
    blockage: Blockage, rate: float, start_seconds: float, delay_range: float = math.inf
) -> Envelope:
    """Return the envelope of one vehicle's Poisson arrivals that blockage modulates.

    Args:
        blockage: Of the vehicle.
        rate: The tasks per second while it is blocked.
        start_seconds: Each start of a blockage adds a batch with the mean count of this time.
        delay_range: The seconds from the shortest delay before a task enters to the longest.
    """
    blocking_rate, clearing_rate = blockage.transition_rates
    edges, growth = _make_edges(blockage), rate * np.expm1(LOG_WEIGHTS)
    with np.errstate(over="ignore", invalid="ignore"):
        # E exp(s N) is a sum of two exponentials, whose rates are the eigenvalues of the tilted generator.
        mean = growth + clearing_rate * np.expm1(growth * start_seconds)
        trace = growth - blocking_rate - clearing_rate
        distance = np.sqrt(trace**2 + 4 * blocking_rate * mean)
        slope = np.where(trace > 0, (trace + distance) / 2, 2 * blocking_rate * mean / (distance + abs(trace)))
        initial_slope = blockage.share * mean
        excess = (initial_slope - slope + _ROUNDING_MARGIN * (initial_slope + slope)) / distance
        table = np.outer(edges[1:], slope) + np.log1p(-excess * np.expm1(-np.outer(edges[1:], distance)))
        envelope = _make_envelope(slope, np.log1p(np.maximum(excess, 0)), edges, table)
        if delay_range == math.inf:
            return envelope
        # Backwards in time, the eigenvector is 1 in the clear state, and 1 + slope / blocking_rate in the blocked one.
        intercept = np.log1p(blockage.share * slope / blocking_rate) + slope * delay_range
    return envelope._replace(martingale_intercepts=np.tile(intercept, (3, 1)))


def compute_waiting_envelope(blockage: Blockage) -> Envelope:
    """Return the envelope of a count that is 1 if the vehicle is blocked at any time in the window, and else 0."""
    edges = _make_edges(blockage)
    probabilities = blockage.share - (1 - blockage.share) * np.expm1(-blockage.transition_rates[0] * edges[1:])
    return _make_envelope(0 * LOG_WEIGHTS, LOG_WEIGHTS, edges, np.log1p(np.outer(probabilities, np.expm1(LOG_WEIGHTS))))


def _make_edges(blockage: Blockage) -> Floats:
    return np.append(0, np.geomspace(1e-5, 1e3, _CELL_COUNT) * blockage.duration)


def _make_envelope(slope: Floats, intercept: Floats, edges: Floats, table: Floats) -> Envelope:
    integral = np.full((len(edges), len(LOG_WEIGHTS)), math.inf)
    return Envelope(slope, intercept, intercept, False, edges, integral, table, table)


def _round_up(value: float, ratio: float) -> float:
    return ratio ** math.ceil(math.log(value, ratio) + 1e-9)
