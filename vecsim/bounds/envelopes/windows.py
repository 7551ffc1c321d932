"""The kernel of every queue's bound: a union over the start of the busy period, with one Chernoff bound for each term.

A term's window reaches t seconds into the past, and its task is still there after a delay of y seconds.
"""

import math
from typing import NamedTuple

import numpy as np

from vecsim.bounds.mgf import RATIO, compute_union_log_factor
from vecsim.core.arrays import Floats, Integers, Records, to_int64
from vecsim.core.jit import inlined, kernel, outlined

SLOPE, INTERCEPT, PALM_INTERCEPT = range(3)
INTEGRAL, STATIONARY, PALM = range(3)
# `first_row` and `row_count` select the envelope's rows of `edges` and `tables`. The other fields are scratch.
STREAM = np.dtype(
    [
        ("source_count", "f8"),
        ("first_row", "i8"),
        ("row_count", "i8"),
        ("is_cox", "?"),
        ("is_poisson", "?"),
        ("may_be_tagged", "?"),
        ("length", "f8"),
        ("is_empty", "?"),
        ("row", "i8"),
        ("fraction", "f8"),
        ("start_row", "i8"),
        ("start_fraction", "f8"),
        ("step_length", "f8"),
    ],
    align=True,
)
# A stream's window has the mean length growth * t + mean + min(y, reach) over its links, and a hull of the same form.
WINDOW = np.dtype([("mean", "f8"), ("hull", "f8"), ("reach", "f8")])

_TERM, _REMAINDER = -2, -1  # the forms of an exponent, beside the variants of `doob_lines`
_MAXIMUM_STEPS, _MAXIMUM_ITERATIONS = 250, 200
_STEP_EXPONENT = 1.3  # that the service of one time step is worth, where the terms matter
_NEGLIGIBLE_FRACTION, _DELAY_TOLERANCE, _LEVEL_TOLERANCE = 0.01, 5e-4, 5e-3
_CANCELLATION_MARGIN = 1e-13


class QueueArrays(NamedTuple):
    """One queue and its streams of tasks. The last axis of most arrays is the exponent theta, per unit of work."""

    decays: Floats  # [theta]: -ln E exp(-theta * service) per second, over whole blocks
    coherence: float  # the seconds of a block, or 0 at a constant rate
    growth: float  # of the windows, per second of t
    constant: Floats  # [theta]: the log MGF of the work that delays a task in any window
    streams: Records  # of STREAM
    own_work: Floats  # [stream, theta]: the log MGF of the tagged task's own work
    lines: Floats  # [stream, theta, SLOPE to PALM_INTERCEPT]
    columns: Integers  # [stream, theta]: the last column of `tables` at or under the stream's s
    weights: Floats  # [stream, theta]: of the next column
    edges: Floats  # [row]
    tables: Floats  # [row, s, INTEGRAL to PALM]
    doob_lines: Floats  # [variant, ...]: replace `lines` for all t at once. Variant 0 needs hulls, unless Poisson
    doob_scales: Floats  # [variant, theta]: replace `constant` and the union's factor there
    has_doob_steps: bool = False  # whether Doob's inequality covers the Poisson streams within each step of t


@kernel
def find_delays(queue: QueueArrays, windows: Records, levels: Floats, delays: Floats) -> None:
    """Fill `delays` with ascending seconds that are exceeded with at most the probabilities `levels`.

    Args:
        queue: It must be stable at some theta.
        windows: WINDOW records by [level, stream]. They must not shrink from level to level.
        levels: Descending probabilities.
        delays: The result. Its first value must be a positive guess.
    """
    delay, decay = delays[0], 1 / delays[0]
    for index in range(len(levels)):
        if index:
            delay += math.log(levels[index - 1] / levels[index]) / decay
        delay, decay = _find_delay(queue, windows[index], levels[index], delay, decay)
        delays[index] = max(delay, delays[index - 1]) if index else delay
        for later in range(index + 1, len(levels) if delay == math.inf else 0):
            delays[later] = math.inf
        if delay == math.inf:
            return


@kernel
def compute_log_arrivals(queue: QueueArrays, window: Records, log_mgfs: Floats) -> None:
    """Fill `log_mgfs` with the log MGF of the work in the windows `window[stream]`, with t and y at 0."""
    _locate_windows(queue, window, 0.0, 0.0)
    for theta in range(len(log_mgfs)):
        log_mgfs[theta] = _compute_log_work(queue, theta)


@outlined
def _find_delay(queue: QueueArrays, window: Records, level: float, delay: float, decay: float) -> tuple[float, float]:
    """Return a delay whose tail is at most `level`, by a safeguarded secant method, and the tail's rate of decay."""
    low, high, previous_delay, previous_excess = 0.0, math.inf, 0.0, math.nan
    for iteration in range(_MAXIMUM_ITERATIONS):
        excess = math.log(max(_bound_tail(queue, window, delay, level), 1e-300) / level)
        if excess <= 0:
            high = delay
        else:
            low = delay
        if -_LEVEL_TOLERANCE < excess <= 0 or low >= high * (1 - _DELAY_TOLERANCE):
            break
        slope = (previous_excess - excess) / (delay - previous_delay)
        decay = slope if 0 < slope < math.inf else decay
        previous_delay, previous_excess = delay, excess
        delay += (excess + _LEVEL_TOLERANCE / 2) / decay
        if high == math.inf:
            delay = min(max(delay, low * (1 + _DELAY_TOLERANCE * 2.0**iteration)), 8 * low)
        elif not low < delay < high or iteration % 4 == 3:
            delay = (low + high) / 2 if low > 0 else high / 4
    return high, decay


@outlined
def _bound_tail(queue: QueueArrays, window: Records, delay: float, level: float) -> float:
    """Bound the probability of a longer delay. The time steps suit a result near `level`."""
    total, time, step = 0.0, 0.0, 0.0
    theta = remainder_theta = len(queue.decays) - 1
    best = math.inf
    for variant in range(len(queue.doob_scales)):
        best = min(best, math.exp(_minimize_exponent(queue, window, theta, 0.0, delay, variant)[1]))
    for step_index in range(_MAXIMUM_STEPS):
        if step_index % 4 == 0:  # the linear envelopes bound all later terms together
            remainder_theta, exponent = _minimize_exponent(
                queue, window, remainder_theta, time, delay, to_int64(_REMAINDER)
            )
            best = min(best, total + math.exp(exponent))
            if math.exp(exponent) < _NEGLIGIBLE_FRACTION * max(total, level / 10):
                break
        if not step_index:
            _locate_windows(queue, window, 0.0, delay)
            theta, _ = _minimize_exponent(queue, window, theta, delay, 0.0, to_int64(_TERM))
            step = min(_STEP_EXPONENT / queue.decays[theta], delay)
        _locate_windows(queue, window, time + step, delay)
        _measure_step(queue, window, time, delay)
        theta, exponent = _minimize_exponent(queue, window, theta, time + delay, step, to_int64(_TERM))
        total += math.exp(exponent)
        if not total < min(best, 1e3):
            break
        service = _compute_log_service(queue, theta, time + delay)
        service -= _compute_log_service(queue, theta, time + step + delay)
        if queue.has_doob_steps:  # only the other streams' growth is lost
            service = _compute_log_work(queue, theta) - _compute_step_work(queue, theta)
            _locate_windows(queue, window, time, delay)
            service -= _compute_log_work(queue, theta)
        allowed = max(_STEP_EXPONENT, 0.3 * (math.log(max(total, level) * _NEGLIGIBLE_FRACTION) - exponent))
        time += step
        step *= min(max(allowed / max(service, 1e-300), 0.25), 2.0)
    return best


@outlined
def _minimize_exponent(
    queue: QueueArrays, window: Records, theta: int, time: float, delay: float, form: int
) -> tuple[int, float]:
    """Return the index of a good exponent and its log bound, by a pattern search from the index `theta`."""
    best = _compute_exponent(queue, window, theta, time, delay, form)
    while theta and not best < math.inf:
        theta = max(theta - 6, 0)
        best = _compute_exponent(queue, window, theta, time, delay, form)
    stride, direction, failure_count = 1, -1, 0
    while failure_count < 2:
        candidate, exponent = theta + direction * stride, math.inf
        if 0 <= candidate < len(queue.decays):
            exponent = _compute_exponent(queue, window, candidate, time, delay, form)
        if exponent < best:
            theta, best, stride, failure_count = candidate, exponent, min(2 * stride, 16), int(stride == 1)
        elif stride > 1:
            stride, failure_count = 1, 0
        else:
            direction, failure_count = -direction, failure_count + 1
    return theta, best if best < math.inf else math.inf


@outlined
def _compute_exponent(queue: QueueArrays, window: Records, theta: int, time: float, delay: float, form: int) -> float:
    """Return the log bound of all terms from t = `time` on.

    For the located _TERM, `time` is instead its seconds of service, and `delay` the length of its step.
    """
    if form == _TERM:
        saving = min(_compute_step_work(queue, theta), queue.decays[theta] * delay)
        return _compute_log_work(queue, theta) + _compute_log_service(queue, theta, time) - saving
    total, own, slope = queue.doob_scales[form, theta] if form >= 0 else queue.constant[theta], 0.0, 0.0
    if not total < math.inf:
        return math.inf
    lines = queue.doob_lines[form] if form >= 0 else queue.lines
    for index in range(len(queue.streams)):
        stream, line = queue.streams[index], lines[index, theta]
        length = window[index].mean if stream.is_poisson or (stream.is_cox and form) else window[index].hull
        length = max(length + queue.growth * time + min(delay, window[index].reach), 0.0)
        total += stream.source_count * (line[INTERCEPT] + line[SLOPE] * length)
        slope += stream.source_count * line[SLOPE] * queue.growth
        if stream.may_be_tagged:
            own = _take_maximum(own, queue.own_work[index, theta] + line[PALM_INTERCEPT] - line[INTERCEPT])
    if form >= 0:
        return total + own - queue.decays[theta] * delay
    if not slope < queue.decays[theta]:
        return math.inf
    return total + own - queue.decays[theta] * (time + delay) + compute_union_log_factor(slope, queue.decays[theta])


@inlined
def _locate_windows(queue: QueueArrays, window: Records, time: float, delay: float) -> None:
    """Set the scratch fields of each stream. A `row` of -1 marks a window beyond the tables."""
    for index in range(len(queue.streams)):
        stream, added = queue.streams[index], queue.growth * time + min(delay, window[index].reach)
        hull = window[index].hull + added
        mean = max(window[index].mean + added, 0.0)
        stream.length, stream.is_empty, stream.row = mean if stream.is_cox else hull, hull < 0, -1
        if 0 <= hull < queue.edges[stream.first_row + stream.row_count - 1]:
            stream.row, stream.fraction = _find_row(queue.edges, stream.first_row, stream.row_count, hull)
            start = max(hull - mean, 0.0)
            stream.start_row, stream.start_fraction = _find_row(queue.edges, stream.first_row, stream.row_count, start)


@inlined
def _measure_step(queue: QueueArrays, window: Records, time: float, delay: float) -> None:
    """Set each Poisson stream's `step_length`, by which its located window has grown since t = `time`."""
    for index in range(len(queue.streams)):
        stream, added = queue.streams[index], queue.growth * time + min(delay, window[index].reach)
        stream.step_length = stream.length - max(window[index].mean + added, 0.0)
        if stream.is_empty or not (stream.is_poisson and queue.has_doob_steps):
            stream.step_length = 0.0


@outlined
def _compute_step_work(queue: QueueArrays, theta: int) -> float:
    """Return the part of the located log MGF that the Poisson streams' `step_length` accounts for."""
    total = 0.0
    for index in range(len(queue.streams)):
        stream = queue.streams[index]
        if stream.step_length > 0:
            total += stream.source_count * queue.lines[index, theta, SLOPE] * stream.step_length
    return total


@inlined
def _find_row(edges: Floats, first_row: int, row_count: int, length: float) -> tuple[int, float]:
    low, high = first_row, first_row + row_count - 1
    while high - low > 1:
        middle = (low + high) // 2
        if edges[middle] <= length:
            low = middle
        else:
            high = middle
    return low, (length - edges[low]) / (edges[high] - edges[low])


@inlined
def _compute_log_work(queue: QueueArrays, theta: int) -> float:
    """Return the log MGF of all work in the located windows."""
    total, own = queue.constant[theta], 0.0
    for index in range(len(queue.streams)):
        stream, line = queue.streams[index], queue.lines[index, theta]
        if stream.is_empty:
            continue
        stationary = _take_minimum(math.inf, line[INTERCEPT] + line[SLOPE] * stream.length)
        palm = _take_minimum(math.inf, line[PALM_INTERCEPT] + line[SLOPE] * stream.length)
        if stream.row >= 0 and queue.weights[index, theta] <= 1:
            chord = palm_chord = 0.0
            for side in range(2):
                column = queue.columns[index, theta] + side
                weight = queue.weights[index, theta] if side else 1 - queue.weights[index, theta]
                end = _interpolate_integral(queue.tables, stream.row, stream.fraction, column)
                start = _interpolate_integral(queue.tables, stream.start_row, stream.start_fraction, column)
                value = math.log1p(end * (1 + _CANCELLATION_MARGIN) - start)
                chord += weight * _take_minimum(queue.tables[stream.row, column, STATIONARY], value)
                palm_chord += weight * queue.tables[stream.row, column, PALM]
            stationary, palm = _take_minimum(stationary, chord), _take_minimum(palm, palm_chord)
        total += stream.source_count * stationary
        if stream.may_be_tagged:
            own = _take_maximum(own, queue.own_work[index, theta] + palm - stationary)
    return total + own


@inlined
def _interpolate_integral(tables: Floats, row: int, fraction: float, column: int) -> float:
    return (1 - fraction) * tables[row, column, INTEGRAL] + fraction * tables[row + 1, column, INTEGRAL]


@inlined
def _compute_log_service(queue: QueueArrays, theta: int, seconds: float) -> float:
    """Bound ln E exp(-theta * service) in `seconds`. The worst phase has whole blocks and one part of a block."""
    if not queue.coherence:
        return -queue.decays[theta] * seconds
    block_count = math.floor(seconds / queue.coherence)
    part = max(seconds / queue.coherence - block_count, 1e-300)
    # That part at theta equals a whole block at part * theta, which lies under a chord between two exponents.
    shift = min(math.floor(math.log(part) / math.log(RATIO)), -1)
    if theta + shift < 0:
        decay = queue.decays[0] * part * RATIO**theta
    else:
        weight = (part * RATIO**-shift - 1) / (RATIO - 1)
        decay = (1 - weight) * queue.decays[theta + shift] + weight * queue.decays[theta + shift + 1]
    return -(queue.decays[theta] * block_count + decay) * queue.coherence


@inlined
def _take_minimum(bound: float, candidate: float) -> float:
    """A `candidate` that is NaN comes from an overflow, and is ignored."""
    return candidate if candidate < bound else bound


@inlined
def _take_maximum(value: float, candidate: float) -> float:
    """A `candidate` that is NaN comes from an overflow, and counts as infinite."""
    return value if candidate <= value else candidate if candidate > value else math.inf
