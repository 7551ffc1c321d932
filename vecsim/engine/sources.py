"""Laying out how each task type generates its tasks."""

import numpy as np

from vecsim.core.arrays import Records
from vecsim.core.distributions import Cycle
from vecsim.engine import state
from vecsim.engine.distributions import DISTRIBUTION, build_distribution_records, build_table_record
from vecsim.engine.model_kernels import KernelTable
from vecsim.models.arrivals.renewal import compute_length_biased_gaps
from vecsim.scenario import Scenario
from vecsim.scenario.tasks import TaskType

_BUILTIN_SOURCES = {
    "poisson": state.POISSON,
    "bursty": state.ON_OFF,
    "periodic": state.PERIODIC,
    "renewal": state.RENEWAL,
    "trace": state.TRACE,
}


def fill_source_fields(types: Records, scenario: Scenario, kernels: KernelTable) -> None:
    """Fill the fields of `types[type]` that describe its source. Plug-in kernels and traces are added to `kernels`."""
    for record, (type_name, task) in zip(types, scenario.tasks.items(), strict=True):
        record["source"], record["rate"], record["cycle_length"] = _get_source_code(task), task.rate, task.cycle_length
        cycles = [each.capped_values for each in (task.size, task.cycles) if isinstance(each, Cycle)]
        record["peak_position"] = cycles[0].argmax() if cycles else 0
        on, off = task.bursts.on, task.bursts.off
        record["on_probability"], record["switch_rate"] = on / (on + off), 1 / on + 1 / off
        if task.jitter:
            record["smallest_jitter"], record["largest_jitter"] = task.jitter.smallest, task.jitter.largest
        if record["source"] == state.KERNEL_TIMER:
            record["interarrival_kernel"] = kernels.add_kernel(task.arrival_model)
            record["first_arrival_kernel"] = kernels.add_kernel(task.arrival_model, "draw_first_arrival")
        elif record["source"] == state.TRACE:
            record["rows_index"], record["row_count"] = kernels.add_workload(scenario, type_name)
        record["draws_cycles"] = task.cycles is not None
    types["has_own_values"] = types["draws_cycles"] | (types["cycle_length"] > 1) | (types["source"] == state.TRACE)


def build_task_distributions(scenario: Scenario, alias_tables: list[Records]) -> Records:
    """Return `Model.task_distributions`, with zeros where a type has none. It appends to `alias_tables`."""
    records = np.zeros((len(scenario.tasks), state.FIRST_GAP + 1), DISTRIBUTION)
    records[:, state.SIZE] = build_distribution_records([task.size for task in scenario.tasks.values()], alias_tables)
    for row, task in zip(records, scenario.tasks.values(), strict=True):
        for column, distribution in (state.CYCLES, task.cycles), (state.TIMING, task.jitter or task.interarrival):
            if distribution:
                row[column] = build_distribution_records([distribution], alias_tables)[0]
        if task.interarrival:
            row[state.FIRST_GAP] = build_table_record(*compute_length_biased_gaps(task.interarrival), alias_tables)[0]
    return records


def _get_source_code(task: TaskType) -> int:
    if not task.rate and task.trace is None:  # a trace's rate leaves out the rows after the duration
        return state.POISSON
    if task.arrival_model.has_kernel:
        return state.KERNEL_TIMER
    return state.JITTERED if task.jitter else _BUILTIN_SOURCES[task.source]
