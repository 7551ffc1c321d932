"""Each check of `check_model` detects a faulty model, and passes a correct one."""

import math
import random
import threading
import time
from fractions import Fraction

import numpy as np
import pytest

import vecsim
from vecsim.models import (
    ArrivalModel,
    ChannelModel,
    LinkModel,
    MetricModel,
    Positive,
    QueueDiscipline,
    draw_exponential,
    draw_uniform,
    register_model,
)
from vecsim.models.queues.fifo import Fifo
from vecsim.models.registry import load_plugin
from vecsim.studies import check_model


def define_model(base, kernel, **attributes):
    namespace = {base.kernel_name: kernel, "__doc__": "A test model.", "__module__": __name__, **attributes}
    return register_model("tested")(type("Tested", (base,), namespace))


def draw_poisson(self, rate, state, stream):
    return draw_exponential(stream, 1 / rate)


def compute_slowly(self, task):
    total = task.bits
    for index in range(3000):
        total = math.sqrt(total + index)
    return total + task.bits


def compute_with_fraction(self, task):
    return float(Fraction(task.bits))


def measure_with_rare_fault(self, task):
    """Only the short simulation has this vehicle's task so early."""
    return math.inf if task.arrival_time < 0.2 and task.vehicle == 19 else 1.0


@pytest.mark.parametrize(
    ("base", "kernel", "message"),
    [
        (ArrivalModel, lambda self, rate, state, stream: state[0], "raised IndexError for rate=20"),
        (ArrivalModel, lambda self, rate, state, stream: -1 / rate, "returned -0.05 for rate=20"),
        (ArrivalModel, lambda self, rate, state, stream: random.expovariate(rate), "global state"),
        (ArrivalModel, lambda self, rate, state, stream: np.random.exponential(1 / rate), "global state"),  # noqa: NPY002
        (ArrivalModel, lambda self, rate, state, stream: draw_exponential(stream, 1.1 / rate), r"mean rate of 18\.\d"),
        (ArrivalModel, lambda self, rate, state, stream: draw_exponential(stream, 0.05), "for `rate` = 40/s"),
        (ArrivalModel, lambda self, rate, state, stream: 0.0, "over 10 times the mean rate"),
        (ChannelModel, lambda self, distance, frequency: math.nan, "returned nan for distance=1,"),
        (ChannelModel, lambda self, distance, frequency: distance**2.5, r"returned 1e\+05 at 100 m.*101 dB"),
        (ChannelModel, lambda self, distance, frequency: -48 - 20 * math.log10(distance), "a positive loss"),
        (ChannelModel, lambda self, distance, frequency: 130 - 20 * math.log10(distance), "falls with distance"),
        (LinkModel, lambda self, sinr, time, stream: 1e6 * math.log2(sinr), "for sinr=0.0001.* at least 0"),
        (LinkModel, lambda self, sinr, time, stream: 0.0, "returned 0 at every SINR"),
        (QueueDiscipline, lambda self, task: task.start_time, "returned nan for .*start_time=nan"),
        (QueueDiscipline, lambda self, task: None, "returned a NoneType"),
        (QueueDiscipline, lambda self, task: time.perf_counter(), "different results for the same inputs"),
        (QueueDiscipline, lambda self, task: int(task.cycles) ** 5 % 1001, "in plain Python and .* when compiled"),
        (QueueDiscipline, compute_with_fraction, "does not compile"),
        (MetricModel, lambda self, task: task.bits / task.delay, "returned inf for .*is_dropped=1"),
        (MetricModel, measure_with_rare_fault, "failed in a short simulation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fault_is_detected(base, kernel, message):
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.check_model(define_model(base, kernel))


@pytest.mark.parametrize(
    ("base", "kernel", "message"),
    [
        (ArrivalModel, lambda self, rate, state, stream: 1 / rate, "does not start in steady state"),
        (ArrivalModel, lambda self, rate, state, stream: draw_exponential(stream, 1.03 / rate), "mean rate of 19.4"),
        (ChannelModel, lambda self, distance, frequency: 20 * math.log10(distance), "Check its units"),
        (ChannelModel, lambda self, distance, frequency: 90 + abs(distance - 9) / 50, "falls with distance after 1 m"),
        (LinkModel, lambda self, sinr, time, stream: 20 * math.log2(1 + sinr), "not in Mbit/s"),
        (LinkModel, lambda self, sinr, time, stream: 1e8 if sinr < 5 else 2e7, "rises from 0 dB"),
        (QueueDiscipline, lambda self, task: 1.0, "as `fifo` does"),
        (QueueDiscipline, lambda self, task: -task.upload_time, "only at the server"),
        (QueueDiscipline, compute_slowly, "us per call"),
        (MetricModel, lambda self, task: math.nan, "NaN for every sample task"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_advice_is_given(base, kernel, message, monkeypatch):
    if kernel is not compute_slowly:
        monkeypatch.setattr(check_model, "_SLOW_CALL_S", math.inf)
    (advice,) = vecsim.check_model(define_model(base, kernel))
    assert message in advice


def test_exception_of_the_kernel_is_the_cause():
    with pytest.raises(vecsim.InputError) as caught:
        vecsim.check_model(define_model(MetricModel, lambda self, task: task.size_in_bytes))
    assert isinstance(caught.value.__cause__, AttributeError)


def test_random_phase_passes_and_missing_descriptions_are_listed():
    @register_model("timer")
    class Timer(ArrivalModel):
        factor: Positive = 2.0

        def draw_interarrival(self, rate, state, stream):
            return self.factor / rate

        def draw_first_arrival(self, rate, state, stream):
            return draw_uniform(stream) / rate

    keys_advice, docstring_advice = vecsim.check_model(Timer(factor=1), rate="1/min")
    assert "no description: factor." in keys_advice and "Timer has no docstring" in docstring_advice
    with pytest.raises(vecsim.InputError, match=r"mean rate of (4\.9|5)"):
        vecsim.check_model(Timer(factor=1), {"factor": 4})


def test_unpicklable_model_is_a_fault():
    lock = threading.Lock()
    with pytest.raises(vecsim.InputError, match="cannot be pickled"):
        vecsim.check_model(define_model(ArrivalModel, draw_poisson, get_lock=lambda self: lock))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("sjf", {}, "Give a subclass of ArrivalModel"),
        (Fifo, {}, "that defines its kernel"),
        (type("Unnamed", (ArrivalModel,), {"draw_interarrival": draw_poisson}), {}, "@register_model"),
        (define_model(ArrivalModel, draw_poisson), {"options": {"shape": 1}}, "shape"),
        (define_model(ArrivalModel, draw_poisson), {"rate": 20}, "`rate`: 20 has no unit"),
        (define_model(ArrivalModel, draw_poisson), {"rate": "0/s"}, "`rate` is '0/s'"),
    ],
    ids=range(6),
)
def test_invalid_argument_is_refused(model, options, message):
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.check_model(model, **options)


@pytest.mark.parametrize("name", ["sjf", "utility", "adaptive"])
def test_models_of_the_docs_get_no_advice(name, plugin_paths):
    """The guides themselves check the other two."""
    (model_class,) = load_plugin(plugin_paths[name])
    assert vecsim.check_model(model_class()) == []
