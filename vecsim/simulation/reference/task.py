"""A task, and the times at which it passed each stage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np
import simpy

from vecsim.core.arrays import Record
from vecsim.core.clock import get_delay_tolerance
from vecsim.models.task_record import TASK_RECORD
from vecsim.scenario import Scenario


class Stage(Enum):
    """Where a task is. One that has ended keeps its last stage."""

    COVERAGE = auto()  # in its vehicle, with no link chosen
    ACCESS = auto()
    LINK = auto()
    SERVER = auto()
    BACKHAUL = auto()  # between the end of its upload and its target
    VEHICLE = auto()  # it waits for its vehicle's CPU
    DOWNLINK = auto()  # its result is between its server and its vehicle
    DELEGATED = auto()  # it waits for its copies or its parts


class RadioStage(Enum):
    """The parts of a task's time on an `nr` link, in order."""

    GRANT = auto()
    SCHEDULING = auto()  # with the first attempts of its blocks
    RETRANSMISSION = auto()


@dataclass(slots=True, eq=False)
class Task:
    """Times are in seconds, and NaN until they are reached."""

    serial: int  # the index of its random draws
    type_index: int
    vehicle_index: int
    bits: float
    arrival_time: float
    cycles: float
    deadline: float  # the maximum delay
    link_index: int = 0
    stage: Stage = Stage.COVERAGE
    access_count: int = 0  # the access delays that it has started, modulo 256
    requested_link_index: int | None = None  # of a submitted task: it takes this link if that is available
    expiry_time: float = math.inf  # when `drop_late` drops it
    original: Task | None = None  # of a copy
    copies: list[Task] = field(default_factory=list)  # those that are still on their links
    target_index: int = -1  # under per-task decisions, the index of its server, or -1 for its vehicle
    cpu_ratio: float = 1.0
    stage_end: simpy.Event | None = None  # under per-task decisions, what its process waits for
    job: Task | None = None  # of a part: a subtask, or a transfer between subtasks
    parts: Sequence[Task] = ()  # the subtasks of a job
    started_parts: list[Task] = field(default_factory=list)  # those that have joined a CPU, and its transfers
    queue_time: float = math.nan  # when its access delay ends. With no link, when it began to wait for one
    upload_time: float = math.nan
    start_time: float = math.nan
    end_time: float = math.nan
    result_bits: float = math.nan  # once its download has started
    download_seconds: float = 0.0  # during the download, minus the time at which it started
    is_dropped: bool = False
    uncovered_seconds: float = 0.0  # with no link available
    aborted_upload_seconds: float = 0.0  # in link queues that it had to leave
    radio_cause: RadioStage | None = None  # once it has left an `nr` link: the part to which a miss is attributed

    @property
    def server_index(self) -> int:
        """1 if its target is the cloud, and otherwise 0: the server that observes its deadline."""
        return max(self.target_index, 0)


def is_late(task: Task, time: float, scenario: Scenario) -> bool:
    """Whether `task` misses its deadline if it leaves the server at `time`, in seconds."""
    task_type = scenario.tasks[scenario.type_names[task.type_index]]
    delay = time - task.arrival_time + task_type.return_delay
    return delay > task.deadline + get_delay_tolerance(scenario.duration)


def create_task_record(task: Task, scenario: Scenario) -> Record:
    """Return `task` as the TASK_RECORD that the kernels of queue disciplines and metrics take."""
    task_type = scenario.tasks[scenario.type_names[task.type_index]]
    fields = {
        "type": task.type_index,
        "link": task.link_index,
        "vehicle": task.vehicle_index,
        "site": 0,
        "priority": task_type.priority_rank,
        "bits": task.bits,
        "cycles": task.cycles,
        "arrival_time": task.arrival_time,
        "due_time": task.arrival_time + task.deadline,
        "upload_time": task.upload_time,
        "start_time": task.start_time,
        "delay": task.end_time - task.arrival_time + (0.0 if task.is_dropped else task_type.return_delay),
        "is_dropped": task.is_dropped,
        "is_missed": task.is_dropped or is_late(task, task.end_time, scenario),
    }
    return np.rec.array([tuple(fields[name] for name in TASK_RECORD.names or ())], TASK_RECORD)[0]
