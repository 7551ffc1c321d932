"""A queue with its streams of tasks, as the arrays of the kernel."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes import windows
from vecsim.bounds.envelopes.doob import add_doob_lines
from vecsim.bounds.mgf import RATIO
from vecsim.core.arrays import Floats, Records
from vecsim.models import QueueDiscipline
from vecsim.models.arrivals.envelope import LOG_WEIGHTS, EntryOffset, Envelope
from vecsim.scenario.tasks import TaskType

LEVELS_PER_DECADE = 10


class Stream(NamedTuple):
    """The tasks that some like sources send to one queue."""

    envelope: Envelope
    source_count: float
    excess: Floats  # [theta]: E exp(theta work) - 1 for a task of a source. One that goes elsewhere has no work
    own_work: Floats | None = None  # [theta]: ln E exp(theta work) of the tagged task, if it may be of this stream
    varies_slowly: bool = False  # whether it suits long steps of t, which need Doob's inequality for Poisson streams


class Service(NamedTuple):
    """A queue's capacity, with the fields of `QueueArrays`. A fading one may have the `drifts` of Doob's inequality."""

    decays: Floats
    coherence: float = 0.0
    drifts: Floats | None = None


class Queue:
    """Bounds the delays in one queue.

    Args:
        service: Its capacity.
        streams: The tasks that may be served before the tagged one.
        constant: By [theta], the log MGF of any further work that may be.
        tables: A cache of the envelopes' joined tables.
        largest_constant: By [theta], theta times the largest value of that work. Doob's inequality needs it, and a
            service that is constant or has `drifts`.
    """

    def __init__(
        self,
        service: Service,
        streams: Sequence[Stream],
        constant: Floats,
        tables: dict[object, tuple[Floats, Floats]],
        largest_constant: Floats | None = None,
    ) -> None:
        envelopes = {id(stream.envelope): stream.envelope for stream in streams}
        if (key := tuple(envelopes)) not in tables:
            tables[key] = _join_tables(list(envelopes.values()))
        first_rows = dict(zip(key, np.cumsum([0] + [len(each.edges) for each in envelopes.values()]), strict=False))
        records = np.zeros(len(streams), windows.STREAM)
        records["source_count"] = [stream.source_count for stream in streams]
        records["first_row"] = [first_rows[id(stream.envelope)] for stream in streams]
        records["row_count"] = [len(stream.envelope.edges) for stream in streams]
        records["is_cox"] = [stream.envelope.is_cox for stream in streams]
        records["is_poisson"] = [stream.envelope.is_poisson for stream in streams]
        records["may_be_tagged"] = [stream.own_work is not None for stream in streams]
        log_weights = np.log1p([stream.excess for stream in streams])
        columns = np.minimum(np.searchsorted(LOG_WEIGHTS, log_weights, side="right") - 1, len(LOG_WEIGHTS) - 2)
        weights = (log_weights - LOG_WEIGHTS[columns]) / np.diff(LOG_WEIGHTS)[columns]
        nodes = np.array([np.transpose([*each.envelope[:3], *each.envelope.martingale_intercepts]) for each in streams])
        rows = np.arange(len(streams))[:, None]
        with np.errstate(invalid="ignore"):
            lines = (1 - weights[..., None]) * nodes[rows, columns] + weights[..., None] * nodes[rows, columns + 1]
        lines[~np.isfinite(lines) | ~(weights <= 1)[..., None]] = math.inf
        self._martingale_intercepts, lines = lines[..., 3:], np.ascontiguousarray(lines[..., :3])
        own_work = np.array([np.zeros(len(constant)) if each.own_work is None else each.own_work for each in streams])
        self._arrays = windows.QueueArrays(
            *service[:2],
            1.0,
            constant,
            records,
            own_work,
            lines,
            columns,
            weights,
            *tables[key],
            np.zeros((0, *lines.shape)),
            np.zeros((0, len(constant))),
        )
        self._drifts, self._largest_constant = service.drifts, largest_constant
        self._has_slow_stream = any(stream.varies_slowly for stream in streams)

    def get_load(self) -> float:
        """Return the lowest ratio of the arrivals' growth to the service's decay, which is about the load."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.nanmin(self._compute_slopes(slice(None)) / self._arrays.decays, initial=math.inf))

    def find_delays(self, window: Records, levels: Floats, growth: float = 1.0, *, is_age: bool = False) -> Floats:
        """Return the seconds that are exceeded with at most each of the descending `levels`. They may be infinite.

        Args:
            window: WINDOW records by [level, stream], or by [stream] for all levels.
            levels: Probabilities.
            growth: The factor by which the windows outgrow the busy period.
            is_age: Whether the tagged task may lie outside the windows at t = 0.
        """
        arrays, delays = self._arrays, np.full(len(levels), math.inf)
        window = np.ascontiguousarray(np.broadcast_to(window, (len(levels), len(arrays.streams)))).copy()
        is_usable = np.isfinite(arrays.constant + arrays.own_work.sum(axis=0) + arrays.lines.sum(axis=(0, 2)))
        is_usable &= growth * self._compute_slopes(slice(None)) < arrays.decays
        count = int(np.isfinite(window["hull"]).all(axis=1).sum())
        if is_usable.any() and count:
            delays[0] = -math.log(levels[0] / 10) / arrays.decays[is_usable].max()
            arrays = arrays._replace(growth=float(growth), streams=arrays.streams.copy())
            if self._largest_constant is not None and self._largest_constant[0] < math.inf:
                intercepts = self._martingale_intercepts[..., [0, 2 if is_age else 1]]
                arrays = add_doob_lines(arrays, self._largest_constant, self._drifts, intercepts, is_age=is_age)
                is_fixed = bool((self._largest_constant == arrays.constant).all()) and not arrays.coherence
                arrays = arrays._replace(has_doob_steps=is_fixed and self._has_slow_stream)
            windows.find_delays(arrays, window[:count], levels[:count].copy(), delays[:count])
        return delays

    def integrate_tail(self, window: Records, level: float) -> float:
        """Bound the integral over all delays of the smaller of `level` and the tail, for `window[stream]`."""
        arrays, streams = self._arrays, self._arrays.streams
        slope, intercept, palm_intercept = np.moveaxis(arrays.lines, -1, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            own = (arrays.own_work + palm_intercept - intercept)[streams["may_be_tagged"]].max(axis=0, initial=0)
            load = self._compute_slopes(slice(None)) / arrays.decays
            log_scales = streams["source_count"] @ (intercept + slope * np.maximum(window["hull"], 0)[:, None])
            log_scales += arrays.constant + own + 1 - np.log1p(-load)  # the union's factor is under e / (1 - load)
            decays = arrays.decays - self._compute_slopes(window["reach"] > 0)
            lengths = (np.maximum(log_scales - math.log(level), 0) + 1) / decays
        return level * float(np.nanmin(lengths[load < 1], initial=math.inf))

    def compute_log_arrivals(self, window: Records) -> Floats:
        """Return by [theta] the log MGF of the work that enters in `window[stream]`."""
        log_mgfs = np.empty(len(self._arrays.decays))
        windows.compute_log_arrivals(self._arrays._replace(streams=self._arrays.streams.copy()), window, log_mgfs)
        return log_mgfs

    def _compute_slopes(self, selection: slice | Floats) -> Floats:
        return self._arrays.streams["source_count"][selection] @ self._arrays.lines[selection, :, windows.SLOPE]


def make_levels(count: int) -> Floats:
    """Return the first `count` of the probabilities at which all delays are computed, which descend from 1."""
    return 10.0 ** (-np.arange(count) / LEVELS_PER_DECADE)


def make_thetas(mean_works: Floats) -> Floats:
    """Return exponents, per unit of work, from those of an almost full queue to those of an almost idle one."""
    smallest, largest = 1e-13 / mean_works.max(), LOG_WEIGHTS[-1] / mean_works.min()
    return smallest * RATIO ** np.arange(math.ceil(math.log(largest / smallest, RATIO)))


def compute_reach(discipline: QueueDiscipline, tagged: TaskType, other: TaskType, entry_spread: float) -> float:
    """Return how many seconds after the tagged task one of type `other` may enter, and still be served first.

    It is 0 for the order of arrival, and infinite for a stricter order. Under EDF it refers to the entries to the
    links, and the other task's access delay may exceed the tagged one's by `entry_spread` seconds.
    """
    if discipline.model == "edf":
        return tagged.deadline - other.deadline + entry_spread
    if discipline.model == "fifo" or tagged.priority_rank == other.priority_rank:
        return 0.0
    return math.inf if other.priority_rank < tagged.priority_rank else -math.inf


def compute_mean_reach(shortest_reach: Floats, mean_excess: float, shortest_window: Floats) -> Floats:
    """Return a reach under EDF that gives a Poisson stream at least its mean window length.

    Args:
        shortest_reach: For another task with no access delay beyond the tagged task's shortest.
        mean_excess: The mean seconds by which its access delay is longer.
        shortest_window: Without any reach, at t = 0. With the result added, it is not negative.
    """
    return np.maximum(shortest_reach, -shortest_window) + mean_excess


def get_access_limits(offset: EntryOffset) -> tuple[float, float]:
    """Return the shortest and the longest access delay in seconds."""
    return min(each.smallest for each in offset.access_delays), max(each.largest for each in offset.access_delays)


def _join_tables(envelopes: list[Envelope]) -> tuple[Floats, Floats]:
    """Return the `edges` and `tables` of `QueueArrays`."""
    padding = np.full((1, len(LOG_WEIGHTS)), math.inf)
    tables = [
        np.stack([each.integral, np.vstack([each.stationary, padding]), np.vstack([each.palm, padding])], axis=-1)
        for each in envelopes
    ]
    joined = np.concatenate(tables)
    joined[np.isnan(joined)] = math.inf
    return np.concatenate([each.edges for each in envelopes]), joined
