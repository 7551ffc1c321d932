"""The stages of jittered and renewal sources, and of tasks whose values are not just a draw of their size."""

import math

import numpy as np

from vecsim.core.arrays import Record, Records
from vecsim.core.jit import compile_stage, inlined, outlined, stage
from vecsim.core.rng import (
    CYCLE,
    derive_key,
    draw_from_alias_table,
    draw_uniform,
    get_cycle_value,
)
from vecsim.engine import state
from vecsim.engine.arrivals import draw_cycles
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_task_uniform, draw_task_value, get_tape, label_task
from vecsim.engine.state import CYCLES, FIRST_GAP, JITTERED, PERIODIC, RENEWAL, SIZE, TIMING, TRACE, Model, Replicas
from vecsim.engine.trace_arrivals import get_trace_row

# The indices of the draws with which a source starts. A renewal source's gaps have the indices from 0.
_FIRST_GAP_DRAW, _FRACTION_DRAW, _POSITION_DRAW = -1, -2, -3
NO_GRID_POINT, NO_GAP = -(2**62), -1
DRAWN_GAP_INDEX = 2**60  # of the gap of a redirected renewal source that is its `drawn_gap`
UNDRAWN_POSITION = -1  # in its cycles, of a redirected source before its first task


def bind_source_stages(model: Model, replica: Replicas) -> None:
    """Write the address of each stage that the task types use into `model.kernels`. `replica` is one row."""
    types, key, source = model.types, np.uint64(0), np.zeros(1, state.SOURCE)[0]
    draws, addresses = (types[0], model.task_distributions[0], model.alias_tables), model.kernels["address"]
    has_timing = np.isin(types["source"], (JITTERED, RENEWAL)).any()
    if has_timing or (types["cycle_length"] > 1).any():
        addresses[state.START_SOURCE] = compile_stage(start_source, *draws, source, key, key, 0, 0.0)
    if has_timing:
        addresses[state.ADVANCE_SOURCE] = compile_stage(advance_source, *draws, source, 0.0)
    if types["has_own_values"].any():
        arguments = model.kernels, replica.sources, replica.state, replica.tasks[0]
        addresses[state.ASSIGN_TASK_VALUES] = compile_stage(assign_task_values, *draws, *arguments)


@stage
def start_source(
    task_type: Record,
    distributions: Records,
    alias_tables: Records,
    source: Record,
    timer_key: np.uint64,
    phase_key: np.uint64,
    start_index: int,
    now: float,
) -> float:
    """Draw a source's position in its cycles. If it is jittered or renewal, return the time of its first task.

    Args:
        task_type: The type of the source.
        distributions: The type's row of `task_distributions`.
        alias_tables: Those of the model.
        source: To be initialized.
        timer_key: The source's own key.
        phase_key: The source's own key for its phase, which `environment_seed` fixes.
        start_index: It differs each time that the vehicle enters.
        now: In seconds.
    """
    key, is_periodic = derive_key(timer_key, -2 - start_index), task_type.source in (PERIODIC, JITTERED)
    gap_index, time = NO_GAP, math.inf
    if task_type.source == JITTERED:
        source.stream_key, source.stream_index = key, NO_GRID_POINT
        source.grid_origin = now + draw_uniform(phase_key, start_index) * (1 / task_type.rate)
        time = advance_jittered_source(task_type, distributions[TIMING], alias_tables, source, now)
    elif task_type.source == RENEWAL:
        source.stream_key, source.stream_index = key, 0
        gap_index, gap = draw_first_gap(distributions, alias_tables, key)
        time = now + draw_uniform(key, _FRACTION_DRAW) * gap
    u = draw_uniform(derive_key(phase_key, -2 - start_index) if is_periodic else key, _POSITION_DRAW)
    set_cycle_position(task_type, distributions, source, gap_index, u)
    return time


@inlined
def draw_first_gap(distributions: Records, alias_tables: Records, key: np.uint64) -> tuple[int, float]:
    """Return a renewal source's gap that holds a given time: its index in a cycle or else NO_GAP, and its length."""
    gaps = distributions[FIRST_GAP]
    gap_index = draw_from_alias_table(alias_tables, gaps.first, gaps.count, draw_uniform(key, _FIRST_GAP_DRAW))
    return gap_index if distributions[TIMING].family == CYCLE else NO_GAP, alias_tables[gaps.first + gap_index].value


@inlined
def set_cycle_position(task_type: Record, distributions: Records, source: Record, gap_index: int, u: float) -> None:
    """Select with the uniform draw `u` among the positions that follow `gap_index`, or among all for NO_GAP."""
    step = 1 if gap_index == NO_GAP else distributions[FIRST_GAP].count
    source.cycle_position = gap_index + 1 + step * int(u * (task_type.cycle_length // step))


@stage
def advance_source(
    task_type: Record, distributions: Records, alias_tables: Records, source: Record, time: float
) -> float:
    """Return the time of the task of a jittered or renewal source that follows its task at `time`."""
    timing = distributions[TIMING]
    if task_type.source == JITTERED:
        return advance_jittered_source(task_type, timing, alias_tables, source, time)
    if timing.family == CYCLE:
        return time + get_cycle_value(timing, alias_tables, source.cycle_position)
    source.stream_index += 1
    if source.stream_index - 1 == DRAWN_GAP_INDEX:
        return time + source.drawn_gap
    return time + draw_timing(timing, alias_tables, source, source.stream_index - 1)


@stage
def assign_task_values(
    task_type: Record,
    distributions: Records,
    alias_tables: Records,
    kernels: Records,
    sources: Records,
    replica_state: Record,
    task: Record,
) -> None:
    """Replace the bits, cycles and deadline of a new task with those of its type's cycles, draws and trace."""
    position = 0
    if task_type.cycle_length > 1:
        source = sources[task.vehicle, task.type]
        if source.cycle_position == UNDRAWN_POSITION:
            label_task(source.tape, task)
            u = draw_task_uniform(source.tape, labels.CYCLE_POSITION, task.type, source.stream_key, _POSITION_DRAW)
            source.cycle_position = task_type.peak_position + int(u * task_type.cycle_length)
        position, source.cycle_position = source.cycle_position, source.cycle_position + 1
    if distributions[SIZE].family == CYCLE:
        task.bits = get_cycle_value(distributions[SIZE], alias_tables, position)
    if task_type.source == TRACE:
        row = get_trace_row(kernels, task_type, sources[0, task.type].row_index - 1)
        task.bits = task.bits if math.isnan(row.bits) else row.bits
        task.deadline = task.deadline if math.isnan(row.deadline) else row.deadline
        if not math.isnan(row.cycles):
            task.cycles = row.cycles
            return
    if not task_type.draws_cycles:
        task.cycles = task.bits * task_type.cycles_per_bit
    elif distributions[CYCLES].family == CYCLE:
        task.cycles = get_cycle_value(distributions[CYCLES], alias_tables, position)
    else:
        task.cycles = draw_cycles(distributions[CYCLES], alias_tables, replica_state, task)


@outlined
def advance_jittered_source(
    task_type: Record, jitter: Record, alias_tables: Records, source: Record, time: float
) -> float:
    """Move `stream_index` from the grid point of the task at `time` to that of the next task, and return its time.

    Tasks are ordered by time, and then by grid point. A draw depends only on its grid point, so the candidates are
    drawn again for each task, and not stored.
    """
    period, previous_index = 1 / task_type.rate, source.stream_index
    if previous_index != NO_GRID_POINT and task_type.largest_jitter - task_type.smallest_jitter < period:
        source.stream_index = previous_index + 1
        return max(_displace_grid_point(jitter, alias_tables, source, previous_index + 1, period), time)
    index, next_time = math.floor((time - source.grid_origin - task_type.largest_jitter) / period), math.inf
    while source.grid_origin + index * period + task_type.smallest_jitter < next_time:
        candidate = _displace_grid_point(jitter, alias_tables, source, index, period)
        if candidate < next_time and (candidate > time or (candidate == time and index > previous_index)):
            next_time, source.stream_index = candidate, index
        index += 1
    return next_time


@inlined
def _displace_grid_point(jitter: Record, alias_tables: Records, source: Record, index: int, period: float) -> float:
    if source.tape:
        get_tape(source.tape, 0).time = source.grid_origin + index * period
    return source.grid_origin + index * period + draw_timing(jitter, alias_tables, source, index)


@inlined
def draw_timing(distribution: Record, alias_tables: Records, source: Record, index: int) -> float:
    """Return a source's jitter or gap `index`."""
    type_index = get_tape(source.tape, 0).owner if source.tape else 0  # the caller has labelled the source
    return draw_task_value(source.tape, labels.TIMING, type_index, distribution, alias_tables, source.stream_key, index)
