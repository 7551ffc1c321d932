"""The tape: it makes each labelled draw from a proposal distribution, remembers it, and logs it.

A *channel* is the draws of one kind, owner and relation. It divides the unit interval into bins. A *component* gives
each bin a probability in each zone of time, and the zones reach to random lags from the tagged task. The log holds each
draw's side, channel, bin and lag, from which the likelihood under any component follows.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecsim.core.arrays import Booleans, Floats, Integers, Record, Records, to_int64
from vecsim.core.jit import inlined, outlined, stage
from vecsim.core.jit.array_table import define_array_table_access
from vecsim.core.rng import convert_to_uniform, derive_key, draw_exponential, draw_uniform
from vecsim.engine.access import select_link
from vecsim.engine.cellular.fading import FADING, convert_to_nakagami
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import (
    NO_VEHICLE,
    OTHER_SITE,
    OWN_SITE,
    OWN_TASK,
    OWN_VEHICLE,
    TAGGED_SERIAL,
    draw_task_uniform,
    get_tape,
    label_draws,
)
from vecsim.engine.state import BUFFERED_CANDIDATES, SOURCE, define_record

BIN_COUNT = 64
# The sides of the tagged task. Those are also zones of a component, as is NEAR, the last part of BEFORE.
BEFORE, AFTER, NEAR = range(ZONE_COUNT := 3)
# A lag bin, a log entry's low byte, is the leading bits of the float 1 + lag / `lag_unit`: 8 bins to each doubling.
LAG_BIN_COUNT, LAG_BITS = 192, 8
_LAG_SHIFT = 52 - 3
_FIRST_LAG_BIN = int(np.float64(1).view(np.int64)) >> _LAG_SHIFT
LAG_EDGES = ((_FIRST_LAG_BIN + np.arange(LAG_BIN_COUNT + 1)) << _LAG_SHIFT).view(np.float64) - 1
# How the tagged task gets its Palm distribution: it is an extra candidate of the Poisson stream, one grid point of a
# periodic source, or the n-th arrival in a short interval, for a random n.
INSERTED, ON_GRID, COUNTED = range(3)
NO_CHANNEL = -1
CANDIDATE_COUNT = 2**16  # more than a controller can look ahead to

MEMO = define_record(identity="u8", stamp="u8", value="f8")
CANDIDATE = define_record(type_draw="f8", vehicle_draw="f8", following_gap="f8")
RANKED_VEHICLE = define_record(
    vehicle="i8",
    site_start="i8",  # these two are the range of its site's vehicles
    site_stop="i8",
    handover_time="f8",  # near the tagged task, in the plain run; or 0
)


class TapeArrays(NamedTuple):
    """The arrays of one tape."""

    channels: Integers  # [kind, owner, relation]: an index, or NO_CHANNEL for a nominal draw
    edges: Floats  # [channel, bin + 1]
    component_cumulative: Floats  # [component + 1]
    bin_cumulative: Floats  # [component * zone, channel, bin + 1]
    is_tilted: Booleans  # [component * zone, channel]
    extent_cumulative: Floats  # [component * zone, lag bin + 1]
    memo: Records
    log: NDArray[np.uint32]
    relations: NDArray[np.uint8]  # [vehicle]
    ranked_vehicles: Records  # those that are present, by site
    crowd_survivals: Floats  # [site, count]: the probability of more other vehicles in its cell
    blockage_chains: Records  # [vehicle, link]
    candidates: Records  # [serial modulo CANDIDATE_COUNT]
    type_cumulative: Floats  # [type + 1]
    type_draws: Floats  # [type]: one that selects it in the engine's alias table
    nakagami_shapes: Floats  # [table]
    nakagami_tables: Records  # [table]


_FLOAT = np.dtype("f8")
LAYOUT = {
    "channels": (np.dtype("i8"), 3),
    "edges": (_FLOAT, 2),
    "component_cumulative": (_FLOAT, 1),
    "bin_cumulative": (_FLOAT, 3),
    "is_tilted": (np.dtype("?"), 2),
    "extent_cumulative": (_FLOAT, 2),
    "memo": (MEMO, 1),
    "log": (np.dtype("u4"), 1),
    "relations": (np.dtype("u1"), 1),
    "ranked_vehicles": (RANKED_VEHICLE, 1),
    "crowd_survivals": (_FLOAT, 2),
    "blockage_chains": (SOURCE, 2),
    "candidates": (CANDIDATE, 1),
    "type_cumulative": (_FLOAT, 1),
    "type_draws": (_FLOAT, 1),
    "nakagami_shapes": (_FLOAT, 1),
    "nakagami_tables": (FADING, 1),
}
load_tape_arrays = define_array_table_access(TapeArrays, LAYOUT)  # takes `record.arrays` and 0


@stage
def draw_on_tape(tape: np.uint64, key: np.uint64, index: int) -> float:
    """Return the labelled draw `index` of `key`. A repeated call gives the same value, whatever its label."""
    record, bits = get_tape(tape, 0), derive_key(key, index)
    # The draws of one stream are neighbours in the memo, which suits the cache.
    memo, slot = load_tape_arrays(record.arrays, 0).memo, (key + np.uint64(index)) & record.memo_mask
    while memo[slot].stamp == record.stamp:
        if memo[slot].identity == bits:
            return memo[slot].value
        slot = (slot + (bits | np.uint64(1))) & record.memo_mask
    value = _make_draw(tape, bits)
    if record.memo_count <= record.memo_mask >> np.uint64(1):
        memo[slot].identity, memo[slot].stamp, memo[slot].value = bits, record.stamp, value
        record.memo_count += np.uint64(1)
    if record.memo_count > record.memo_mask >> np.uint64(1):  # a nominal draw repeats without the memo
        record.log_limit = 0
    return value


@stage
def draw_gain_on_tape(tape: np.uint64, key: np.uint64, nakagami_m: float) -> float:
    """Return a labelled Nakagami power gain, by inversion."""
    arrays, table_index = load_tape_arrays(get_tape(tape, 0).arrays, 0), 0
    while arrays.nakagami_shapes[table_index] != nakagami_m:
        table_index += 1
    return convert_to_nakagami(arrays.nakagami_tables[table_index], -math.log1p(-draw_on_tape(tape, key, 0)))


@stage
def draw_candidate(state: Record, serial: int, time: float) -> None:
    """Put the draws of the Poisson candidate `serial`, which arrives at `time`, last in the buffers of `state`."""
    record = get_tape(state.tape, 0)
    candidate = load_tape_arrays(record.arrays, 0).candidates[serial % CANDIDATE_COUNT]
    if serial >= record.next_serial:
        record.next_serial = serial + 1
        if record.is_next_tagged:
            record.tagged_serial, time = serial, record.anchor_time
        _draw_type_and_vehicle(state.tape, candidate, time)
        candidate.following_gap = _draw_gap(state.tape, time, state.candidate_rate)
    last = BUFFERED_CANDIDATES - 1
    state.type_draws[last], state.vehicle_draws[last] = candidate.type_draw, candidate.vehicle_draw
    state.following_gaps[last] = candidate.following_gap
    record.serial, record.vehicle, record.time, record.link = serial, NO_VEHICLE, time, 0  # for a look-ahead


@stage
def announce_on_tape(
    state: Record, flows: Records, serial: int, type_index: int, vehicle_index: int, time: float
) -> None:
    """Do the work of `announce_arrival`."""
    record = get_tape(state.tape, 0)
    arrays = load_tape_arrays(record.arrays, 0)
    is_counted = record.remaining_order > 0 and type_index == record.tagged_type
    is_counted &= record.counted_from <= time < record.counted_until
    if is_counted and arrays.relations[vehicle_index] <= record.counted_relation:
        record.remaining_order -= 1
        if not record.remaining_order:
            record.tagged_serial, record.tagged_vehicle = serial, vehicle_index
            record.tagged_time, arrays.relations[vehicle_index] = min(record.tagged_time, time), OWN_VEHICLE
    state.is_tagging = serial == record.tagged_serial
    if state.is_tagging:
        record.arrival_time = time
    record.serial, record.vehicle, record.time, record.link = serial, vehicle_index, time, 0
    owner = (type_index + 1) * record.link_count - 1
    if record.link_count > 1 and arrays.channels[labels.SIZE, owner, OWN_SITE] != NO_CHANNEL and not state.is_tagging:
        u = draw_task_uniform(state.tape, labels.ROUTE, type_index, state.route_key, serial)
        record.link = min(select_link(flows[record.site, type_index], u), record.link_count - 1)


@outlined
def draw_once(tape: np.uint64, kind: int, owner: int, vehicle: int, time: float) -> float:
    """Return a new labelled draw, which nothing asks for again."""
    label_draws(tape, kind, owner, vehicle, time)
    return _make_draw(tape, derive_key(get_tape(tape, 0).key, count_draw(get_tape(tape, 0))))


@inlined
def count_draw(record: Record) -> int:
    """Return an unused index of the stream `record.key`."""
    record.draw_count += 1
    return record.draw_count


@inlined
def find_interval(cumulative: Floats, u: float) -> int:
    """Return the last index, other than the final one, at which the increasing `cumulative` is at most `u`."""
    index = 0
    for position in range(1, len(cumulative) - 1):
        index += cumulative[position] <= u
    return index


@inlined
def _find_bin(cumulative: Floats, u: float) -> int:
    """Return `find_interval` for BIN_COUNT intervals, as two counts of 8 that have no branch."""
    group = offset = 0
    for position in range(1, 8):
        group += cumulative[8 * position] <= u
    for position in range(1, 8):
        offset += cumulative[np.uint64(8 * group + position)] <= u
    return 8 * group + offset


@inlined
def _make_draw(tape: np.uint64, bits: np.uint64) -> float:
    record, u = get_tape(tape, 0), convert_to_uniform(bits)
    arrays, relation, time = load_tape_arrays(record.arrays, 0), OWN_SITE, record.time
    if record.serial == record.tagged_serial or record.serial == TAGGED_SERIAL:
        relation, time = OWN_TASK, record.anchor_time
    elif record.vehicle != NO_VEHICLE:
        relation = to_int64(arrays.relations[record.vehicle])
    if relation >= OTHER_SITE or record.log_length >= record.log_limit:
        return u
    owner = record.owner * record.link_count + record.link if record.kind == labels.SIZE else record.owner
    channel = arrays.channels[record.kind, owner, relation]
    if channel == NO_CHANNEL:
        return u

    side, lag = BEFORE, record.anchor_time - time
    if not lag or time >= record.tagged_time or record.serial > record.tagged_serial:
        side, lag = AFTER, time - record.tagged_time
    lag_bits = np.float64(1 + max(lag, 0.0) / record.lag_unit).view(np.int64)
    lag_bin = min((lag_bits >> _LAG_SHIFT) - _FIRST_LAG_BIN, LAG_BIN_COUNT - 1)
    zone = NEAR if side == BEFORE and lag_bin <= record.extents[NEAR] else side
    edges, row = arrays.edges[channel], ZONE_COUNT * record.component + zone
    if lag_bin <= record.extents[side] and arrays.is_tilted[row, channel]:
        bin_index = _find_bin(arrays.bin_cumulative[row, channel], u)
        u = min(edges[bin_index] + draw_uniform(bits, 0) * (edges[bin_index + 1] - edges[bin_index]), 1 - 2.0**-53)
    else:
        bin_index = _find_bin(edges, u)
    arrays.log[record.log_length] = ((side * len(arrays.edges) + channel) * BIN_COUNT + bin_index) << LAG_BITS | lag_bin
    record.log_length += 1
    return u


@inlined
def _draw_type_and_vehicle(tape: np.uint64, candidate: Record, time: float) -> None:
    """The vehicles of the tagged task's site are the first `site_fraction` of those that are present."""
    record = get_tape(tape, 0)
    arrays, fraction = load_tape_arrays(record.arrays, 0), record.site_fraction
    if record.is_next_tagged:
        candidate.type_draw, candidate.vehicle_draw = arrays.type_draws[record.tagged_type], record.tagged_position
    elif record.is_next_at_site:
        type_index = find_interval(arrays.type_cumulative, draw_once(tape, labels.TYPE, 0, NO_VEHICLE, time))
        candidate.type_draw = arrays.type_draws[type_index]
        candidate.vehicle_draw = fraction * draw_once(tape, labels.VEHICLE, 0, NO_VEHICLE, time)
    else:
        candidate.type_draw = draw_uniform(record.key, count_draw(record))
        position = fraction + (1 - fraction) * draw_uniform(record.key, count_draw(record))
        candidate.vehicle_draw = min(position, 1 - 2.0**-53)


@inlined
def _draw_gap(tape: np.uint64, time: float, rate: float) -> float:
    """Return the gap to the next candidate of either stream, or to the tagged task, at a total rate of 1."""
    record = get_tape(tape, 0)
    fraction = record.site_fraction
    if record.is_next_at_site or record.is_next_tagged or record.remaining_site_gap < 0:
        record.remaining_site_gap = -math.log(draw_once(tape, labels.GAP, 0, NO_VEHICLE, time)) / fraction
    gap = record.remaining_site_gap
    if fraction < 1:
        gap = min(gap, draw_exponential(record.key, count_draw(record)) / (1 - fraction))
    record.is_next_at_site = gap == record.remaining_site_gap
    record.remaining_site_gap -= gap
    record.is_next_tagged = record.is_armed and time + gap / rate >= record.anchor_time
    if record.is_next_tagged:
        record.is_armed, gap = False, (record.anchor_time - time) * rate
    return gap
