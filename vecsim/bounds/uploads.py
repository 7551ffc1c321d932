"""The `martingale` bound on one link's upload time, which is nearly exact. docs/bounds.md has the proof."""

import math
from dataclasses import dataclass

import numpy as np

from vecsim.bounds import fading
from vecsim.bounds.tails import GRID_TOLERANCE, TailFunction, compute_exponential_quantile, make_exponential_tail
from vecsim.bounds.traffic import Traffic
from vecsim.bounds.work import choose_size_classes, group_sizes
from vecsim.core.arrays import Floats, Integers
from vecsim.core.distributions import Distribution
from vecsim.core.jit import kernel
from vecsim.models import LinkModel
from vecsim.models.links.shannon import ShannonLink


@dataclass(frozen=True)
class UploadBound:
    """A task of x <= sizes[row] bits has P(upload > x * seconds_per_bit + k * step seconds) <= table[row, k].

    The tail is negligible beyond `horizon` seconds.
    """

    table: Floats
    sizes: Floats
    step: float
    seconds_per_bit: float
    horizon: float

    def tail(self, t: Floats, x: Floats) -> Floats:
        """Bound P(upload > t seconds) for a task of x bits."""
        cells = (t - x * self.seconds_per_bit) / self.step * (1 + GRID_TOLERANCE)
        columns = np.clip(cells, 0, self.table.shape[1] - 1).astype(np.intp)
        return np.where(cells < 0, 1.0, self.table[np.searchsorted(self.sizes, x), columns])

    def add_run_time(self, size: Distribution, seconds_per_bit: float) -> TailFunction:
        """Bound the tail of upload plus run time, in seconds. Both grow with the size, so they are added size by size.

        Args:
            size: The task's size in bits.
            seconds_per_bit: The run time per bit.
        """
        classes, weights, overflow = group_sizes(size, 300)
        rows, shifts = np.searchsorted(self.sizes, classes), classes * (self.seconds_per_bit + seconds_per_bit)

        def compute_tail(t: Floats) -> Floats:
            tails = np.full(len(t), overflow)
            _mix_rows(tails, t, self.table, (1 + GRID_TOLERANCE) / self.step, rows, shifts, weights)
            return tails

        return compute_tail


def bound_upload_time(
    link: LinkModel, traffic: Traffic, decays: Floats, log_scales: Floats, floor: float, *, at_any_phase: bool
) -> UploadBound | None:
    """Bound the upload time on one link's queue. Returns None if no exponent makes the queue stable.

    Args:
        link: A link of constant rate, or a fading `shannon` link.
        traffic: All traffic in the queue.
        decays: From `compute_service_decay`, at each of `traffic.thetas`.
        log_scales: Those of the `mgf` bound, which is the starting point.
        floor: The smallest tail probability of interest.
        at_any_phase: Whether the bound must hold at each phase of the fading blocks, and not only on average.
    """
    if (stable := traffic.find_largest_stable_index(decays)) < 0:
        return None
    theta, decay = traffic.thetas[stable], decays[stable]
    if not isinstance(link, ShannonLink):
        rate = decay / theta
        backlog = traffic.bound_backlog(rate, floor)
        assert backlog is not None
        table = backlog.values[None]
        return UploadBound(table, np.full(1, np.inf), backlog.step / rate, 1 / rate, backlog.grid[-1] / rate)

    # Doob's inequality on the walk from block to block. The blocks at its two ends count as sending nothing.
    usable = slice(max(stable - 60, 0), stable + 1)
    thetas, decays = traffic.thetas[usable], decays[usable]
    log_scales = np.minimum(log_scales[usable], 2 * traffic.growth[usable] * link.coherence)
    horizon = compute_exponential_quantile(log_scales, decays, floor)
    sizes = choose_size_classes(traffic.bins.upper, 48)
    sizes = np.insert(sizes, 0, 0.0)
    phases = 0 if at_any_phase else fading.choose_phase_count(link, decay)
    blocks = math.ceil(horizon / link.coherence)
    length = max(blocks * phases * math.ceil(2048 / (blocks * phases)), 1) if phases else 2048
    step = (blocks * link.coherence if phases else horizon) / length
    times = np.arange(length + 1) * step
    table = np.stack([make_exponential_tail(log_scales + thetas * bits, decays)(times) for bits in sizes])
    if phases:
        extent = compute_exponential_quantile(log_scales, thetas, floor)
        chain_sizes = sizes[sizes <= extent]
        chain = fading.compute_upload_tails(
            link, traffic, chain_sizes, make_exponential_tail(log_scales, thetas), extent, phases, blocks
        )
        phase_indices = np.arange(length + 1) // (length // (blocks * phases))
        table[: len(chain_sizes)] = np.minimum(table[: len(chain_sizes)], chain[phase_indices].T)
    return UploadBound(table, sizes, step, 0.0, horizon)


@kernel
def _mix_rows(
    tails: Floats,
    times: Floats,
    table: Floats,
    cells_per_second: float,
    rows: Integers,
    shifts: Floats,
    weights: Floats,
) -> None:
    """Add each of `rows` of `table`, delayed by its shift in seconds and multiplied by its weight, to `tails`."""
    last_cell = table.shape[1] - 1.0
    for term in range(len(rows)):
        row, shift, weight = table[rows[term]], shifts[term], weights[term]
        for index in range(len(times)):
            cell = (times[index] - shift) * cells_per_second
            tails[index] += weight * (1.0 if cell < 0 else row[np.uintp(min(cell, last_cell))])
