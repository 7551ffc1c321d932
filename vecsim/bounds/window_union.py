"""The union over time windows that bounds a task's start at the server, given a limit on its upload.

Time 0 is the task's entry. If its upload ends by time l, then it starts by l + z unless, in some window that ends at l,
the links deliver more work than the server does in that window plus z. docs/bounds.md has the proof.
"""

import math
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.jit import inlined, kernel

_REMAINDER_INTERVAL, _REMAINDER_RATIO = 4, 0.02
# A wait's tail is computed at every cell only within this factor of the upload's tail, to which it is added.
_FINE_RATIO, _COARSE_STRIDE = 30, 8


class Windows(NamedTuple):
    """Window k = 1, 2, ... is k * period_cells - z cells long, and stands for the lengths since window k - 1.

    Attributes:
        step: The seconds per cell.
        period_cells: The cells between consecutive windows.
        gap_cells: The lengths that window k stands for exceed that of window k - 1 by at least this many cells.
        first_threshold: The work in bits at which window 1 overflows. Each later one adds a period of service.
        cell_bits: The work that the server does in a cell.
        size: The size of every task in bits, or 0 if it is random.
    """

    step: float
    period_cells: int
    gap_cells: int
    first_threshold: float
    cell_bits: float
    size: float


class WindowWork(NamedTuple):
    """Bounds on the work that reaches the server ahead of a task.

    Attributes:
        thetas: Exponents, per bit.
        excess: E exp(theta work) - 1 for one task, by [theta].
        own_rate: The type's tasks per second on the task's own link.
        other_rate: Those on all other links.
        own_log_mgfs: By [cells a, theta], ln E[exp(theta Q); Q > 0], for the earlier work Q on the own link at time a.
        own_probabilities: By [cells a], P(Q > 0).
        other_log_mgfs: By [window cells, theta], for the other links' output.
        poisson_rates: By [window cells, theta], the tasks per second of an independent Poisson term in that bound.
        failure_probability: The probability that these bounds do not hold for one window.
        total_log_scales: The work on links and server together exceeds y bits with a probability of at most
            exp(total_log_scales[theta] - theta y) + `total_floor`.
        total_floor: See `total_log_scales`.
    """

    thetas: Floats
    excess: Floats
    own_rate: float
    other_rate: float
    own_log_mgfs: Floats
    own_probabilities: Floats
    other_log_mgfs: Floats
    poisson_rates: Floats
    failure_probability: float
    total_log_scales: Floats
    total_floor: float


@kernel
def fill_wait_tails(waits: Floats, stride: int, upload_tails: Floats, work: WindowWork, windows: Windows) -> None:
    """Fill `waits[level, z]` with a bound on P(upload <= l, upload + wait > l + z), for each l >= level * stride.

    Args:
        waits: The output. Both l and z are in cells.
        stride: The cells between levels.
        upload_tails: The tails to which each level's will be added, and one more. They affect only the precision.
        work: The work ahead of the task.
        windows: The terms of the union.
    """
    for level in range(len(waits)):
        probability = 1.0
        for wait_cells in range(waits.shape[1]):
            is_fine = probability < min(_FINE_RATIO * upload_tails[max(level - 1, 0)], 0.9)
            if probability * _FINE_RATIO > upload_tails[level + 1] and (is_fine or wait_cells % _COARSE_STRIDE == 0):
                probability = min(probability, _sum_windows(work, windows, level * stride, wait_cells))
            waits[level, wait_cells] = probability


@inlined
def _sum_windows(work: WindowWork, windows: Windows, upload_cells: int, wait_cells: int) -> float:
    """Return the lowest sum of the first few windows' bounds and the bound on all longer windows."""
    number = max((wait_cells + windows.period_cells - 1) // windows.period_cells, 1)
    cells = number * windows.period_cells - wait_cells
    best = _bound_longer_windows(work, windows, upload_cells, cells - windows.period_cells, wait_cells)
    total, busy_index, idle_index = 0.0, len(work.thetas) // 2, len(work.thetas) // 2
    while total < best and cells < len(work.other_log_mgfs):
        threshold = windows.first_threshold + (number - 1) * windows.period_cells * windows.cell_bits
        start = min(max(upload_cells - cells, 0), len(work.own_probabilities) - 1)
        own_count = work.own_rate * max(cells - upload_cells, 0) * windows.step
        # The own link is rarely busy at a late start, so each case takes its own theta.
        busy_index, busy = _bound_window(work, windows, start, own_count, cells, threshold, busy_index)
        idle_index, idle = _bound_window(work, windows, -1, own_count, cells, threshold, idle_index)
        total += busy + (1 - work.own_probabilities[start]) * idle + work.failure_probability
        is_last = cells + windows.period_cells >= len(work.other_log_mgfs)
        if is_last or number % _REMAINDER_INTERVAL == 0 or 0 <= upload_cells - cells < windows.period_cells:
            remainder = _bound_longer_windows(work, windows, upload_cells, cells, wait_cells)
            best = min(best, total + remainder)
            if remainder < _REMAINDER_RATIO * total:
                break
        number, cells = number + 1, cells + windows.period_cells
    return best


@inlined
def _bound_window(
    work: WindowWork, windows: Windows, start: int, own_count: float, cells: int, threshold: float, index: int
) -> tuple[int, float]:
    """Descend from theta's `index` to a local minimum of Chernoff's bound on one window. Returns both.

    The own link's backlog is that at `start` cells, or none if `start` is -1. It is followed by `own_count` tasks on
    average. The window has `cells` cells, and overflows at `threshold` bits.
    """
    best, first_index = math.inf, index
    for direction in (-1, 1):
        for trial in range(first_index + (direction > 0), -1 if direction < 0 else len(work.thetas), direction):
            exponent = work.other_log_mgfs[cells, trial] + own_count * work.excess[trial]
            exponent += (work.own_log_mgfs[start, trial] if start >= 0 else 0.0) - work.thetas[trial] * threshold
            if exponent > best:
                break
            index, best = trial, exponent
    probability = math.exp(best)
    if windows.size:
        task_count = own_count + work.poisson_rates[cells, index] * cells * windows.step
        probability *= compute_poisson_factor(task_count, work.thetas[index] * windows.size)
    return index, min(probability, 1.0)


@kernel
def compute_poisson_factor(mean: float, theta: float) -> float:
    """Return K such that P(N >= n) <= K E exp(theta (N - n)) for every n, where N is a Poisson count of `mean`."""
    tilted_mean = mean * math.exp(theta)
    # The reciprocal of a bound on each probability of the tilted count.
    width = math.sqrt(max(2 * math.e * tilted_mean, 2 * math.pi * np.floor(tilted_mean), 1.0))
    return math.expm1(-theta * width) / (width * math.expm1(-theta))


@inlined
def _bound_longer_windows(work: WindowWork, windows: Windows, upload_cells: int, cells: int, wait_cells: int) -> float:
    """Bound all windows after the one of `cells`, by the total work at the next one's start and the later arrivals."""
    cells = max(cells + windows.gap_cells, 0)
    task_count = (work.own_rate * max(cells - upload_cells, 0) + work.other_rate * cells) * windows.step
    bits, best = (cells + wait_cells) * windows.cell_bits, 0.0
    for index in range(len(work.thetas)):
        best = min(best, work.total_log_scales[index] + task_count * work.excess[index] - work.thetas[index] * bits)
    return math.exp(best) + work.total_floor
