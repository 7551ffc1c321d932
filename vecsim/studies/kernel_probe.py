"""Calling a plug-in's kernel on rows of sample inputs, in plain Python and compiled as the engine compiles it."""

import math
import time
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Floats, Records
from vecsim.core.errors import InputError
from vecsim.core.jit import kernel
from vecsim.core.jit.intrinsics import call_function, select_row
from vecsim.models import Model
from vecsim.models.compilation import compile_model_kernel
from vecsim.models.streams import STREAM
from vecsim.models.task_record import TASK_RECORD


class ArrivalInputs(NamedTuple):
    """One row for each vehicle. A call advances `state` and `stream`."""

    rate: Floats
    state: Floats
    stream: Records


class ChannelInputs(NamedTuple):
    """One row for each call of `compute_path_loss`."""

    distance: Floats
    frequency: Floats


class LinkInputs(NamedTuple):
    """One row for each block."""

    sinr: Floats
    time: Floats
    stream: Records


class TaskInputs(NamedTuple):
    """One row for each task."""

    task: Records


type KernelInputs = ArrivalInputs | ChannelInputs | LinkInputs | TaskInputs


def create_arrival_inputs(rate: float, state_size: int, vehicle_count: int) -> ArrivalInputs:
    """Return the initial inputs of `vehicle_count` vehicles that each generate `rate` tasks per second."""
    states = np.zeros((vehicle_count, state_size))
    return ArrivalInputs(np.full(vehicle_count, rate), states, _create_streams(vehicle_count))


def create_link_inputs(sinrs: Floats, coherence: float) -> LinkInputs:
    """Return one block of `coherence` seconds for each linear SINR, at random times in the first 10,000 blocks."""
    block_indices = np.random.default_rng(0).integers(10_000, size=len(sinrs))
    return LinkInputs(sinrs, block_indices * coherence, _create_streams(len(sinrs)))


def create_task_inputs(stage: str, count: int = 200) -> TaskInputs:
    """Return tasks of one type as a kernel sees them. `stage` is "link" or "server" on joining, or "finished"."""
    rng, tasks = np.random.default_rng(0), np.zeros(count, TASK_RECORD)
    tasks["vehicle"], tasks["bits"] = rng.integers(20, size=count), rng.lognormal(10, 1.5, count)
    tasks["cycles"], tasks["arrival_time"] = 300 * tasks["bits"], rng.uniform(0, 100, count)
    tasks["due_time"] = tasks["arrival_time"] + 0.03
    upload_s, wait_s, service_s = rng.exponential(0.01, (3, count))
    wait_s[::3] = 0
    for field in "upload_time", "start_time", "delay":
        tasks[field] = np.nan
    if stage != "link":
        tasks["upload_time"] = tasks["arrival_time"] + upload_s
    if stage == "finished":
        tasks["start_time"], tasks["delay"] = tasks["upload_time"] + wait_s, upload_s + wait_s + service_s
        at_link, at_server = tasks[8::10], tasks[9::10]  # the tasks that a full queue dropped
        at_link["upload_time"], at_link["delay"], at_server["delay"] = np.nan, 0, upload_s[9::10]
        for dropped in at_link, at_server:
            dropped["is_dropped"], dropped["start_time"] = True, np.nan
        tasks["is_missed"] = tasks["is_dropped"] | (tasks["delay"] > 0.03)
    return TaskInputs(tasks)


def _create_streams(count: int) -> Records:
    streams = np.zeros(count, STREAM)
    streams["key"] = np.random.default_rng(1).integers(2**64, size=count, dtype=np.uint64)
    return streams


def select_inputs[Inputs: KernelInputs](inputs: Inputs, rows: np.ndarray | slice = slice(None)) -> Inputs:
    """Return a copy of the `rows` of `inputs`."""
    return type(inputs)(*(column[rows].copy() for column in inputs))


def format_inputs(inputs: KernelInputs, row: int) -> str:
    """Return the numeric arguments of one call, for a message."""
    columns = inputs._asdict()
    if isinstance(inputs, TaskInputs):
        fields = "bits", "arrival_time", "upload_time", "start_time", "delay", "is_dropped"
        columns = {f"task.{field}": inputs.task[field] for field in fields}
    return ", ".join(f"{name}={column[row]:g}" for name, column in columns.items() if name not in ("state", "stream"))


class KernelProbe:
    """One kernel of one model. It is compiled on the first compiled call."""

    def __init__(self, model: Model, method_name: str) -> None:
        self.label = f"`{method_name}` of the {model.kind} {model.model!r}"
        self._model, self._method_name = model, method_name
        self._compiled: tuple[int, Records] | None = None

    def call_python(self, inputs: KernelInputs) -> Floats:
        """Return the result for each row. Raises InputError, caused by the kernel's exception, if a call fails."""
        method, results = getattr(self._model, self._method_name), []
        columns = [column.view(np.recarray) if column.dtype.names else column for column in inputs]
        for row, arguments in enumerate(zip(*columns, strict=True)):
            try:
                with np.errstate(all="ignore"):
                    result = method(*(value.item() if isinstance(value, np.float64) else value for value in arguments))
            except Exception as error:
                problem = f"raised {type(error).__name__} for {format_inputs(inputs, row)}: {error}"
                raise InputError(f"{self.label} {problem}") from error
            if not isinstance(result, int | float | np.number | np.bool_):
                raise InputError(f"{self.label} returned a {type(result).__name__}. It must return one number.")
            results.append(result)
        return np.array(results, float)

    def call_compiled(self, inputs: KernelInputs) -> Floats:
        """Return the result for each row. Raises InputError if the kernel does not compile, or raises."""
        self._compiled = self._compiled or compile_model_kernel(self._model, self._method_name)
        address, parameters = self._compiled
        results = np.empty(len(inputs[0]))
        try:
            _call_rows(np.uintp(address), np.uintp(parameters.ctypes.data), inputs, results)
        except Exception as error:
            raise InputError(f"{self.label} raised {type(error).__name__} when compiled: {error}") from error
        return results

    def measure_call_time(self, inputs: KernelInputs) -> float:
        """Return the seconds of one compiled call, from the fastest of several passes over `inputs`."""
        fastest = math.inf
        for _ in range(5):
            copy, start = select_inputs(inputs), time.perf_counter()
            self.call_compiled(copy)
            fastest = min(fastest, time.perf_counter() - start)
        return fastest / len(inputs[0])


@kernel
def _call_rows(address: np.uintp, parameters_address: np.uintp, inputs: KernelInputs, results: Floats) -> None:
    for row in range(len(results)):
        results[row] = call_function(address, (parameters_address,) + select_row(inputs, row)[:])  # noqa: RUF005
