"""A bound on upload, wait and run together, which counts the backlog of the task's own link once.

docs/bounds.md has the proof.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vecsim.bounds.outputs import LinkOutput, LinkQueue, WindowBound, WindowGrid
from vecsim.bounds.tails import Tail, TailFunction, find_quantile_cell
from vecsim.bounds.uploads import UploadBound
from vecsim.bounds.window_union import Windows, WindowWork, fill_wait_tails
from vecsim.bounds.work import Charge, bin_sizes, group_sizes
from vecsim.core.arrays import Floats, Integers
from vecsim.core.jit import kernel

_EXTENT_CELLS, _WINDOW_CELLS, _MIN_PERIOD_CELLS, _SEARCH_CELLS = 512, 1024, 6, 4096
_UPLOAD_LEVELS, _RUN_CLASSES, _THETA_COUNT = 32, 12, 32
# The grids, and the ages on the own link and on the others, end where their tails are these multiples of epsilon.
_FLOOR_RATIO, _OWN_FLOOR_RATIO, _OTHER_FLOOR_RATIO = 1e-3, 3e-3, 5e-4
_MAX_EXPONENT = 300


class TandemLink(NamedTuple):
    """One link that a type uses.

    Attributes:
        upload: The upload time. For all fading links but one, it must hold at every phase of the blocks.
        upload_and_run: The tail of upload plus run time, in seconds.
        task_rate: The type's tasks per second on this link.
        queue: The link and its traffic, or None if its output is not to be bounded by its capacity.
    """

    upload: UploadBound
    upload_and_run: TailFunction
    task_rate: float
    queue: LinkQueue | None


@dataclass(frozen=True)
class TandemServer:
    """A type's queue at the server.

    Attributes:
        rate: In bit/s, over all cores.
        parallelism: The tasks that can run at once.
        charge: The work of one task.
        total_work: The tail of the work on links and server together, plus the charge's offset, in bits.
        thetas: Exponents, per bit.
        excess: E exp(theta work) - 1 at each theta.
        best_index: That of the theta which gives the lowest `mgf` bound on the wait.
    """

    rate: float
    parallelism: int
    charge: Charge
    total_work: TailFunction
    thetas: Floats
    excess: Floats
    best_index: int


def bound_queued_times(
    links: dict[int, TandemLink], server: TandemServer, epsilon: float, extent: float
) -> dict[int, TailFunction]:
    """Bound the tail of upload plus wait plus run in seconds, by link index. It is most precise near `epsilon`.

    Args:
        links: Each link that the type uses, by its index.
        server: The type's queue.
        epsilon: The type's tail probability.
        extent: The seconds by which each stage's tail has fallen far below `epsilon`.
    """

    def find_extent(tail: TailFunction) -> float:
        step = extent / _SEARCH_CELLS
        return step * max(find_quantile_cell(tail, step, _SEARCH_CELLS, epsilon * _FLOOR_RATIO), 1)

    classes, weights, overflow = group_sizes(server.charge.size, _RUN_CLASSES)
    run_times = classes * server.parallelism / server.rate
    # The grid starts at the shortest run, which is added last.
    upload_extents = {
        index: find_extent(_shift_tail(link.upload_and_run, -run_times[0])) for index, link in links.items()
    }
    wait_extent = find_extent(lambda seconds: server.total_work(seconds * server.rate))
    windows = _choose_windows(server, max(upload_extents.values()) + wait_extent)
    grid, step = _choose_grid(server, windows.step, sum(link.task_rate for link in links.values())), windows.step
    window_bounds = {}
    for index, link in links.items() if len(links) > 1 else ():
        output = LinkOutput.create_truncated(grid, link.upload, link.task_rate, epsilon * _OTHER_FLOOR_RATIO)
        window_bounds[index] = output.bound_by_capacity(link.queue) if link.queue else output.bound_by_arrivals()
    total_work = Tail.from_function(server.total_work, windows.cell_bits, math.ceil(wait_extent / step) + 1)
    run_shifts = np.ceil(np.minimum((run_times - run_times[0]) / step, 2.0**40)).astype(np.intp)
    tails = {}
    for index, link in links.items():
        others = [(links[other].task_rate, bound) for other, bound in window_bounds.items() if other != index]
        own = LinkOutput.create_truncated(grid, link.upload, link.task_rate, epsilon * _OWN_FLOOR_RATIO)
        level_count = min(upload_cells := math.ceil(upload_extents[index] / step) + 1, _UPLOAD_LEVELS)
        stride = math.ceil(upload_cells / level_count)
        uploads = link.upload_and_run(run_times[0] + np.arange(level_count * stride + 1) * step) + overflow
        waits, totals = np.empty((level_count, len(total_work.values))), np.ones(len(uploads) + len(total_work.values))
        upload_tails = np.maximum(uploads[::stride], epsilon * _FLOOR_RATIO)
        fill_wait_tails(waits, stride, upload_tails, _collect_work(own, others, total_work), windows)
        _add_waits(totals, uploads[:-1], waits, stride, run_shifts, weights, np.empty(waits.shape[1]))
        tails[index] = _shift_tail(Tail.from_values(step, totals, monotone=False), run_times[0])
    return tails


def _choose_windows(server: TandemServer, extent: float) -> Windows:
    """Space the windows by about the wait's decay length, or by whole runs if all tasks have one size."""
    charge, step = server.charge, extent / _EXTENT_CELLS
    period = max(0.7 / (server.thetas[server.best_index] * server.rate), _MIN_PERIOD_CELLS * step)
    if not charge.is_constant:
        return Windows(step, round(period / step), 0, -charge.offset, step * server.rate, 0.0)
    size = float(bin_sizes(charge.size).upper[0])
    run_bits = server.parallelism * size
    run_count = max(round(period * server.rate / run_bits), 1)
    period_cells = math.ceil(run_count * run_bits / server.rate / step)
    cell_bits = run_count * run_bits / period_cells
    return Windows(cell_bits / server.rate, period_cells, period_cells // run_count, run_bits, cell_bits, size)


def _choose_grid(server: TandemServer, step: float, task_rate: float) -> WindowGrid:
    """Take exponents from under half the best one to several times the largest at which the server is stable."""
    thetas, excess = server.thetas, server.excess
    largest_work = server.charge.compute_work(bin_sizes(server.charge.size).upper[-1:])[0]
    stable_count = int(np.count_nonzero(task_rate * excess < thetas * server.rate))
    usable_count = int(np.count_nonzero(np.maximum(thetas * largest_work, task_rate * excess * step) < _MAX_EXPONENT))
    end = max(min(stable_count + 32, usable_count), 1)
    start = max(min(server.best_index, end) - 16, 0)
    indices = np.arange(start, end, max(math.ceil((end - start) / _THETA_COUNT), 1))
    return WindowGrid(server.charge, thetas[indices], excess[indices], step, _WINDOW_CELLS)


def _collect_work(own: LinkOutput, others: list[tuple[float, WindowBound]], total_work: Tail) -> WindowWork:
    """Combine the own link with `others`, each given by the type's task rate on it and the bound on its output."""
    grid = own.grid
    other_log_mgfs, poisson_rates = np.zeros((2, grid.length, len(grid.thetas)))
    for _, bound in others:
        other_log_mgfs += bound.log_mgfs
        poisson_rates += bound.poisson_rates
    log_tails = np.log(np.maximum(total_work.values[:-1], 1e-300))
    return WindowWork(
        grid.thetas,
        grid.excess,
        own.task_rate,
        float(sum(task_rate for task_rate, _ in others)),
        np.log(own.backlog_excess + own.busy_probabilities[:, None] + 1e-300),
        own.busy_probabilities,
        other_log_mgfs,
        poisson_rates,
        own.failure_probability + sum(bound.failure_probability for _, bound in others),
        np.max(log_tails + np.outer(grid.thetas, total_work.grid[1:]), axis=1, initial=0.0),
        float(total_work.values[-1]),
    )


def _shift_tail(tail: TailFunction, seconds: float) -> TailFunction:
    """Return the tail of the variable plus `seconds`."""
    return lambda times: tail(times - seconds)


@kernel
def _add_waits(
    totals: Floats, uploads: Floats, waits: Floats, stride: int, run_shifts: Integers, weights: Floats, mixed: Floats
) -> None:
    """Lower `totals[u + z]` to uploads[u] plus the wait's tail at z, where the upload's limit is u less the run."""
    for cell in range(len(uploads)):
        mixed[:] = uploads[cell]
        for size_class in range(len(weights)):
            row, weight = waits[max(cell - run_shifts[size_class], 0) // stride], weights[size_class]
            for wait_cells in range(len(mixed)):
                mixed[wait_cells] += weight * row[wait_cells]
        for wait_cells in range(len(mixed)):
            totals[cell + wait_cells] = min(totals[cell + wait_cells], mixed[wait_cells])
