"""The engine's memory: records with named fields, in arrays whose first axis is the replica.

Units are seconds, bits, hertz, watts and joules. Task 0 of each pool is a placeholder that stands for no task, so a
zeroed record is an empty queue.
"""

from typing import Any, NamedTuple

import numpy as np

from vecsim.core.arrays import Floats, RecordPerReplica, Records
from vecsim.engine.containers.fifo import FIFO_FIELDS
from vecsim.engine.containers.priority_queue import QUEUE_FIELDS
from vecsim.engine.containers.treap import TREAP_FIELDS

# A task's stage.
FREE, DONE, DROPPED, IN_ACCESS, ON_LINK, AT_SERVER, UNROUTED, ON_BACKHAUL, RUNNING, ON_VEHICLE = range(10)
DELEGATED, CANCELLED = range(10, 12)  # a task that waits for its copies or parts; a copy that is no longer needed
DOWNLOADING = 12  # its result is on the way to its vehicle
# A record's role: a job, one of several transmissions of a task, or a subtask or transfer of a task graph.
JOB, COPY, PART = range(3)
# The rows of `nodes`: a task's position in its queue, and among that queue's expiries.
SERVICE_ORDER, EXPIRY_ORDER = range(2)
# The driver's status: why it returned.
FINISHED, POOL_FULL, LOG_FULL, PAUSED, UNDECIDED, ILLEGAL = range(6)
# Readers of observations. Each gets the counts since its own last observation.
CONTROLLER, MONITOR, USER = READERS = range(3)
NO_READER = -1
# How a type's arrivals are generated: from the Poisson stream, by thinning it, or from PERIODIC on by timers.
POISSON, ON_OFF, PERIODIC, KERNEL_TIMER, JITTERED, RENEWAL, TRACE = range(7)
# The columns of `task_distributions`. TIMING is a jitter or a gap, and FIRST_GAP a length-biased gap.
SIZE, CYCLES, TIMING, FIRST_GAP = range(4)
# Indices of the stages in the table of kernels. Those of plug-in models follow, metrics first.
NO_KERNEL, NEXT_FEEDBACK = range(2)
UPDATE_TOPOLOGY, APPLY_EVENTS, REQUEUE_TASKS, SWITCH_BLOCKAGE, ADVANCE_CONTENTION, REMOVE_CONTENDING_TASK = range(2, 8)
PATH_LOSS_3GPP, START_DRIVING, TURN_AT_CROSSING = range(8, 11)
DRAW_INTERARRIVAL, COMPUTE_PATH_LOSS, COMPUTE_RATE, RECORD_METRICS = range(11, 15)
JOIN_LINK, ADVANCE_LINK, REMOVE_FROM_LINK, JOIN_SHARED_LINK, LEAVE_SHARED_LINK, SEND_ON_SHARED_LINK = range(15, 21)
ADVANCE_SERVER, OBSERVE_SERVER, CLEAR_SERVER, ENQUEUE_TASK, DEQUEUE_TASK = range(21, 26)
INSERT_EXPIRY, REMOVE_EXPIRY, DROP_UNCOVERED_TASKS, ROUTE_DUPLICATED_TASK, END_COPY, WITHDRAW_VEHICLE = range(26, 32)
START_SOURCE, ADVANCE_SOURCE, RECORD_OUTCOMES, ASSIGN_TASK_VALUES, PLACE_JOB, ADVANCE_JOBS = range(32, 38)
NR_STAGES, OFDMA_STAGES = 38, 41  # each is a `first_stage`
CELLULAR_ARRAYS, UPDATE_TERMINALS, UPDATE_OFDMA = range(44, 47)
ADVANCE_DOWNLINK = 47
DELAY_TRACE_STAGES, CAPACITY_TRACE_STAGES, TRACE_ARRAYS = 48, 51, 54  # the first two are each a `first_stage`
SELECT_STRONGEST_SITE = 55
FIRST_MODEL_KERNEL = 56
# The stages of a link queue that has its own, counted from its `first_stage`. See `scheduled_links`.
JOIN_STAGE, ADVANCE_STAGE, REMOVE_STAGE = range(3)

NO_LINK = -1
NO_LIMIT = 2**62
BOUND_COUNT = 3
BATCHES = 32
BINS, BINS_PER_LEVEL = 48 * 256, 64
LISTED_AWAITED_TASKS = 16
BUFFERED_CANDIDATES = 32


def define_record(base: np.dtype | None = None, /, **fields: object) -> np.dtype:
    """Return a record type with the fields of `base`, and `fields` before the last of those.

    They do not follow it, because Numba warns of a record that starts with all the fields of another.
    """
    inherited = [(name, base[name]) for name in base.names or ()] if base else []
    return np.dtype([*inherited[:-1], *fields.items(), *inherited[-1:]], align=True)


def overlay_fields(record: np.dtype, /, **fields: tuple[str, str]) -> np.dtype:
    """Return `record` with `fields` that take no further memory. Each is a format, and the field where it starts."""
    layout = {name: field[:2] for name, field in (record.fields or {}).items()}
    layout |= {name: (np.dtype(format_), layout[first_name][1]) for name, (format_, first_name) in fields.items()}
    formats, offsets = zip(*layout.values(), strict=True)
    spec: Any = {"names": list(layout), "formats": formats, "offsets": offsets, "itemsize": record.itemsize}
    return np.dtype(spec, align=True)


SETTINGS = define_record(
    vehicle_count="i8",
    link_count="i8",
    metric_count="i8",
    is_slotted="?",
    looks_ahead="?",  # a controller observes the slotted tasks that are about to arrive
    tracks_deadlines="?",
    follows_link_split="?",  # otherwise a task takes its vehicle's fastest link
    reserves_cpu="?",
    has_duplicates="?",
    has_results="?",
    has_cellular_links="?",
    draws_cycles="?",  # for any type
    steps_by_event="?",  # the event schedule: a window ends at the next event of any stage
    slot_ns="i8",
    warmup="f8",
    measured_until="f8",  # later arrivals only maintain the load while the measured tasks finish
    batches_per_second="f8",
    energy_price="f8",
    window_tasks="i8",
    records_per_task="i8",  # with its copies
    reserved_records="i8",  # that a window may allocate beyond its arrivals
)
TYPE = define_record(
    cycles_per_bit="f8",
    deadline="f8",  # the longest, if tasks have their own
    return_delay="f8",
    tolerance="f8",  # the rounding error of a delay
    priority="f8",
    drops_late="?",
    cancels_copies="?",
    duplicate_mask="i8",  # a bit for each link
    source="i8",
    draws_cycles="?",  # independently of the size
    has_own_values="?",  # the stage `assign_task_values` completes each task
    rate="f8",  # of one vehicle
    cycle_length="i8",  # of all its cycle distributions together
    peak_position="i8",  # that of the largest task in those
    smallest_jitter="f8",
    largest_jitter="f8",
    row_count="i8",  # of its trace
    rows_index="i8",  # the entry in the table of kernels whose `parameters` is the address of the rows
    on_probability="f8",
    switch_rate="f8",
    first_arrival_kernel="i4",
    interarrival_kernel="i4",
    first_level="i8",  # of the coarse histogram that each site keeps
)
ALIAS_COLUMN = define_record(value="f8", keep="f8", alias="i8", survival="f8")  # P(this column's outcome or a later)
KERNEL = define_record(address="u8", parameters="u8")  # valid only in this process

TASK = define_record(
    arrival_time="f8",
    enqueue_time="f8",  # access is over
    upload_time="f8",
    start_time="f8",
    finish_time="f8",
    bits="f8",
    cycles="f8",
    deadline="f8",  # in seconds from its arrival
    serial="i8",
    next="u4",  # in its queue, or in the free list
    previous_by_deadline="u4",  # among its type's tasks that can still meet their deadline
    next_by_deadline="u4",
    vehicle="u4",
    site="u2",
    type="u1",
    link="u1",
    stage="u1",
    role="u1",
    is_overdue="?",
    is_awaited="?",  # by a SimPy process
)
NODE = define_record(  # parallel to the task pool, for what only scheduled queues need
    **TREAP_FIELDS,
    remaining_work="f8",  # in bits or cycles, when its service last stopped
    priority="f8",  # at a server
    rate="f8",  # on a link under processor sharing: its bits for each unit of the work clock
    original="u4",
    next_copy="u4",
    has_joined_link="?",
    pending_blocks="i2",  # these four are for an `nr` link: the undecoded transport blocks with its bits,
    ready_slot="i8",  # the first slot that it may use,
    first_slot="i8",  # and those of its first and last new block
    last_slot="i8",
)
# The stages take the record of any queue through this prefix.
TASK_QUEUE_FIELDS = {
    **FIFO_FIELDS,
    "is_scheduled": "?",  # stages run it. A plain queue is FIFO, drops no late task, and uses no further field here
    "is_preemptive": "?",
    "shares_capacity": "?",
    "discipline_kernel": "i4",
    "root": "u4",  # of the search tree over its list
    "expiry_root": "u4",
    "expiring_task": "u4",  # the first to expire, or 0
    "expiry_time": "f8",
    "join_count": "i8",
}
TASK_QUEUE = define_record(**TASK_QUEUE_FIELDS, further_fields="u1")  # Numba warns of an exact prefix
REPLICA_STATE = define_record(
    now="f8",
    **FIFO_FIELDS,  # finished tasks that are not yet recorded
    stop="f8",
    replica_index="i8",
    next_candidate_time="f8",  # of the Poisson stream
    candidate_rate="f8",
    remaining_gap="f8",  # to the next candidate at a rate of 1, while the rate is 0
    serial="i8",
    gap_key="u8",
    type_key="u8",
    vehicle_key="u8",
    size_key="u8",
    route_key="u8",
    access_key="u8",
    timer_key="u8",
    tape="u8",  # see `redirection.labels`
    is_tagging="?",  # the next new task is awaited
    allocated_count="i8",
    high_water_mark="i8",
    log_length="i8",
    work_count="i8",  # other than arrivals
    free_list="u4",
    finished_awaited="u4",  # a stack of the awaited tasks that have been recorded
    stops_for_awaited="?",
    needs_pause="?",  # so that Python frees the pages of the trace rows that have been read
    awaited_count="i8",
    awaited_tasks=("u4", LISTED_AWAITED_TASKS),  # as many as fit; 0 marks a free element
    running_kernel="i8",  # for the message if it fails
    kernel_result="f8",
    buffer_end="i8",  # the next three hold the draws of the serials before this one
    type_draws=("f8", BUFFERED_CANDIDATES),
    vehicle_draws=("f8", BUFFERED_CANDIDATES),
    following_gaps=("f8", BUFFERED_CANDIDATES),
)
SOURCE = define_record(
    is_on="?",  # in a burst, or with its timer running
    sample_time="f8",
    stream_key="u8",
    stream_index="i8",
    grid_origin="f8",  # under jitter, where `stream_index` is the grid point of the next task
    cycle_position="i8",
    tape="u8",
    drawn_gap="f8",
    row_index="i8",  # the next row of a trace, which uses the record and the timer of vehicle 0
)
# New tasks, those that wait for access, and the expiries of those that wait for coverage.
INGRESS_QUEUE = define_record(**TASK_QUEUE_FIELDS, **QUEUE_FIELDS)
SITE = define_record(
    lane_frequency="f8",  # what one task gets at a CPU share of 1
    full_power="f8",
    decision_time="f8",
    power="f8",
    joules="f8",  # up to decision_time
    measured_joules="f8",
    result_cost="f8",  # of the bits that its downlink has sent
    measured_result_cost="f8",
    transmit_joules="f8",  # the part of `joules` that the vehicles on cellular links used
    # Only the topology uses the rest. They are here so that one compiled `apply_allocations` serves every scenario.
    x="f8",
    y="f8",
    failure_count="i8",
    failure_time="f8",
    rated_power="f8",
    vehicle_count="i8",
    vehicle_seconds="f8",
    handovers="i8",
)
LINK_QUEUE = define_record(
    **TASK_QUEUE_FIELDS,
    length="i8",
    limit="i8",
    billed_bits="f8",
    measured_billed_bits="f8",
    is_sending="?",
    has_contention="?",
    fades_per_vehicle="?",
    is_rescaled="?",  # since the contention stage, or its own advance stage, last ran
    rate_kernel="i4",
    rate="f8",  # until block_end
    cursor="f8",  # the head had bits_left at this time; if idle, when the last task left
    bits_left="f8",
    block_end="f8",
    scale="f8",  # capacity_factor, or 0 during a pause
    coherence_ns="i8",  # 0 if the rate has no blocks
    top_rate="f8",  # from required_sinr up
    required_sinr="f8",
    rate_per_nat="f8",  # below required_sinr, the rate is this times log(1 + SINR)
    mean_sinr="f8",  # of stationary vehicles
    nakagami_m="f8",  # 0 for no fading
    fading_key="u8",
    tape="u8",
    gain="f8",  # the shared one, in the block gain_block
    gain_block="i8",
    price="f8",  # of a bit
    capacity_factor="f8",
    has_sender_rates="?",  # these three are for processor sharing: whether the rate depends on the sender,
    capacity="f8",  # the speed of the work clock with one task,
    head_end="f8",  # and its reading at the end of the head
    pause_count="i4",  # outages during which tasks stay queued
    failure_count="i4",  # outages during which tasks are rerouted
    link_index="i4",
    first_stage="i4",  # if it has stages of its own,
    next_event_time="f8",  # which keep this a time before which no task leaves it
    cellular_index="i4",  # among the cellular links
    is_cellular="?",
    is_cut="?",  # by a user's process
    cut_reroutes="?",
)
FLOW = define_record(
    **FIFO_FIELDS,  # uploaded, and about to join the server's queue
    queue_index="i8",
    split="f8",
    cumulative_split="f8",
    split_seconds="f8",
    generated="i8",
    completed="i8",
    dropped="i8",
    uploading="i8",
    arrived_bits="f8",
    pending_bits="f8",  # of the uploading tasks, with all of the one being sent
    shared_rate_sum="f8",  # see `shared_links`
    category_index="i8",  # on a link with contention
)
SERVER = define_record(
    **TASK_QUEUE_FIELDS,  # waiting
    waiting_count="i8",
    **QUEUE_FIELDS,  # running, by the work clock at their end
    lane_count="i8",
    limit="i8",
    share="f8",
    share_seconds="f8",
    lane_speed="f8",  # cycles per second, at the share in force
    lane_fraction="f8",  # below 1 under processor sharing, with more tasks than lanes
    rate="f8",  # their product, which each running task gets
    anchor_time="f8",  # the work clock read anchor_work at this time, and has run at `rate` since
    anchor_work="f8",
    completion_work="f8",  # the work clock and the time at the last completion
    completion_time="f8",
    received_cycles="f8",
    started_cycles="f8",  # or removed
    oldest="u4",  # the ends of the list by deadline
    youngest="u4",
    late_until="i8",  # the tasks that start before push_count reaches this are known to be late
    last_late="u4",
    completed="i8",  # these two count under a task's target, if it has one
    missed="i8",
    reserved_count="i8",  # tasks under `execution: reserved`, which has one queue for all types
    duplication="f8",  # the probability that a new task is duplicated
    queue_index="i8",  # the type whose record holds this type's queue
    type_count="i8",  # the number of types whose queue this record holds
    # Only a scheduled queue uses the rest.
    running_root="u4",
    first_running="u4",
    first_end="f8",
    running_count="i8",  # of this type
    running_end_sum="f8",
)
FLOW_STATISTICS = define_record(
    stage_seconds=("f8", 4),  # access, upload, wait, run
    download_seconds="f8",  # the part of the last stage that results took
    shortest="f8",
    longest="f8",
    lowest_bound="f8",
    bounds=("f8", BOUND_COUNT),
    delay_sums=("f8", BATCHES),
    late=("i8", BATCHES),
    dropped=("i8", BATCHES),
    over_bound=("i8", (BATCHES, BOUND_COUNT)),
    histogram=("i8", BINS),
    levels=("i8", (BATCHES, BINS // BINS_PER_LEVEL)),  # a coarse histogram for each batch
)


class RecordTypes(NamedTuple):
    """The records that the topology extends."""

    task: np.dtype = TASK
    link_queue: np.dtype = LINK_QUEUE


class Model(NamedTuple):
    """What all replicas share, and no kernel writes."""

    settings: Records  # [1]
    types: Records  # [type]
    task_distributions: Records  # [type, SIZE or CYCLES or TIMING or FIRST_GAP]
    access_delays: Records  # [site * link]
    alias_tables: Records  # that of the task types, then those of empirical distributions
    kernels: Records


class Replicas(NamedTuple):
    """What changes as tasks move. `select_row` gives the same tuple without the replica axis."""

    state: RecordPerReplica
    tasks: Records  # [pool]
    nodes: Records  # [SERVICE_ORDER or EXPIRY_ORDER, pool], if any queue is scheduled
    sources: Records  # [vehicle, type], unless all are Poisson and have no cycle
    source_states: Floats  # [vehicle, type, element]
    timers: Records  # [node]
    ingress_queues: Records  # [link], or one for all links in a topology
    ingress_entries: Records  # [ingress queue, entry]
    sites: Records  # [site]
    link_queues: Records  # [site, queue]. A link's first queue has the link's own index
    flows: Records  # [site, type, link]
    servers: Records  # [site, type]
    running: Records  # [site, type, entry]
    log: Records
    statistics: Records  # [type, link]
    metric_sums: Floats  # [metric, type, batch, sum or count]. One further batch covers all tasks
