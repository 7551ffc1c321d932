"""A conformance check for a plug-in model."""

import math
import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from vecsim.core.arrays import Booleans, Floats, Integers
from vecsim.core.errors import InputError, VecsimError, format_value
from vecsim.core.units import TASK_RATE
from vecsim.models import ArrivalModel, ChannelModel, LinkModel, MetricModel, Model, QueueDiscipline
from vecsim.scenario import Scenario, load
from vecsim.studies import kernel_probe
from vecsim.studies.kernel_probe import ChannelInputs, KernelInputs, KernelProbe, format_inputs, select_inputs
from vecsim.studies.run import run

_SLOW_CALL_S = 1e-6  # several times the engine's own work for one task
_TIMED_CALL_COUNT = 2000
_STANDARD_ERRORS = 5  # a correct model exceeds this deviation once in 1.7 million tests
_RATE_ERROR_TOLERANCE, _RATE_ADVICE_TOLERANCE = 0.05, 0.01
_VEHICLE_COUNT = 4000
_COUNT_TIMES = np.array([0.1, 1, 10, 100, 250, 500])  # in mean interarrival times; the last two bound the long run
_MAXIMUM_TASKS_PER_VEHICLE, _MAXIMUM_RATE_FACTOR = 100_000, 10
_REFERENCE_DISTANCE, _PLAUSIBLE_LOSS_DB = 100.0, (20.0, 250.0)
_SPEED_OF_LIGHT = 299_792_458.0


class _ResultRange(NamedTuple):
    contains: Callable[[Floats], Booleans]
    description: str


_NON_NEGATIVE = _ResultRange(lambda values: np.isfinite(values) & (values >= 0), "a finite number of at least 0")
_FINITE = _ResultRange(np.isfinite, "a finite number")
_NOT_NAN = _ResultRange(lambda values: ~np.isnan(values), "a number other than NaN")
_NOT_INFINITE = _ResultRange(lambda values: ~np.isinf(values), "a finite number, or NaN to skip the task")


def check_model(
    model: type[Model] | Model, options: Mapping[str, Any] | None = None, *, rate: str = "20/s"
) -> list[str]:
    """Test a plug-in model on sample inputs, in plain Python and compiled, and then in a short simulation.

    Args:
        model: A registered class of any of the five kinds, or an instance of one.
        options: The model's keys, as a scenario writes them. They replace those of an instance.
        rate: For an arrival process, the task rate of one vehicle. It is tested at this rate and at twice this rate.

    Returns:
        Advice, one sentence or two for each finding that is not a fault.

    Raises:
        InputError: The kernel raises, does not compile, returns an illegal value, does not repeat, or differs when
            compiled; an arrival process has the wrong mean rate; a path loss is not in decibels; a link never
            transmits; or the model cannot be pickled or simulated. A kernel's own exception is the `__cause__`.
    """
    model_class = model if isinstance(model, type) else type(model)
    base = next((base for base in _KIND_CHECKS if issubclass(model_class, base)), None)
    if base is None or not model_class.has_kernel:
        raise InputError(
            f"check_model: `model` is {format_value(model)}. Give a subclass of "
            f"{', '.join(base.__name__ for base in _KIND_CHECKS)} that defines its kernel, or an instance of one."
        )
    instance_options = {} if isinstance(model, type) else model.model_dump(exclude_unset=True, by_alias=True)
    selection = {**instance_options, **(options or {}), "model": model_class.registered_name}
    scenario, instance = _create_scenario(model_class, selection, rate)
    advice = [*_check_descriptions(model_class, base), *_KIND_CHECKS[base](instance, scenario)]
    _check_simulation(instance, scenario)
    return advice


def _create_scenario(model_class: type[Model], selection: dict[str, Any], rate: str) -> tuple[Scenario, Model]:
    """Return a one-site scenario of about 2,000 tasks that uses the model, and the model's instance in it."""
    try:
        task_rate = TASK_RATE.parse(rate)
    except ValueError as error:
        raise InputError(f"check_model: `rate`: {error}") from None
    if not 1e-3 <= task_rate <= 1e6:
        raise InputError(f"check_model: `rate` is {format_value(rate)}. Use from 0.001/s to 1e6/s.")
    size = {"distribution": "exponential", "mean": f"{4e5 / task_rate} bit"}  # so that the loads are constant
    task = {"rate": rate, "size": size, "cycles_per_bit": 300, "deadline": f"{0.6 / task_rate} s", "epsilon": 0.01}
    link: dict[str, Any] = {"model": "shannon", "bandwidth": "20 MHz", "distance": "50 m", "path_loss": selection}
    if not issubclass(model_class, ChannelModel):
        link = selection if issubclass(model_class, LinkModel) else {"model": "queue", "rate": "20 Mbit/s"}
    server = {"cores": 1, "core_frequency": "3 GHz"}
    data = {
        "name": "check_model",
        "duration": f"{100 / task_rate} s",
        "warmup": "0 s",
        "vehicles": {"count": 20},
        "tasks": {"task": task | ({"source": selection} if issubclass(model_class, ArrivalModel) else {})},
        "links": {"uplink": link},
        "server": server | ({"discipline": selection} if issubclass(model_class, QueueDiscipline) else {}),
        "controller": {"name": "fixed", "cpu": {"task": 1}},
    } | ({"metrics": [selection]} if issubclass(model_class, MetricModel) else {})
    scenario = load(data, plugins=[model_class])
    uplink = scenario.links["uplink"]
    instances = [scenario.tasks["task"].arrival_model, uplink, uplink.channel_model, scenario.server.discipline]
    return scenario, next(item for item in [*instances, *scenario.metric_models.values()] if type(item) is model_class)


def _check_descriptions(model_class: type[Model], base: type[Model]) -> Iterator[str]:
    fields = model_class.model_fields
    if keys := [key for key, field in fields.items() if key not in base.model_fields and not field.description]:
        yield f"These keys have no description: {', '.join(keys)}. Declare each with `Field(description=...)`."
    if not model_class.__doc__:
        yield f"{model_class.__name__} has no docstring. State its formula, its source and what it ignores."


def _check_kernel(probe: KernelProbe, inputs: KernelInputs, result_range: _ResultRange) -> Floats:
    """Check that the kernel is legal and repeatable, and equal when compiled. Return its results, advancing `inputs`.

    Plain Python runs first, because it gives a traceback.
    """
    second_inputs, compiled_inputs = select_inputs(inputs), select_inputs(inputs)
    random_state = _get_global_random_state()
    results = probe.call_python(inputs)
    _check_range(probe, inputs, results, result_range)
    if _get_global_random_state() != random_state:
        raise InputError(
            f"{probe.label} draws from the global state of `random` or `numpy.random`, so runs would not repeat. "
            "Use `draw_uniform(stream)`, which arrival processes and links have."
        )
    if not np.array_equal(results, probe.call_python(second_inputs), equal_nan=True):
        raise InputError(
            f"{probe.label} gave different results for the same inputs. It must not read the clock or another "
            "generator, or modify `self` or a global variable."
        )
    compiled = probe.call_compiled(compiled_inputs)
    if (differs := ~np.isclose(compiled, results, rtol=1e-9, atol=1e-12, equal_nan=True)).any():
        row = int(differs.argmax())
        raise InputError(
            f"{probe.label} returned {results[row]:.12g} in plain Python and {compiled[row]:.12g} when compiled, for "
            f"{format_inputs(inputs, row)}. Check for 64-bit integer overflow, and that `get_kernel_parameters` "
            "equals the model's attributes."
        )
    return results


def _get_global_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


def _check_range(probe: KernelProbe, inputs: KernelInputs, results: Floats, result_range: _ResultRange) -> None:
    if not (is_legal := result_range.contains(results)).all():
        row = int(is_legal.argmin())
        raise InputError(
            f"{probe.label} returned {results[row]:g} for {format_inputs(inputs, row)}. "
            f"It must return {result_range.description}."
        )


def _check_speed(probe: KernelProbe, inputs: KernelInputs) -> Iterator[str]:
    rows = np.arange(_TIMED_CALL_COUNT) % len(inputs[0])
    if (call_s := probe.measure_call_time(select_inputs(inputs, rows))) > _SLOW_CALL_S:
        yield (
            f"{probe.label} takes {call_s * 1e6:.1f} us per call, which will dominate a run. "
            "Precompute what it can in `get_kernel_parameters`."
        )


def _check_arrival_model(model: ArrivalModel, scenario: Scenario) -> Iterator[str]:
    probe = KernelProbe(model, "draw_interarrival")
    has_first_arrival = type(model).draw_first_arrival is not ArrivalModel.draw_first_arrival
    first_probe = KernelProbe(model, "draw_first_arrival") if has_first_arrival else probe
    rate = scenario.tasks["task"].rate
    inputs = kernel_probe.create_arrival_inputs(rate, model.state_size, 20)
    for current_probe in first_probe, *[probe] * 20:
        _check_kernel(current_probe, inputs, _NON_NEGATIVE)
    advice = [
        list(_check_arrival_counts(probe, _count_arrivals(first_probe, probe, model.state_size, value), value))
        for value in (rate, 2 * rate)
    ]
    yield from advice[0] or advice[1]
    yield from _check_speed(probe, inputs)


def _count_arrivals(first_probe: KernelProbe, probe: KernelProbe, state_size: int, rate: float) -> Integers:
    """Return each vehicle's number of tasks by each of `_COUNT_TIMES`, as [vehicle, time]."""
    inputs = kernel_probe.create_arrival_inputs(rate, state_size, _VEHICLE_COUNT)
    counts = np.zeros((_VEHICLE_COUNT, len(_COUNT_TIMES) + 1), np.int64)
    vehicles, times, limits = np.arange(_VEHICLE_COUNT), np.zeros(_VEHICLE_COUNT), _COUNT_TIMES / rate
    remaining_calls = _MAXIMUM_RATE_FACTOR * _VEHICLE_COUNT * _COUNT_TIMES[-1]
    for task_index in range(_MAXIMUM_TASKS_PER_VEHICLE):
        current_probe = probe if task_index else first_probe
        _check_range(current_probe, inputs, gaps := current_probe.call_compiled(inputs), _NON_NEGATIVE)
        times += gaps
        counts[vehicles, np.searchsorted(limits, times)] += 1
        if not (is_active := times <= limits[-1]).any():
            return counts[:, :-1].cumsum(axis=1)
        if not is_active.all():
            vehicles, times, inputs = vehicles[is_active], times[is_active], select_inputs(inputs, is_active)
        if (remaining_calls := remaining_calls - len(vehicles)) < 0:
            break
    raise InputError(
        f"{probe.label} gives over {_MAXIMUM_RATE_FACTOR} times the mean rate of `rate` = {rate:g}/s. "
        "It must return seconds, with a long-run mean of 1 / `rate`."
    )


def _check_arrival_counts(probe: KernelProbe, counts: Integers, rate: float) -> Iterator[str]:
    """A stationary process has a mean of `rate` * t tasks in any t seconds, including the first."""
    long_run = (counts[:, -1] - counts[:, -2]) / (_COUNT_TIMES[-1] - _COUNT_TIMES[-2])
    if _differs_from_one(long_run, _RATE_ADVICE_TOLERANCE):
        start_s, end_s = _COUNT_TIMES[-2:] / rate
        message = (
            f"{probe.label} gives a mean rate of {long_run.mean() * rate:.4g}/s from {start_s:g} s to {end_s:g} s, "
            f"for `rate` = {rate:g}/s. Loads and plans assume a mean interarrival time of 1 / `rate`."
        )
        if _differs_from_one(long_run, _RATE_ERROR_TOLERANCE):
            raise InputError(message)
        yield message
        return
    for time, time_counts in zip(_COUNT_TIMES[:-2], counts.T, strict=False):
        if _differs_from_one(time_counts / time, _RATE_ADVICE_TOLERANCE):
            yield (
                f"The arrival process does not start in steady state: its rate in the first {time / rate:g} s is "
                f"{time_counts.mean() / time:.3g} times `rate`. Draw its initial state and phase in "
                "`draw_first_arrival`, or use a longer `warmup`."
            )
            return


def _differs_from_one(samples: Floats, tolerance: float) -> bool:
    standard_error = samples.std(ddof=1) / math.sqrt(len(samples))
    return bool(abs(samples.mean() - 1) > max(tolerance, _STANDARD_ERRORS * standard_error))


def _check_channel_model(model: ChannelModel, scenario: Scenario) -> Iterator[str]:
    probe, frequency = KernelProbe(model, "compute_path_loss"), scenario.links["uplink"].frequency
    distances = np.union1d(np.geomspace(1, 2000, 200), [_REFERENCE_DISTANCE])
    inputs = ChannelInputs(distances, np.full(len(distances), frequency))
    losses = _check_kernel(probe, inputs, _FINITE)
    reference_loss, (minimum, maximum) = losses[distances == _REFERENCE_DISTANCE][0], _PLAUSIBLE_LOSS_DB
    free_space_loss = 20 * math.log10(4 * math.pi * _REFERENCE_DISTANCE * frequency / _SPEED_OF_LIGHT)
    comparison = (
        f"{probe.label} returned {reference_loss:.4g} at {_REFERENCE_DISTANCE:g} m and {frequency:g} Hz, where free "
        f"space loses {free_space_loss:.0f} dB."
    )
    if not minimum <= reference_loss <= maximum:
        raise InputError(f"{comparison} It must return a positive loss in decibels, from metres and hertz.")
    if losses[-1] < losses[0]:
        raise InputError(
            f"{probe.label} falls with distance, from {losses[0]:.4g} dB at {distances[0]:g} m to {losses[-1]:.4g} dB "
            f"at {distances[-1]:g} m. It must return a loss, not a gain."
        )
    if reference_loss < free_space_loss - 20:
        yield f"{comparison} Check its units, and set any antenna gain in the link's `antenna_gain`."
    if (falls := np.diff(losses) < -1e-9).any():
        yield (
            f"{probe.label} falls with distance after {distances[falls.argmax()]:.3g} m. "
            "Unless that is multipath or a measurement, check the formula."
        )
    yield from _check_speed(probe, inputs)


def _check_link_model(model: LinkModel, scenario: Scenario) -> Iterator[str]:
    probe, decibels, block_count = KernelProbe(model, "compute_rate"), np.arange(-40, 61, 10), 64
    # Every SINR gets the same times and streams, so that their mean rates are comparable.
    blocks = kernel_probe.create_link_inputs(np.ones(block_count), model.coherence)
    inputs = select_inputs(blocks, np.tile(np.arange(block_count), len(decibels)))
    inputs.sinr[:] = np.repeat(10.0 ** (decibels / 10), block_count)
    mean_rates = _check_kernel(probe, inputs, _NON_NEGATIVE).reshape(-1, block_count).mean(axis=1)
    if not mean_rates.any():
        raise InputError(f"{probe.label} returned 0 at every SINR from {decibels[0]} dB to {decibels[-1]} dB.")
    if mean_rates.max() < 1e4:
        yield f"{probe.label} has a mean of at most {mean_rates.max():.3g} bit/s. Check that it is not in Mbit/s."
    if (falls := mean_rates[1:] < 0.9 * mean_rates[:-1]).any():
        yield f"{probe.label} falls as the SINR rises from {decibels[falls.argmax()]} dB. `sinr` is a linear ratio."
    yield from _check_speed(probe, inputs)


def _check_queue_discipline(model: QueueDiscipline, scenario: Scenario) -> Iterator[str]:
    probe, inputs = KernelProbe(model, "compute_priority"), kernel_probe.create_task_inputs("server")
    priorities = _check_kernel(probe, inputs, _NOT_NAN)
    if (priorities == priorities[0]).all():
        yield f"{probe.label} gave all tasks of one type the same priority, so it orders them as `fifo` does."
    try:
        _check_kernel(probe, kernel_probe.create_task_inputs("link"), _NOT_NAN)
    except InputError as error:
        yield f"Use this discipline only at the server, as a link's tasks have no `upload_time`: {error}"
    yield from _check_speed(probe, inputs)


def _check_metric_model(model: MetricModel, scenario: Scenario) -> Iterator[str]:
    probe, inputs = KernelProbe(model, "measure_task"), kernel_probe.create_task_inputs("finished")
    if np.isnan(_check_kernel(probe, inputs, _NOT_INFINITE)).all():
        yield f"{probe.label} returned NaN for every sample task, which skips them all."
    yield from _check_speed(probe, inputs)


_KIND_CHECKS: dict[type[Model], Callable[[Any, Scenario], Iterator[str]]] = {
    ArrivalModel: _check_arrival_model,
    ChannelModel: _check_channel_model,
    LinkModel: _check_link_model,
    QueueDiscipline: _check_queue_discipline,
    MetricModel: _check_metric_model,
}


def _check_simulation(model: Model, scenario: Scenario) -> None:
    """Run the scenario as a worker process would: from its pickle."""
    label = f"the {model.kind} {model.model!r}"
    try:
        scenario = pickle.loads(pickle.dumps(scenario))
    except Exception as error:
        raise InputError(
            f"{label} cannot be pickled ({type(error).__name__}: {error}), so it cannot run in workers. "
            "Its class must not refer to open files, locks or generators."
        ) from error
    try:
        run(scenario, replications=1, jobs=1)
    except VecsimError as error:
        raise InputError(f"{label} failed in a short simulation: {error}") from error
