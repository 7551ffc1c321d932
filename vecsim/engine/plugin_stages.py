"""The stages that call the kernels of plug-in models. The driver calls them by address, so they recompile nothing."""

import math

import numpy as np

from vecsim.core.arrays import Floats, Record, Records
from vecsim.core.jit import compile_stage, stage
from vecsim.core.jit.intrinsics import define_stack_record, get_first_row
from vecsim.engine import state as indices
from vecsim.engine.kernel_calls import call_kernel, call_task_kernel, check_result
from vecsim.engine.state import BATCHES, FIRST_MODEL_KERNEL, SOURCE, Model, Replicas
from vecsim.engine.statistics import get_batch_index, is_measured
from vecsim.models.streams import STREAM

_MAX_LOSS_DB = 3000.0  # a larger loss would round the SINR to zero
_allocate_stream = define_stack_record(STREAM)


def bind_plugin_stages(model: Model, replicas: Replicas, method_names: set[str]) -> None:
    """Write into `model.kernels` the address of each stage that calls a kernel in `method_names`."""
    replica, kernels = get_first_row(replicas), model.kernels
    state = replica.state
    source = np.zeros(0), np.zeros(1, SOURCE)[0]
    # Each stage, with example arguments that have exactly the types of its call.
    stages = {
        "draw_interarrival": {indices.DRAW_INTERARRIVAL: (draw_interarrival, kernels, state, 0, 0.0, *source)},
        "compute_path_loss": {indices.COMPUTE_PATH_LOSS: (compute_path_loss, kernels, state, 0, 0.0, 0.0)},
        "compute_rate": {indices.COMPUTE_RATE: (compute_rate, kernels, state, 0, 0.0, 0.0, np.uint64(0), np.uint64(0))},
        "measure_task": {
            indices.RECORD_METRICS: (
                record_metrics,
                kernels,
                state,
                model.settings[0],
                model.types[0],
                replica.metric_sums,
                replica.tasks[0],
            )
        },
    }
    for method_name in method_names & stages.keys():
        for stage_index, (function, *arguments) in stages[method_name].items():  # type: ignore[attr-defined]
            kernels["address"][stage_index] = compile_stage(function, *arguments)


@stage
def draw_interarrival(
    kernels: Records, state: Record, kernel_index: int, rate: float, source_state: Floats, source: Record
) -> float:
    """Return the seconds to the next arrival of `source`, and advance its stream."""
    stream = _allocate_stream()
    stream.key, stream.index, stream.tape = source.stream_key, source.stream_index, source.tape
    gap = call_kernel(kernels, state, kernel_index, (rate, source_state, stream))
    check_result(state, gap, gap >= 0)
    source.stream_index = stream.index
    return gap


@stage
def compute_path_loss(kernels: Records, state: Record, kernel_index: int, distance: float, frequency: float) -> float:
    """Return the loss in dB."""
    loss = call_kernel(kernels, state, kernel_index, (distance, frequency))
    check_result(state, loss, loss > -_MAX_LOSS_DB)
    return min(loss, _MAX_LOSS_DB)


@stage
def compute_rate(
    kernels: Records, state: Record, kernel_index: int, sinr: float, time: float, key: np.uint64, tape: np.uint64
) -> float:
    """Return the rate in bit/s of the block that starts at `time`, and whose stream has `key`."""
    stream = _allocate_stream()
    stream.key, stream.index, stream.tape = key, 0, tape
    rate = call_kernel(kernels, state, kernel_index, (sinr, time, stream))
    check_result(state, rate, 0 <= rate < math.inf)
    return rate


@stage
def record_metrics(
    kernels: Records, state: Record, settings: Record, task_type: Record, metric_sums: Floats, task: Record
) -> None:
    """Add a finished task to each metric's `metric_sums[metric, type, batch, sum or count]`."""
    for metric_index in range(settings.metric_count):
        value = call_task_kernel(kernels, state, FIRST_MODEL_KERNEL + metric_index, task_type, task)
        check_result(state, value, not math.isinf(value))
        if not math.isnan(value):
            sums = metric_sums[metric_index, task.type]
            sums[BATCHES, 0] += value
            sums[BATCHES, 1] += 1
            if is_measured(settings, task):
                sums[get_batch_index(settings, task), 0] += value
                sums[get_batch_index(settings, task), 1] += 1
