"""The windows that make an estimate. They are independent of those that fitted their mixture."""

import math
import time
from typing import NamedTuple

import numpy as np

from vecsim.control import Setup
from vecsim.control.interface import Observation
from vecsim.core.arrays import Floats, Record, Records
from vecsim.engine import state
from vecsim.engine.redirection.tape import BEFORE, LAG_EDGES
from vecsim.results.tail_estimate import TypicalMiss
from vecsim.simulation.tagged_windows import Start, Window
from vecsim.studies.rare_events.mixture import Component, Mixture, create_nominal_component
from vecsim.studies.rare_events.modes import HANDOVER, NO_COVERAGE, name_mode
from vecsim.studies.rare_events.sampler import Sampler

_BATCH_WORK, _MINIMUM_COUNT, _MAXIMUM_COUNT = 1.5e6, 100, 4000
_TIMELINE_POINTS = 200
WEIGHTED_WINDOW = np.dtype([("delay", "f8"), ("weight", "f8"), ("cluster", "i8"), ("site", "i4"), ("is_dropped", "?")])


class Design(NamedTuple):
    """How one type's windows are sampled. The nominal component follows `components`, and has the last weight."""

    type_index: int
    components: list[Component]
    weights: Floats
    window: Window
    miss_delay: float  # in seconds: the deadline, or the deepest level if that is shorter


class Batch(NamedTuple):
    """Independent windows.

    Attributes:
        windows: WEIGHTED_WINDOW records. The mean weight of those above a delay is the rate of such tasks, per second.
        task_rate: The rate of all tasks of the type.
        is_doubled: Whether the lead time was twice the design's.
        mode_weights: The summed weights of the misses, by failure mode.
        typical_miss: One of the misses, by weight.
        situation_count: The vehicles in all plain runs, if each has an environment of its own that no proposal changes.
        cpu_s: What the batch cost.
    """

    windows: Records
    task_rate: float
    is_doubled: bool
    mode_weights: dict[str, float]
    typical_miss: TypicalMiss | None
    situation_count: float
    cpu_s: float


def sample_batch(setup: Setup, design: Design, stream: tuple[int, ...], is_doubled: bool, timeout_s: float) -> Batch:
    """Simulate a fixed amount of work, or less if that takes over `timeout_s`. `stream` selects the random numbers."""
    start_s, stop_time = time.process_time(), time.monotonic() + timeout_s
    sampler = Sampler(setup, design.type_index, stream)
    windows, scenario = sampler.windows, setup.scenario
    window = design.window._replace(lead=design.window.lead * (1 + is_doubled))
    count = int(np.clip(_BATCH_WORK / sampler.get_window_work(window), _MINIMUM_COUNT, _MAXIMUM_COUNT))
    components = [*design.components, create_nominal_component(windows.channels)]
    mixture, starts = (
        Mixture(windows.channels, components, design.weights, window),
        sampler.collect_starts(window, count),
    )
    sample = windows.sample_windows(starts, mixture.proposal, window, sampler.draw_keys(count), 0.0, stop_time)
    outcomes, is_measured = sample.outcomes, sample.outcomes["delay"] > 0
    weighted, responsibilities = np.zeros(len(outcomes), WEIGHTED_WINDOW), np.zeros((len(outcomes), len(components)))
    log_weights, responsibilities[is_measured] = mixture.weigh_windows(outcomes[is_measured], sample)
    weighted["weight"][is_measured] = np.exp(log_weights) * outcomes["intensity"][is_measured]
    for name in "delay", "site", "is_dropped":
        weighted[name] = outcomes[name]
    weighted["cluster"] = outcomes["cluster"] + (0 if sampler.samples_environments else sample.start_indices << 40)

    miss_weights = weighted["weight"] * (outcomes["delay"] > design.miss_delay + windows.delay_tolerance)
    names = [*(name_mode(scenario, windows.channels, component) for component in components), HANDOVER, NO_COVERAGE]
    parts = _attribute_modes(outcomes, responsibilities)
    mode_weights: dict[str, float] = {}
    for name, weight in zip(names, (miss_weights @ parts).tolist(), strict=True):
        mode_weights[name] = mode_weights.get(name, 0.0) + weight
    typical_miss = None
    if miss_weights.any():
        row = sampler.generator.choice(len(outcomes), p=miss_weights / miss_weights.sum())
        start, mode = starts[sample.start_indices[row]], names[parts[row].argmax()]
        typical_miss = _replay_miss(sampler, mixture, window, start, outcomes[row], mode)
    situation_count = len(set(outcomes["cluster"].tolist())) * scenario.layout.mean_vehicles.sum()
    return Batch(
        weighted,
        sampler.get_task_rate(),
        is_doubled,
        mode_weights,
        typical_miss,
        situation_count if sampler.keeps_fields else math.inf,
        time.process_time() - start_s,
    )


def _attribute_modes(outcomes: Records, responsibilities: Floats) -> Floats:
    """Return each outcome's parts, by [outcome, each component and then HANDOVER and NO_COVERAGE]."""
    is_uncovered = outcomes["was_uncovered"]
    is_handed_over = outcomes["was_handed_over"] & ~is_uncovered
    return np.column_stack([responsibilities * ~(is_handed_over | is_uncovered)[:, None], is_handed_over, is_uncovered])


def _replay_miss(
    sampler: Sampler, mixture: Mixture, window: Window, start: Start, outcome: Record, mode: str
) -> TypicalMiss:
    """Simulate the window of `outcome` again, and observe its site."""
    engine, scenario, anchor_time = sampler.windows.engine, sampler.scenario, outcome["anchor_time"]
    extents = mixture.proposal.extents[outcome["component"], BEFORE].cumsum().searchsorted(0.8)
    after_s = 1.1 * min(outcome["delay"], window.horizon)
    before_s = min(max(1.2 * LAG_EDGES[extents] * window.lag_unit, after_s / 2), anchor_time - start.snapshot.time)
    times = np.linspace(max(anchor_time - before_s, start.snapshot.time), anchor_time + after_s, _TIMELINE_POINTS)
    readings, task = sampler.windows.replay_window(start, mixture.proposal, window, outcome["key"], times)
    observation = Observation(readings[:, task["site"]], engine.observation.layout)
    has_ended = task["stage"] in (state.DONE, state.DROPPED)
    ends = task["enqueue_time"], task["upload_time"], task["start_time"], task["finish_time"] if has_ended else math.nan
    access_end, upload_end, wait_end, end = (float(each - task["arrival_time"]) for each in ends)
    return TypicalMiss(
        mode,
        scenario.flow_names[task["link"]],
        bool(task["stage"] == state.DROPPED),
        (access_end, upload_end, wait_end, end),
        times - task["arrival_time"],
        observation.link_bits.sum(axis=1),
        observation.link_rate[:, sampler.type_index],
        observation.backlog_tasks[:, sampler.type_index],
    )
