"""How the engine says what a draw is for, when its draws are redirected.

A `tape` is the address of a TAPE record. It is 0 in an ordinary run, where each function here is the plain draw.
"""

import numpy as np

from vecsim.core.arrays import Record, Records, to_int64
from vecsim.core.jit import inlined, outlined
from vecsim.core.jit.intrinsics import call_function, call_stage
from vecsim.core.jit.record_address import define_record_access
from vecsim.core.rng import CONSTANT, draw_from_distribution, draw_redirected, draw_uniform, invert_distribution
from vecsim.engine.state import define_record

# The kinds of draw. A draw near 0 gives a large value, a small gain, or the occurrence of an event.
# These have no owner.
GAP, TYPE, VEHICLE, TAGGED_SITE, TAGGED_VEHICLE, TAGGED_ORDER, TAGGED_TIME, LINE_OF_SIGHT, CROWDING = range(9)
# These belong to a task type. A size belongs to a type and the link that its task is expected to take.
SIZE, CYCLES, RESULT, ROUTE, DUPLICATION, TIMING, PHASE, CYCLE_POSITION = range(9, 17)
SOURCE_STATE, ON_TIME, OFF_TIME = range(17, 20)
# These belong to a link.
BLOCKAGE_STATE, BLOCKED_TIME, CLEAR_TIME = range(20, 23)
ACCESS, FADING, RATE, BACKOFF, BLOCK_ERROR, SHADOWING, BLOCKER = range(23, 30)
KIND_COUNT = 30
# Whom a draw concerns: the tagged task, its vehicle, or its site. Draws for any other vehicle are not redirected.
OWN_TASK, OWN_VEHICLE, OWN_SITE, OTHER_SITE, ABSENT = range(5)
NO_VEHICLE, NO_SERIAL = -1, -(2**62)
TAGGED_SERIAL = NO_SERIAL + 1  # stands for that of the tagged task

TAPE = define_record(
    draw_stage="u8",  # first, for `draw_redirected`
    gain_stage="u8",
    candidate_stage="u8",
    arrival_stage="u8",
    source_stage="u8",
    crowding_stage="u8",  # or 0
    arrays="u8",  # the address of the table of `TapeArrays`
    # The label of the next draws.
    kind="i8",
    owner="i8",
    vehicle="i8",
    serial="i8",
    time="f8",
    link="i8",  # that the announced task is expected to take
    # What holds for every window.
    link_count="i8",
    tagged_type="i8",
    tagging="i8",  # see `tape`
    counted_s="f8",  # under COUNTED
    type_probability="f8",  # of a candidate, under INSERTED
    has_focus_site="?",  # otherwise every vehicle counts as one of the tagged task's site
    redraws_phases="?",
    redraws_fields="?",
    first_time="f8",  # a task that is due outside these times is not measured
    last_time="f8",
    # The proposal.
    component="i8",
    extents=("i8", 3),  # the last lag bin of each zone
    # The draws so far.
    key="u8",
    draw_count="i8",
    stamp="u8",  # of this window's entries in the memo
    memo_mask="u8",
    memo_count="u8",
    log_length="i8",
    log_limit="i8",  # later draws are nominal
    lag_unit="f8",
    # The tagged task.
    anchor_time="f8",  # when it is due
    tagged_time="f8",  # the same, or infinity until it is selected
    tagged_serial="i8",
    tagged_vehicle="i8",
    tagged_position="f8",  # the draw that selects that vehicle
    handover_time="f8",
    site="i8",
    start_count="i8",  # of the vehicles that were present when the window started
    intensity="f8",  # the tasks per second that it stands for
    arrival_time="f8",  # or infinity
    is_measured="?",
    is_armed="?",  # the next gap that crosses `anchor_time` ends there
    remaining_order="i8",  # of a timer's task: the arrivals to count, from `counted_from` to `counted_until`,
    counted_relation="i8",  # of vehicles that are at least this close
    counted_from="f8",
    counted_until="f8",
    # The Poisson stream, as the sum of that of the site and that of all others. Gaps are at a total rate of 1.
    site_fraction="f8",
    remaining_site_gap="f8",
    is_next_at_site="?",
    is_next_tagged="?",
    next_serial="i8",
)
get_tape = define_record_access(TAPE)


@inlined
def label_draws(tape: np.uint64, kind: int, owner: int, vehicle: int, time: float) -> None:
    """Label the next draws, which concern no single task. `vehicle` may be NO_VEHICLE, for the whole site."""
    record = get_tape(tape, 0)
    record.kind, record.owner, record.vehicle, record.serial, record.time = kind, owner, vehicle, NO_SERIAL, time


@inlined
def label_task(tape: np.uint64, task: Record) -> None:
    """Attribute the next draws to `task`, if there is a tape."""
    if tape:
        record = get_tape(tape, 0)
        record.vehicle, record.serial, record.time = task.vehicle, task.serial, task.arrival_time


@inlined
def announce_arrival(
    state: Record, flows: Records, serial: int, type_index: int, vehicle_index: int, time: float
) -> None:
    """Attribute the next draws to a task that is about to be created, if there is a tape. It may be the tagged one."""
    if state.tape:
        arguments = state, flows, serial, to_int64(type_index), to_int64(vehicle_index), time
        call_stage(get_tape(state.tape, 0).arrival_stage, arguments)


@inlined
def draw_task_uniform(tape: np.uint64, kind: int, owner: int, key: np.uint64, serial: int) -> float:
    """Return `draw_uniform(key, serial)`, for the labelled task."""
    if not tape:
        return draw_uniform(key, serial)
    record = get_tape(tape, 0)
    record.kind, record.owner = kind, owner
    return draw_redirected(tape, key, serial)


@inlined
def draw_task_value(
    tape: np.uint64, kind: int, owner: int, distribution: Record, alias_tables: Records, key: np.uint64, index: int
) -> float:
    """Return `draw_from_distribution`, for the labelled task."""
    if distribution.family != CONSTANT and tape:
        return _redirect_value(tape, to_int64(kind), to_int64(owner), distribution, alias_tables, key, index)
    return draw_from_distribution(distribution, alias_tables, key, index)


@inlined
def draw_vehicle_uniform(
    tape: np.uint64, kind: int, owner: int, vehicle: int, time: float, key: np.uint64, index: int
) -> float:
    """Return `draw_uniform(key, index)`, for `vehicle` at `time`."""
    if not tape:
        return draw_uniform(key, index)
    label_draws(tape, kind, owner, vehicle, time)
    return draw_redirected(tape, key, index)


@inlined
def draw_own_task_uniform(tape: np.uint64, kind: int, owner: int, key: np.uint64) -> float:
    """Return a redirected draw that belongs to the tagged task, even before that has arrived."""
    get_tape(tape, 0).serial = TAGGED_SERIAL
    return draw_task_uniform(tape, kind, owner, key, 0)


@inlined
def label_block(tape: np.uint64, kind: int, queue: Record, vehicle: int, start_time: float) -> None:
    """Label the draws of the block of `queue` from `start_time`, with its time that is nearest to the tagged task."""
    time = min(max(get_tape(tape, 0).anchor_time, start_time), start_time + queue.coherence_ns / 1e9)
    label_draws(tape, kind, queue.link_index, vehicle if queue.fades_per_vehicle else NO_VEHICLE, time)


@inlined
def draw_redirected_gain(tape: np.uint64, key: np.uint64, nakagami_m: float) -> float:
    """Return a labelled Nakagami power gain."""
    return call_function(get_tape(tape, 0).gain_stage, (tape, key, nakagami_m))


@outlined
def _redirect_value(
    tape: np.uint64, kind: int, owner: int, distribution: Record, alias_tables: Records, key: np.uint64, index: int
) -> float:
    return invert_distribution(distribution, alias_tables, draw_task_uniform(tape, kind, owner, key, index))
