"""The measured delays of one flow, or of all of a type's flows."""

import dataclasses
import math
from functools import cached_property

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.engine.measurements import STAGES, Measurements
from vecsim.engine.miss_sample import get_level
from vecsim.engine.statistics import BIN_EDGES
from vecsim.results.estimation import Estimator
from vecsim.results.intervals import ProportionEstimate
from vecsim.scenario import Scenario

_TAIL_POINTS = 120


class Delays:
    """The delays of the measured tasks that were not dropped, in seconds. They are NaN if no task completed.

    Args:
        scenario: The simulated scenario.
        measured: The merged replications.
        type_index: The task type.
        link_index: The link, or None for all links.
    """

    def __init__(
        self, scenario: Scenario, measured: Measurements, type_index: int, link_index: int | None = None
    ) -> None:
        self.task = scenario.tasks[scenario.type_names[type_index]]
        self._measured, self._type_index, self._link_index = measured, type_index, link_index
        self._flow_index = type_index, slice(None) if link_index is None else slice(link_index, link_index + 1)
        self._histogram = self._sum_flows(measured.histogram)
        self.count = int(self._histogram.sum())
        self.late, self.dropped = int(self._sum_flows(measured.late)), int(self._sum_flows(measured.measured_dropped))
        self.unfinished = int(self._sum_flows(measured.unfinished))
        self.completed = self.count - self.unfinished
        self.shortest, self.longest = (
            measured.shortest[self._flow_index].min(),
            measured.longest[self._flow_index].max(),
        )

    @cached_property
    def stage_means(self) -> dict[str, float]:
        """The mean seconds in each stage."""
        means = self._sum_flows(self._measured.stage_seconds) / (self.count if self.completed else math.nan)
        return dict(zip(STAGES, means.tolist(), strict=False))

    @property
    def mean(self) -> float:
        """The mean delay, with the return delay."""
        return sum(self.stage_means.values()) + self.task.return_delay

    def quantile(self, tail: float) -> float:
        """Return the (1 - `tail`) delay quantile, within a histogram bin of under 0.4%."""
        if not self.completed:
            return math.nan
        rank = tail * self.count
        index = int(np.searchsorted(-self._exceedance_counts, -rank))
        low, high = np.clip(BIN_EDGES[index : index + 2], self.shortest, self.longest)
        return float(high - (high - low) * (rank - self._exceedance_counts[index]) / self._histogram[index])

    @property
    def at_epsilon(self) -> float | None:
        """The (1 - epsilon) delay quantile, or None if there are fewer than 1 / epsilon tasks."""
        return self.quantile(self.task.epsilon) if self.count * self.task.epsilon >= 1 else None

    @property
    def miss_rate(self) -> float:
        """The fraction of measured tasks that were late or dropped."""
        return (self.late + self.dropped) / (self.count + self.dropped or math.nan)

    def estimate_tail(self, estimator: Estimator) -> tuple[Floats, ProportionEstimate]:
        """Return delays over the measured range, in seconds, and the proportion of tasks above each."""
        occupied_bins = np.flatnonzero(self._histogram)
        ranks = np.geomspace(self.count, 1, _TAIL_POINTS // 2), self.count * np.linspace(1, 0.1, _TAIL_POINTS // 2)
        bins = np.unique(
            np.searchsorted(-self._exceedance_counts, -np.concatenate(ranks)).clip(occupied_bins[0], occupied_bins[-1])
        )
        delays = np.append(self.shortest, np.minimum(BIN_EDGES[bins + 1], self.longest))
        return delays, self._estimate_proportion(
            estimator, delays, np.append(self.count, self._exceedance_counts[bins])
        )

    def estimate_exceedances(self, estimator: Estimator, delays: Floats, *, includes_bin: bool) -> ProportionEstimate:
        """Return the proportion of tasks above the bin of each of `delays`, in seconds; or with that bin."""
        bins = np.searchsorted(BIN_EDGES, delays, side="right") - 1
        events = self._exceedance_counts[bins] + includes_bin * self._histogram[bins]
        return self._estimate_proportion(estimator, delays, events)

    def _estimate_proportion(self, estimator: Estimator, delays: Floats, events: Floats) -> ProportionEstimate:
        link_index = self._link_index
        index = self._type_index, -1 if link_index is None else link_index, get_level(delays)
        coarse = estimator.estimate_flow(self._measured.level_exceedances.select(*index), index[0], link_index)
        # Each delay takes the variance per event of the coarse level that holds it.
        variance = np.maximum(
            coarse.variance * events / np.maximum(coarse.events, 1), events * (1 - events / max(self.count, 1))
        )
        counts = {"events": events, "worst_case_events": events, "variance": variance, "worst_case_variance": variance}
        return dataclasses.replace(coarse, **counts)

    @cached_property
    def _exceedance_counts(self) -> Floats:
        return self.count - np.cumsum(self._histogram)

    def _sum_flows(self, by_flow: Floats) -> Floats:
        return by_flow[self._flow_index].sum(axis=0)
