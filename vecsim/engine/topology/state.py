"""What following vehicles one by one adds to the engine's memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecsim.core.arrays import RecordPerReplica, Records
from vecsim.engine import state
from vecsim.engine.containers.fifo import FIFO_FIELDS
from vecsim.engine.state import define_record, overlay_fields
from vecsim.models.links import ieee80211p

CAUSES = ("coverage", "handover", "access", "link", "server", "grant", "scheduling", "retransmission", "downlink")
COVERAGE, HANDOVER, ACCESS, LINK, SERVER, GRANT, SCHEDULING, RETRANSMISSION, DOWNLINK = range(len(CAUSES))
RANDOM_LOS, ALWAYS_LOS, NEVER_LOS = range(3)
LOS_FIELD = 0  # the line of sight is geometry, so all links of a site share its random field
EVERY = -1  # site, link or type
NO_SITE = -1
NEVER_NS = 2**62
LINK_SUBSTREAMS = 2**32  # a vehicle's substream for the k-th link of a kind is offset by k times this

WAVES = 24  # in a random field
CELLS = 96  # along each side of the map of misses
LEVELS, LEVELS_UNDER_DEADLINE = 40, 32  # of the coarse histogram that each site keeps

_TASK = define_record(  # two cache lines
    state.TASK,
    drop_cause="u1",  # if it is dropped before the server; after an `nr` link, its longest stage there
    uncovered_seconds="f4",
    interrupted_seconds="f4",  # in handovers
    abandoned_seconds="f4",  # in queues that it had to leave
    previous="u4",  # in a plain link queue, or in the buffer of a cellular link
    next_in_station="u4",  # among its vehicle's tasks in that queue
    previous_in_station="u4",
    cell="u2",
    target="i2",  # of a per-task decision: a site, or -1 for the vehicle
    requested_link="i1",  # by a SimPy process
    has_download="?",
    access_count="u1",  # the access delays that it has started, modulo 256
)
RECORD_TYPES = state.RecordTypes(
    # These two are valid only if `has_download`. The task has then left the link's lists, whose memory they use.
    # While it is DOWNLOADING, `download_seconds` is minus the time at which it left its server.
    task=overlay_fields(_TASK, result_bits=("f4", "previous"), download_seconds=("f8", "next_in_station")),
    link_queue=define_record(
        state.LINK_QUEUE,
        efficiency="f8",  # the fraction of the rate that contention leaves
        range="f8",
        reach_sinr="f8",
        lossless_sinr="f8",
        log_lossless_sinr="f8",
        path_loss_exponent="f8",
        path_loss_model="i8",  # of 3GPP
        path_loss_kernel="i8",
        line_of_sight="i8",
        has_path_loss="?",
        has_shadowing="?",
        shadow_field="u1",  # indices of this link's own random fields
        blocker_field="u1",
        blockage_index="u1",  # among the links with blockage
        contention_index="u1",  # among the links with contention
        frequency="f8",
        site_height="f8",
        vehicle_height="f8",
        blockage_probability="f8",
        blocking_rate="f8",
        unblocking_rate="f8",
        max_transition_rate="f8",  # of this link's blockage, over both states and all sites
        vehicle_count="i8",  # in reach
        log_sinr_sum="f8",  # over those vehicles
        # 802.11p. Times are in nanoseconds.
        first_contender="u4",  # a station that is counting down, as its index plus 1
        is_on_air="?",
        next_event_ns="i8",  # the end of what is on the air, or else the next start
        idle_ns="i8",  # the end of the last frame or ACK
        category_count="i8",  # the stations of each vehicle
        aifs_ns=("i4", len(ieee80211p.CATEGORIES)),  # by the category's index among those in use
        acknowledgement_ns="i8",
        min_window=("i2", len(ieee80211p.CATEGORIES)),
        max_window=("i2", len(ieee80211p.CATEGORIES)),
        max_attempts="i8",
        frame_payload="f8",
        frame_count="i8",
        sender_count="i8",
        start_ns="i8",
    ),
)

SETTINGS = define_record(
    rate_per_vehicle="f8",  # of the Poisson stream of candidates
    has_trace="?",
    is_moving="?",
    step_ns="i8",
    max_range="f8",
    hysteresis="f8",
    selects_strongest="?",
    handover_margin="f8",  # a power ratio
    time_to_trigger="f8",
    interruption="f8",
    block="f8",  # the built-in roads are a lattice; a highway is one block long and none wide
    blocks_x="i8",
    blocks_y="i8",
    lane_count="i8",
    lane_width="f8",
    stationary_distance="f8",
    map_x="f8",
    map_y="f8",
    cells_per_metre="f8",
    total_transition_rate="f8",  # the sum of the links' max_transition_rate
)
TOPOLOGY_STATE = define_record(
    thinning_key="u8",
    on_off_key="u8",
    environment_key="u8",  # of the draws that `environment_seed` fixes; motion_key and phase_key derive from it
    motion_key="u8",
    phase_key="u8",
    blockage_key="u8",
    next_blockage_time="f8",  # of a candidate transition
    blockage_candidate_rate="f8",
    blockage_candidate_count="i8",
    peak_demand="f8",  # the largest factor on the arrival rate anywhere
    active_count="i8",
    update_time="f8",
    next_update_time="f8",
    update_count="i8",
    next_segment="i8",
    next_event="i8",
    route_table="i8",
    has_new_failures="?",  # or recoveries, since the last update
)
VEHICLE = define_record(
    site="i4",  # that serves it, or else the nearest
    available_link_mask="u2",
    covered_link_mask="u2",  # the same, but for blockage
    blocked_link_mask="u2",
    cell="u2",
    is_present="?",
    has_scripted_blockage="?",  # see `redirection.chains`
    resume_time="f8",  # after a handover
    x="f8",
    y="f8",
    **FIFO_FIELDS,  # tasks that wait for coverage
    segment_start="f8",  # it was at segment_x, segment_y at this time, and keeps its velocity until segment_end
    segment_end="f8",
    segment_x="f8",
    segment_y="f8",
    vx="f8",
    vy="f8",
    entry_time="f8",
    serving_site="i4",  # the last one
    crossing_x="i4",  # on built-in roads, the one ahead
    crossing_y="i4",
    heading="i4",
    turn_count="i8",
    speed="f8",
    lane_offset="f8",
    busy_until="f8",  # its own CPU
)
STATION = define_record(**FIFO_FIELDS, sinr="f8")  # one vehicle's tasks in one queue; `sinr` only in a link's first
CONTENDER = define_record(  # the station of one vehicle and access category
    **FIFO_FIELDS,
    vehicle="u4",
    category_index="u1",
    is_contending="?",
    is_sending="?",
    has_yielded="?",  # to a more urgent category of its vehicle, at the start of the frames on the air
    has_lost_task="?",  # since then
    next="u4",
    backoff_slots="i8",  # idle slots left, counted from backoff_ns
    backoff_ns="i8",
    failed_attempts="i8",  # at this frame
    draw_count="i8",
    sent_bits="f8",  # of its first task
)
WAVE = define_record(kx="f8", ky="f8", phase="f8")
NEIGHBOUR = define_record(site="i8", distance="f8")
EVENT = define_record(  # `change` is 1 for a failure, -1 for a recovery, and otherwise 0
    time="f8", change="i8", site="i8", link="i8", reroutes="?", peak_demand="f8", route_table="i8"
)
DEMAND = define_record(start="f8", end="f8", factor="f8", type="i8", x="f8", y="f8", radius="f8")
SITE_STATISTICS = define_record(
    completed="i8",
    seconds="f8",
    dropped="i8",
    beyond_cpu="i8",  # misses that an instant server would not have prevented
    causes=("i8", len(CAUSES)),
    levels=("u4", LEVELS),
)
CELL = define_record(tasks="i8", missed="i8", uncovered="i8")


class SharedTopology(NamedTuple):
    """What all replicas share, and no kernel writes."""

    settings: Records  # [1]
    speeds: Records  # [1], the distribution on built-in roads
    trajectory_segments: Records
    neighbours: Records  # [site, other], nearest first
    events: Records
    demands: Records


class Topology(NamedTuple):
    """Each array has a leading axis of replicas, which `select_row` removes."""

    shared: SharedTopology
    state: RecordPerReplica
    vehicles: Records
    active_vehicles: NDArray[np.uint32]  # the indices of those that are present
    stations: Records  # [vehicle, queue]
    contenders: Records  # [link with contention, vehicle * category_count + category]
    waves: Records  # [site, field, wave]
    site_statistics: Records  # [site, type, batch]
    cells: Records
