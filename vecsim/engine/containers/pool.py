"""Allocating task records from a replica's pool."""

import numpy as np

from vecsim.core.arrays import Record, Records
from vecsim.core.jit import inlined
from vecsim.engine.state import FREE


@inlined
def allocate_task(state: Record, tasks: Records) -> np.uint32:
    """Return the index of an unused record. The pool must not be full."""
    state.allocated_count += 1
    index = state.free_list
    if index:
        state.free_list = tasks[index].next
        return index
    state.high_water_mark += 1
    return np.uint32(state.high_water_mark)


@inlined
def free_task(state: Record, tasks: Records, index: np.uint32) -> None:
    """Return a record to the pool."""
    tasks[index].stage, tasks[index].next = FREE, state.free_list
    state.free_list = index
    state.allocated_count -= 1
