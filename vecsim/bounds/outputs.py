"""Bounds on the log MGF of one type's work that a link delivers to the server in a window of time.

They hold unless the link has a task older than `LinkOutput.max_age_cells` at the window's start. docs/bounds.md has the
proofs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vecsim.bounds.exponents import CAPACITY_OVERFLOW, bound_capacity_log_mgf
from vecsim.bounds.tails import find_quantile_cell
from vecsim.bounds.traffic import Traffic
from vecsim.bounds.uploads import UploadBound
from vecsim.bounds.work import Charge, bin_sizes, group_sizes
from vecsim.core.arrays import Floats
from vecsim.core.jit import kernel
from vecsim.models import LinkModel
from vecsim.models.links.shannon import ShannonLink

_SIZE_CLASSES, _ETA_COUNT, _CHORD_COUNT, _SIZE_CELLS = 12, 32, 64, 240
_MAX_AGE_EXPONENT = 200
# A Poisson count lowers the prefactor of Chernoff's bound, so the capacity bound must gain this much to replace it.
_MIN_CAPACITY_GAIN = 0.2


class LinkQueue(NamedTuple):
    """The queue of `link` that carries `type_name`, and all its traffic."""

    link: LinkModel
    type_name: str
    traffic: Traffic


@dataclass(frozen=True)
class WindowGrid:
    """The exponents and the window lengths that the links of one task type share.

    Attributes:
        charge: The work of one task.
        thetas: Exponents, per bit of work.
        excess: E exp(theta work) - 1 at each theta.
        step: The seconds per cell.
        length: The number of window lengths, from 0 cells up.
    """

    charge: Charge
    thetas: Floats
    excess: Floats
    step: float
    length: int

    @cached_property
    def size_classes(self) -> tuple[Floats, Floats]:
        """Sizes in bits to which the bins round up, and E[exp(theta work) - 1; class] by [class, theta]."""
        bins, (classes, _, _) = bin_sizes(self.charge.size), group_sizes(self.charge.size, _SIZE_CLASSES)
        terms = np.expm1(np.outer(self.charge.compute_work(bins.upper), self.thetas)) * bins.probabilities[:, None]
        return classes, np.add.reduceat(terms, np.append(0, np.searchsorted(bins.upper, classes[:-1], "right")))


class WindowBound(NamedTuple):
    """A bound on the work that a link delivers in a window.

    Attributes:
        log_mgfs: By [window cells, theta].
        poisson_rates: By [window cells, theta], the tasks per second of an independent Poisson term in that bound.
        failure_probability: The probability that the bound does not hold for one window.
    """

    log_mgfs: Floats
    poisson_rates: Floats
    failure_probability: float


@dataclass(frozen=True)
class LinkOutput:
    """One type's output from one link.

    Attributes:
        grid: The exponents and window lengths.
        upload: The link's upload time.
        task_rate: The type's tasks per second on this link.
        max_age_cells: The age at which the integrals over the tasks on the link are truncated.
    """

    grid: WindowGrid
    upload: UploadBound
    task_rate: float
    max_age_cells: int

    @classmethod
    def create_truncated(cls, grid: WindowGrid, upload: UploadBound, task_rate: float, floor: float) -> LinkOutput:
        """Truncate at the age that the link's oldest task exceeds with a probability of `floor`."""
        cells = find_quantile_cell(lambda ages: upload.tail(ages, np.array(0.0)), grid.step, grid.length, floor)
        return cls(grid, upload, task_rate, max(cells, 1))

    @cached_property
    def failure_probability(self) -> float:
        """The probability that one window's bound does not hold: a task is too old, or larger than every bin."""
        max_age, overflow = self.max_age_cells * self.grid.step, bin_sizes(self.grid.charge.size).overflow
        return float(self.upload.tail(np.array(max_age), np.array(0.0))) + self.task_rate * max_age * overflow

    @cached_property
    def backlog_excess(self) -> Floats:
        """E exp(theta Q) - 1 by [cells a, theta], for the work Q from before time 0 on the link at time a."""
        classes, class_excess = self.grid.size_classes
        presence = self.upload.tail(np.arange(self.max_age_cells)[:, None] * self.grid.step, classes)
        integrands, growth = self.task_rate * presence @ class_excess, self.task_rate * self.grid.excess
        return _integrate_from_each_age(integrands, growth, self.grid.step)

    @cached_property
    def busy_probabilities(self) -> Floats:
        """By [cells a], the probability that a task that entered before time 0 is on the link at time a."""
        ages = np.arange(self.max_age_cells + 1) * self.grid.step
        presence = self.upload.tail(ages[:-1], np.array(self.grid.size_classes[0][-1]))
        counts = self.task_rate * self.grid.step * np.cumsum(presence[::-1])[::-1]
        return np.minimum(np.append(counts, 0.0), self.upload.tail(ages, np.array(0.0)))

    def bound_by_arrivals(self) -> WindowBound:
        """Bound the output by the backlog at the window's start, plus the arrivals in the window."""
        growth = np.outer(np.arange(self.grid.length) * self.grid.step, self.task_rate * self.grid.excess)
        log_mgfs = np.log1p(self.backlog_excess[0]) + growth
        return WindowBound(log_mgfs, np.full(growth.shape, self.task_rate), self.failure_probability)

    def bound_by_capacity(self, queue: LinkQueue) -> WindowBound:
        """Tighten `bound_by_arrivals` with the link's capacity. The type's size must be constant.

        For each eta, work - eta / theta * bits is summed over the tasks, and eta / theta * capacity is added back.
        """
        grid, size, traffic = self.grid, self.grid.size_classes[0][0], queue.traffic
        # Every size in the queue is clipped, and rounded down to a cell.
        clip_levels = [min(charge.size.largest, 3 * charge.size.average) for charge, _ in traffic.streams]
        cell_bits = max(*clip_levels, size) / _SIZE_CELLS
        size_cells = np.minimum(np.append(traffic.bins.lower, size) / cell_bits, _SIZE_CELLS).astype(np.intp)
        rates = np.bincount(size_cells[:-1], traffic.bins.probabilities, _SIZE_CELLS + 1) * traffic.task_rate
        bits = np.arange(_SIZE_CELLS + 1) * cell_bits
        # The growth falls to 0 at an eta of at least theta times the type's share of the bits.
        share = min(self.task_rate * size / max(rates @ bits, 1e-300), 1.0)
        etas = share * np.geomspace(grid.thetas[0] / 2, 2 * grid.thetas[-1], _ETA_COUNT)
        work_growth = self.task_rate * np.outer(np.exp(-etas * bits[size_cells[-1]]), grid.excess)
        growth = np.maximum((np.expm1(-np.outer(etas, bits)) @ rates)[:, None] + work_growth, 0)
        log_scales = self._bound_oldest_task(growth) + (etas * _bound_overshoot(rates) * cell_bits)[:, None]
        windows = np.arange(grid.length) * grid.step
        capacity_log_mgfs, overflow = _bound_capacity_log_mgfs(queue, etas, windows)
        log_mgfs, poisson_rates, failure_probability = self.bound_by_arrivals()
        _take_lower_lines(log_mgfs, poisson_rates, log_scales.T.copy(), growth.T.copy() * grid.step, capacity_log_mgfs)
        return WindowBound(log_mgfs, poisson_rates, failure_probability + overflow)

    def _bound_oldest_task(self, growth: Floats) -> Floats:
        """Bound ln E exp(theta work + growth age) by [eta, theta], for the type's oldest task on the link, if any."""
        excess, age_tail = self.grid.excess, self.busy_probabilities
        ages = np.arange(len(age_tail)) * self.grid.step
        # The age's log MGF is convex, so it lies under its chords.
        nodes = np.linspace(0, min(growth.max(), _MAX_AGE_EXPONENT / ages[-1]), _CHORD_COUNT)
        node_log_mgfs = np.log1p(np.diff(np.expm1(np.outer(nodes, ages))) @ age_tail[:-1])
        age_excess = np.expm1(np.interp(growth, nodes, node_log_mgfs, right=np.inf))
        return np.log1p(excess * age_tail[0] + (1 + excess) * age_excess)


def _bound_overshoot(rates: Floats) -> float:
    """Return the largest E[X - r | X > r], for a size X in cells whose probabilities are proportional to `rates`."""
    tails = np.cumsum(rates[:0:-1])
    return float(np.max(np.cumsum(tails)[tails > 0] / tails[tails > 0], initial=0.0))


def _bound_capacity_log_mgfs(queue: LinkQueue, etas: Floats, windows: Floats) -> tuple[Floats, float]:
    """Bound ln E exp(eta C) by [window, eta], for the bits C that the link can send in each of `windows` seconds.

    It holds at every phase, except with the probability that is returned with it.
    """
    if not isinstance(link := queue.link, ShannonLink):
        return np.outer(windows, etas * link.get_mean_rate(queue.type_name)), 0.0
    block = min(link.coherence, windows[-1])
    nodes = block * np.append(0, np.geomspace(etas[0] / 30, etas[-1], _CHORD_COUNT))
    node_log_mgfs = bound_capacity_log_mgf(link, nodes)
    # The log MGF is convex, so the worst phase has whole blocks and one remainder, and the chords lie above it.
    block_counts, remainders = np.divmod(windows, block)
    whole_blocks = np.outer(block_counts, np.interp(etas * block, nodes, node_log_mgfs))
    log_mgfs = whole_blocks + np.interp(np.outer(remainders, etas), nodes, node_log_mgfs)
    return log_mgfs, (block_counts[-1] + 2) * CAPACITY_OVERFLOW


def _integrate_from_each_age(integrands: Floats, growth: Floats, step: float) -> Floats:
    """Return the integral over v > a of integrands[v, theta] * exp(growth[theta] (v - a)), by [cells a, theta]."""
    integrals = np.zeros((len(integrands) + 1, len(growth)))
    integrals[:-1] = integrands * (np.expm1(growth * step) / growth)
    _accumulate_backwards(integrals, np.exp(growth * step))
    return integrals


@kernel
def _accumulate_backwards(integrals: Floats, factors: Floats) -> None:
    for cell in range(len(integrals) - 2, -1, -1):
        for index in range(len(factors)):
            integrals[cell, index] += factors[index] * integrals[cell + 1, index]


@kernel
def _take_lower_lines(
    log_mgfs: Floats, poisson_rates: Floats, log_scales: Floats, slopes: Floats, capacity_log_mgfs: Floats
) -> None:
    """Lower `log_mgfs[cells, theta]` to the capacity bound of the best eta, where it gains _MIN_CAPACITY_GAIN."""
    for cells in range(len(log_mgfs)):
        for index in range(len(log_scales)):
            best = np.inf
            for eta in range(log_scales.shape[1]):
                best = min(best, log_scales[index, eta] + slopes[index, eta] * cells + capacity_log_mgfs[cells, eta])
            if best + _MIN_CAPACITY_GAIN < log_mgfs[cells, index]:
                log_mgfs[cells, index], poisson_rates[cells, index] = best, 0.0
