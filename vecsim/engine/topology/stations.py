"""A station is the list of one vehicle's tasks in one link queue. It finds them when the vehicle loses that link."""

import numpy as np

from vecsim.core.arrays import Record, Records
from vecsim.core.jit import inlined


@inlined
def add_to_station(station: Record, tasks: Records, index: np.uint32) -> None:
    """Add a task at the tail."""
    previous = station.tail if station.head else station.head
    tasks[previous].next_in_station = index
    tasks[index].previous_in_station, tasks[index].next_in_station = previous, 0
    station.head, station.tail = station.head if station.head else index, index


@inlined
def remove_from_station(station: Record, tasks: Records, index: np.uint32) -> None:
    """Remove any task. The head's `previous_in_station` is never read."""
    task = tasks[index]
    if index == station.head:
        station.head = task.next_in_station
    else:
        tasks[task.previous_in_station].next_in_station = task.next_in_station
        tasks[task.next_in_station].previous_in_station = task.previous_in_station
        station.tail = task.previous_in_station if index == station.tail else station.tail
