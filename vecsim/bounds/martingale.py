"""The `martingale` bound on the work ahead of a task: each link's share, and a work decomposition at the server.

docs/bounds.md has the proof.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecsim.bounds.tails import Tail, TailFunction, compute_exponential_quantile, make_exponential_tail
from vecsim.bounds.traffic import CELLS, Traffic, invert_transform, round_up_to_cells
from vecsim.bounds.uploads import UploadBound
from vecsim.bounds.work import Charge, bin_sizes, choose_size_classes
from vecsim.core.arrays import Floats

_LOAD_MARGIN = 1e-14  # covers the rounding error of 1 - load
_MAX_SERIES_MEAN = 60
# Time cells come in runs of one width. Widths double from run to run at first, up to 1/256 of the horizon.
_RUN = 16
_WIDTHS = 2.0 ** np.minimum(np.maximum(np.arange(24), 1) - 17, -8)
_STARTS = np.cumsum(np.repeat(_WIDTHS, _RUN)) - np.repeat(_WIDTHS, _RUN)


class LinkInput(NamedTuple):
    """One link's input to a type's server queue.

    Attributes:
        upload: The link's upload time.
        task_rate: The type's tasks per second on this link.
        log_scales: With `thetas`, the `mgf` bound exp(log_scale - theta y) on the tail of the type's work on the link.
        thetas: Exponents, per bit.
    """

    upload: UploadBound
    task_rate: float
    log_scales: Floats
    thetas: Floats


def bound_work_ahead(
    link_inputs: list[LinkInput], charge: Charge, traffic: Traffic, rate: float, extent: float, floor: float
) -> TailFunction | None:
    """Bound the tail of the type's work on the links and at the server together, and so the work ahead of a task.

    Args:
        link_inputs: Each link that the type uses.
        charge: The work of one task.
        traffic: The type's charged work, from all links.
        rate: The server's rate for this type, in bit/s.
        extent: The grid's extent, in bits.
        floor: The smallest tail probability of interest.

    Returns:
        The tail as a function of bits, or None if the charged work overloads the server.
    """
    # The exact mean is required: near load 1, the mean of sizes that are rounded up exceeds the capacity.
    seconds_per_task = charge.mean_work / rate
    server_idle = 1 - traffic.task_rate * seconds_per_task - _LOAD_MARGIN
    if server_idle <= _LOAD_MARGIN or (queue := traffic.bound_backlog(rate, floor)) is None:
        return None
    step = extent / CELLS
    link_works = [
        (_bound_link_work(link_input, charge, step, floor * server_idle), link_input.task_rate)
        for link_input in link_inputs
    ]
    # An idle server would also be idle if only some of the links fed it. The longest tail gains most by coming last.
    link_works.sort(key=lambda pair: pair[0].values.sum())
    idle_work_tail, idle_probability = Tail(step, np.zeros(CELLS)), 1.0
    for work, task_rate in link_works:
        next_idle_probability = idle_probability - task_rate * seconds_per_task
        values = idle_work_tail.add_independent(work).values * idle_probability / (next_idle_probability - _LOAD_MARGIN)
        idle_work_tail, idle_probability = Tail.from_values(step, values), next_idle_probability
    total = idle_work_tail.add_independent(Tail.from_function(queue, step, CELLS))
    return lambda bits: total(bits - charge.offset)


def _bound_link_work(link_input: LinkInput, charge: Charge, step: float, floor: float) -> Tail:
    """Take the lower of the lattice bound and the `mgf` bound, which also decays below the lattice's rounding error."""
    extent = min(step * CELLS, compute_exponential_quantile(link_input.log_scales, link_input.thetas, floor))
    lattice = _compute_link_work_tail(link_input.upload, link_input.task_rate, charge, extent)
    chernoff = make_exponential_tail(link_input.log_scales, link_input.thetas)
    return Tail.from_function(lambda bits: np.minimum(lattice(bits), chernoff(bits)), step, CELLS)


def _compute_link_work_tail(upload: UploadBound, task_rate: float, charge: Charge, extent: float) -> Tail:
    """A FIFO link holds all that arrived after its oldest task, so exactly one task straddles any level of work."""
    _, bits, probabilities, overflow = bin_sizes(charge.size)
    work = charge.compute_work(bits)
    mean_work = float(work @ probabilities)
    if len(bits) == 1:  # the lattice is the size itself
        length = 2 ** math.ceil(math.log2(np.clip(2 * extent / mean_work, 64, 2**14)))
        step = mean_work
    else:
        # Each task is rounded up by a cell, so the length follows the number of tasks that the link can hold.
        max_task_count = min(extent / mean_work, task_rate * upload.horizon + 10)
        length = 2 ** math.ceil(math.log2(np.clip(40 * max_task_count, 2**10, 2**13)))
        step = 1.5 * extent / length
    classes = choose_size_classes(bits, 24)
    presence = upload.tail(_STARTS[:, None] * upload.horizon, classes)  # [time, class]
    work_cells = round_up_to_cells(work, step)
    fits = work_cells < length
    flat_cells = np.searchsorted(classes, bits[fits]) * length + work_cells[fits]
    counts = np.bincount(flat_cells, probabilities[fits], len(classes) * length).reshape(-1, length)
    size_transforms = counts.sum(axis=1, keepdims=True) - np.fft.rfft(counts)  # [class, frequency]
    exponent = -task_rate * size_transforms.sum(axis=0)[1:]
    if 0 < (expected_count := task_rate * counts.sum() * upload.horizon) < _MAX_SERIES_MEAN:
        integrals = _sum_poisson_series(presence, exponent, upload.horizon, expected_count)
    else:
        integrals = _integrate_exponential(presence, exponent, upload.horizon)
    transform = task_rate * np.einsum("cf,cf->f", size_transforms[:, 1:], integrals)
    widths = np.repeat(_WIDTHS, _RUN) * upload.horizon
    mean_cells = task_rate * float(widths @ presence @ (counts @ np.arange(length)))
    horizon_probability = upload.tail(np.array(upload.horizon), np.array(0.0))
    overflow_probability = task_rate * upload.horizon * (probabilities[~fits].sum() + overflow)
    task_count = task_rate * float(widths @ presence @ counts.sum(axis=1))
    values, error = invert_transform(np.insert(transform, 0, 0), mean_cells, task_count)
    return Tail.from_values(step, values + error + horizon_probability + overflow_probability, monotone=False)


def _integrate_exponential(presence: Floats, exponent: NDArray[np.complex128], horizon: float) -> np.ndarray:
    """Integrate presence[t, class] * exp(exponent * t), by [class, exponent]. Products replace the slow complex exp."""
    width = _WIDTHS[0]
    growth = np.expm1(exponent * width * horizon)
    cell = np.divide(growth, exponent, out=np.full_like(growth, width * horizon), where=exponent != 0)
    total, cells = np.zeros((presence.shape[1], 2 * len(exponent))), np.empty((_RUN, len(exponent)), complex)
    for run_width, weights in zip(_WIDTHS, np.split(presence, len(_WIDTHS)), strict=True):
        if run_width > width:
            width, cell, growth = run_width, cell * (2 + growth), growth * (2 + growth)
        for row in cells:
            row[:], cell = cell, cell + cell * growth
        total += weights.T @ cells.view(float)
    return total.view(complex)


def _sum_poisson_series(
    presence: Floats, exponent: NDArray[np.complex128], horizon: float, expected_count: float
) -> np.ndarray:
    """Compute `_integrate_exponential` as a series in the number of arrivals, which is faster if they are few.

    `expected_count` is their mean in `horizon` seconds. The omitted terms have a probability under 1e-20.
    """
    term_count = math.ceil(expected_count + 10 * math.sqrt(expected_count) + 14)
    means = expected_count * np.append(_STARTS[1:], 1.0)
    probabilities = np.cumprod(np.outer(1 / np.arange(1, term_count + 1), means), axis=0) * np.exp(-means)
    # In time, P(n arrivals) integrates to P(more than n arrivals) over the rate. The cells are summed by parts.
    weights = np.cumsum((probabilities @ -np.diff(presence, axis=0, append=0))[::-1], axis=0)[::-1]
    powers, size_transform = np.empty((term_count, len(exponent)), complex), 1 + exponent * horizon / expected_count
    powers[0] = horizon / expected_count
    for count in range(1, term_count):
        np.multiply(powers[count - 1], size_transform, out=powers[count])
    return (weights.T @ powers.view(float)).view(complex)
