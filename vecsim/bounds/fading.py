"""The upload time on a fading link, from the backlog's chain at block edges, rounded up throughout."""

import math

import numpy as np

from vecsim.bounds.exponents import compute_capacity_cdf, discretize_capacity
from vecsim.bounds.tails import NOISE, Tail, TailFunction, add_convolution, check_tail
from vecsim.bounds.traffic import Traffic
from vecsim.core.arrays import Floats, Integers
from vecsim.core.jit import inlined, kernel
from vecsim.models.links.shannon import ShannonLink

_CELLS, _LEVELS, _MAX_PHASES, _MAX_ITERATIONS = 1024, 72, 40, 300
_MAX_CAPACITY_CELLS = 8 * _CELLS


def choose_phase_count(link: ShannonLink, decay: float) -> int:
    """Return the steps per block, each short relative to 1 / `decay` seconds. It is 0 if a block is that short."""
    return min(int(link.coherence * decay / 0.06), _MAX_PHASES)


def compute_upload_tails(
    link: ShannonLink,
    traffic: Traffic,
    sizes: Floats,
    initial_bound: TailFunction,
    extent: float,
    phase_count: int,
    block_count: int,
) -> Floats:
    """Bound P(upload > k * coherence / phase_count) by [k, size], for a task that enters at a uniform phase.

    Args:
        link: The fading link.
        traffic: All traffic on it.
        sizes: The task's sizes in bits, ascending.
        initial_bound: Any bound on the tail of the backlog at a block's edge, as a function of bits.
        extent: The largest backlog on the grid, in bits.
        phase_count: The time steps in a block.
        block_count: The blocks over which the task is followed.
    """
    step, phase_duration = traffic.choose_aligned_step(extent / _CELLS), link.coherence / phase_count
    capacities, probabilities = discretize_capacity(link, _LEVELS)
    cells_per_phase = np.minimum(capacities * phase_duration / step, 2.0**40)
    served = np.outer(cells_per_phase, np.arange(phase_count + 1)).astype(np.intp)  # [level, phase]
    # Rounding the tail up to a multiple of a negligible probability leaves few masses, which makes the sums short.
    negligible = max(float(initial_bound(np.array(extent))) / 1000, 10 * NOISE)
    arrival_values = traffic.bound_arrivals_above(phase_duration, step, _CELLS).values
    arrivals = Tail.from_values(step, np.ceil(arrival_values / negligible) * negligible)

    def propagate_block(initial: Floats) -> Floats:
        tails = np.empty((len(capacities), phase_count + 1, _CELLS))
        _serve_block(tails, initial, served, arrivals.values, arrivals.masses, np.empty((3, _CELLS)))
        return tails

    from_empty = Tail.from_values(step, probabilities @ propagate_block(np.zeros(_CELLS))[:, -1])
    at_edge = _bound_edge_backlog(link, traffic, from_empty, initial_bound).values[::2]
    backlogs = propagate_block(at_edge)

    # Tails of the remaining work at later block edges, from -margin cells up.
    margin = math.ceil(sizes[-1] / step)
    size_cells = np.minimum(np.ceil(sizes / step).astype(np.intp), margin)
    tails = np.zeros(((block_count + 1) * phase_count + 1, len(sizes)))
    remaining_work = np.zeros((phase_count, margin + _CELLS))
    _add_first_block(tails, remaining_work, backlogs, served, probabilities, size_cells)
    block_masses = _compute_capacity_masses(link, step, margin + _CELLS)
    for block in range(block_count):
        _add_later_block(tails[block * phase_count :], remaining_work, served, probabilities, size_cells, margin)
        remaining_work = np.array([_subtract_capacity(row, block_masses) for row in remaining_work])
    check_tail(tails, monotone=False)
    return np.minimum.accumulate(np.minimum(tails[: block_count * phase_count + 1] / phase_count, 1.0))


def _bound_edge_backlog(link: ShannonLink, traffic: Traffic, from_empty: Tail, initial_bound: TailFunction) -> Tail:
    """Tighten `initial_bound`, a bound psi on the tail of the backlog at a block's edge.

    With N a block's arrivals minus its capacity, and B >= N its backlog from empty, the tail is at most
    P(B > y) - P(N > y) + E psi(y - N). The last term increases with N, so it takes N rounded up. The subtracted term
    takes N rounded down. Each iteration maps a bound to a bound, so stopping early is safe.
    """
    length, step = 2 * _CELLS, from_empty.step / 2
    capacity_masses = _compute_capacity_masses(link, step, _MAX_CAPACITY_CELLS)
    arrival_length = length + len(capacity_masses) - 1
    lead = min(len(capacity_masses) - 1, length)  # N is in cells from -lead up; psi is constant beyond `length`
    arrivals_above = traffic.bound_arrivals_above(link.coherence, step, arrival_length).values
    net_above = Tail.from_values(step, np.correlate(np.append(np.ones(lead), arrivals_above), capacity_masses))
    # Rounded up, each capacity is one cell larger, and the last one is infinite.
    arrivals_below = traffic.bound_arrivals_below(link.coherence, step, arrival_length)
    net_below = np.correlate(arrivals_below, np.append(0.0, capacity_masses[:-1]))
    peak_only = from_empty(np.arange(length) * step) * (1 + 1e-12) - net_below  # P(N <= y < B)
    check_tail(peak_only, monotone=False)
    within_block, net_masses = peak_only + net_above.values[lead:], net_above.masses
    values = Tail.from_function(initial_bound, step, length).values
    for _ in range(_MAX_ITERATIONS):
        total = np.zeros(lead + length)
        add_convolution(total, net_masses, np.append(values, np.full(lead, values[-1])))
        lower = np.minimum.accumulate(np.minimum(values, within_block + total[lead:]))
        values, has_converged = lower, (lower > 0.998 * values)[: length * 3 // 4].all()
        if has_converged:
            break
    return Tail.from_values(step, values)


def _compute_capacity_masses(link: ShannonLink, step: float, max_cells: int) -> Floats:
    """Return the distribution of one block's capacity in cells of `step` bits, rounded down."""
    below = compute_capacity_cdf(link, np.arange(max_cells) * step / link.coherence)
    return np.diff(below[below < 1 - 1e-6], append=1.0)


def _subtract_capacity(tail: Floats, block_masses: Floats) -> Floats:
    return np.correlate(np.append(tail, np.full(len(block_masses) - 1, tail[-1])), block_masses)


@kernel
def _serve_block(
    tails: Floats, initial: Floats, served: Integers, arrivals: Floats, masses: Floats, scratch: Floats
) -> None:
    """Fill `tails[level, phase]` with the backlog's tail. In each step the link sends before the step's arrivals.

    `served` is rounded down from the block's start, so a busy period that starts later receives up to one cell of
    excess service in `state`. To compensate, the last service in each of `tails` is one cell smaller.
    """
    state, unsent, convolved = scratch[0], scratch[1], scratch[2]
    for level in range(len(tails)):
        for cell in range(len(state)):
            tails[level, 0, cell] = state[cell] = initial[cell]
        for phase in range(1, tails.shape[1]):
            shift = served[level, phase] - served[level, phase - 1]
            busy_probability = _get_tail_value(state, shift - 1)
            for cell in range(len(state)):
                unsent[cell], convolved[cell] = _get_tail_value(state, cell + shift), 0.0
            add_convolution(convolved, masses, unsent)
            for cell in range(len(state)):
                state[cell] = arrivals[cell] + convolved[cell]
                carried = masses[cell] * busy_probability + (convolved[cell - 1] if cell else 0.0)
                tails[level, phase, cell] = arrivals[cell] + carried


@kernel
def _add_first_block(
    tails: Floats, remaining_work: Floats, backlogs: Floats, served: Integers, probabilities: Floats, sizes: Integers
) -> None:
    """A task is taken to enter at the end of its step, and the step counts as part of its upload."""
    phase_count, margin = len(remaining_work), remaining_work.shape[1] - backlogs.shape[2]
    for phase in range(1, phase_count + 1):
        for size in range(len(sizes)):
            tails[0, size] += 1.0
        for level in range(len(probabilities)):
            backlog = backlogs[level, phase]
            for elapsed_phases in range(phase_count - phase):
                for size in range(len(sizes)):
                    tails[1 + elapsed_phases, size] += probabilities[level] * _get_tail_value(
                        backlog, served[level, elapsed_phases] - sizes[size]
                    )
            for cell in range(remaining_work.shape[1]):
                remaining_work[phase - 1, cell] += probabilities[level] * _get_tail_value(
                    backlog, cell - margin + served[level, phase_count - phase]
                )


@kernel
def _add_later_block(
    tails: Floats, remaining_work: Floats, served: Integers, probabilities: Floats, sizes: Integers, margin: int
) -> None:
    phase_count = len(remaining_work)
    for phase in range(1, phase_count + 1):
        for elapsed_phases in range(phase_count):
            row = tails[1 + phase_count - phase + elapsed_phases]
            for level in range(len(probabilities)):
                for size in range(len(sizes)):
                    row[size] += probabilities[level] * _get_tail_value(
                        remaining_work[phase - 1], margin + served[level, elapsed_phases] - sizes[size]
                    )


@inlined
def _get_tail_value(tail: Floats, cell: int) -> float:
    return tail[min(cell, len(tail) - 1)] if cell >= 0 else 1.0
