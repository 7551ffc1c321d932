"""Sampling windows for one task type: where its plain runs take their snapshots, and its random streams."""

import math
import time

import numpy as np
from numpy.typing import NDArray

from vecsim.control import Setup
from vecsim.core.arrays import Floats
from vecsim.engine.redirection.tape import ON_GRID
from vecsim.scenario.dependence import analyse_dependence, is_stationary
from vecsim.simulation.tagged_windows import Start, TaggedWindows, Window
from vecsim.studies.sample_size import WORK_PER_REPLICATION, estimate_work_rate

MAXIMUM_WINDOW_WORK = 1e5  # in tasks, as all work is
_WORK_PER_WINDOW, _WORK_PER_SNAPSHOT = 400, 1500
_PLAIN_FRACTION = 0.3  # of the windows' work, for the plain runs of a stationary scenario
_MAXIMUM_WARMUP_WORK, _PERIOD_WORK = 2e6, 1000
_SETTLING_ITERATIONS, _SAMPLE_FACTOR = 8, 10
_MAXIMUM_STARTS = 400
_STREAM = 0x7A11  # apart from the controllers' generators


class Sampler:
    """The windows of the type `type_index`. Samplers with different values of `stream` are independent.

    Attributes:
        longest_s: The longest lead time or horizon that a window may have.
    """

    def __init__(self, setup: Setup, type_index: int, stream: tuple[int, ...]) -> None:
        self.setup, self.scenario, self.type_index = setup, setup.scenario, type_index
        self.windows = TaggedWindows(setup, type_index)
        self.generator = np.random.default_rng([setup.scenario.seed, _STREAM, type_index, *stream])
        self._work_rate = estimate_work_rate(setup)
        self.longest_s = MAXIMUM_WINDOW_WORK / self._work_rate

    def find_settling_time(self, probability: float) -> float:
        """Return the seconds in which the type's queues forget every disturbance that can add to `probability`."""
        scenario, settling_s = self.scenario, 0.0
        # The largest task in a sample grows with its length. One that causes t seconds of misses matters if a sample
        # of t / `probability` seconds holds it.
        sample_s = 1 / probability / scenario.task_rates[self.type_index]
        for _ in range(_SETTLING_ITERATIONS):
            previous_s, settling_s = settling_s, self._compute_settling_time(sample_s)
            sample_s = max(sample_s, _SAMPLE_FACTOR * settling_s / probability)
            if settling_s < 1.1 * previous_s or settling_s > 10 * self.longest_s:
                break
        # New phases and the old backlog are independent only if no busy period is as long as the lead time.
        periods = [
            1 / task.rate for task in scenario.tasks.values() if task.source in ("periodic", "renewal") and task.rate
        ]
        return max(settling_s, min(max(periods, default=0.0), _PERIOD_WORK / self._work_rate))

    @property
    def samples_environments(self) -> bool:
        """Whether each plain run has routes or random fields of its own, which its windows keep."""
        scenario = self.scenario
        is_on_roads = bool(scenario.vehicles.highway or scenario.vehicles.grid)
        return (is_on_roads and scenario.environment_seed is None) or self.keeps_fields

    @property
    def depends_on_time(self) -> bool:
        """Whether a start suits only the lead time for which it was taken."""
        return self.scenario.vehicles.moving or not is_stationary(self.scenario)

    @property
    def keeps_fields(self) -> bool:
        """Whether each plain run draws a line of sight or shadowing that its windows cannot draw again."""
        has_fields = any(link.has_random_fields for link in self.scenario.links.values())
        return has_fields and self.scenario.environment_seed is None and not self.windows.redirector.redraws_fields

    def get_window_work(self, window: Window) -> float:
        """Return the work of one window."""
        return self._work_rate * (window.lead + window.horizon / 2) + _WORK_PER_WINDOW

    def get_task_rate(self) -> float:
        """Return the type's tasks per second. It is counted in the plain runs, where no key states it."""
        scenario = self.scenario
        is_counted = bool(scenario.events or scenario.vehicles.trace)
        is_counted = is_counted or list(scenario.tasks.values())[self.type_index].arrival_model.has_kernel
        if is_counted and self.windows.task_count:
            return self.windows.task_count / self.windows.measured_s
        return float(scenario.task_rates[self.type_index])

    @staticmethod
    def has_expired(stop_time: float) -> bool:
        """Whether `time.monotonic` has passed `stop_time`."""
        return time.monotonic() > stop_time

    def draw_keys(self, count: int) -> NDArray[np.uint64]:
        """Return the keys of `count` new windows."""
        return self.generator.integers(2**64, size=count, dtype=np.uint64)

    def collect_starts(self, window: Window, window_count: int) -> list[Start]:
        """Return states from new plain runs, whose work is in proportion to that of `window_count` windows."""
        scenario, work = self.scenario, window_count * self.get_window_work(window)
        first_time, span = scenario.warmup, scenario.duration - scenario.warmup
        start_count = int(min(max(_PLAIN_FRACTION * work / _WORK_PER_SNAPSHOT / 2, 16), _MAXIMUM_STARTS, window_count))
        if stationary := is_stationary(scenario):
            first_time = max(first_time, min(2 * window.lead, _MAXIMUM_WARMUP_WORK / self._work_rate))
        run_count = 1
        if self.samples_environments:
            run_work = WORK_PER_REPLICATION + self._work_rate * (2 * first_time if stationary else scenario.duration)
            run_count = int(min(max(work / run_work, 2), start_count))
        if stationary:  # a controller may have slow state, so its runs are longer
            fraction = _PLAIN_FRACTION if self.setup.is_compiled and run_count == 1 else 1.0
            span = min(span, fraction * work / run_count / self._work_rate)
        starts, count = [], start_count // run_count
        for _ in range(run_count):
            episode = int(self.generator.integers(1, 2**39))
            times, weights = self._draw_times(window, episode, first_time, first_time + span, count)
            starts += self.windows.collect_starts(episode, window.lead, first_time, first_time + span, times, weights)
        return starts

    def _draw_times(
        self, window: Window, episode: int, first_time: float, last_time: float, count: int
    ) -> tuple[Floats, Floats]:
        """Return the earliest time of the tagged task of each of `count` starts, and its weight.

        The times are uniform, near the scenario's events, or near the handovers of the plain run `episode`, in equal
        parts. A uniform sample could miss the latter two.
        """
        scenario, spread = self.scenario, self.windows.get_spread(window.lead)
        # In a given time window, each measured time must be reached equally often. A pinned phase adds up to a period.
        is_pinned = self.windows.redirector.tagging == ON_GRID and scenario.environment_seed is not None
        margin = spread + is_pinned / scenario.per_type("rate")[self.type_index]
        whole = first_time - margin * (not is_stationary(scenario)), last_time
        event_ranges = [
            (start - window.horizon - margin, stop + window.lead)
            for event in scenario.events
            for start, stop in ((event.at, event.at), (event.at, event.end), (event.end, event.end))
        ]
        handover_times = self.windows.list_handover_times(episode, first_time, last_time + margin)
        offsets = -margin - min(window.horizon, spread) / 4, scenario.handover.interruption
        groups = [
            np.clip(np.reshape(ranges, (-1, 2)), *whole)
            for ranges in (whole, event_ranges, handover_times[:, None] + offsets)
        ]
        groups = [ranges[ranges[:, 1] > ranges[:, 0]] for ranges in groups]
        starts, stops = np.concatenate(groups).T
        probabilities = np.concatenate([np.ones(len(ranges)) / max(len(ranges), 1) for ranges in groups])
        cumulative = np.cumulative_sum(probabilities / probabilities.sum(), include_initial=True)
        positions = np.interp(
            (np.arange(count) + self.generator.random(count)) / count, cumulative, range(len(cumulative))
        )
        indices = np.minimum(positions.astype(int), len(starts) - 1)
        times = starts[indices] + (positions - indices) * (stops - starts)[indices]
        is_within = (starts <= times[:, None]) & (times[:, None] <= stops)
        return times, 1 / (last_time - first_time) / (is_within @ (np.diff(cumulative) / (stops - starts)))

    def _compute_settling_time(self, sample_s: float) -> float:
        """The snapshots carry the vehicles' positions and the links' adaptation, so those do not count."""
        name = self.scenario.type_names[self.type_index]
        sources = analyse_dependence(self.scenario, self.setup.loads, sample_s, 1).sources
        times = [
            source.settling_s
            for source in sources
            if name in source.type_names and source.correlation_s < math.inf and source.transient_misses is None
        ]
        return max((time for time in times if time < math.inf), default=0.0)
