"""Each check of `check_controller` catches a faulty controller, and correct ones pass."""

import random
import threading
import time

import numpy as np
import pytest

import vecsim
from tests.scenarios import make_one_queue
from vecsim.studies.check_controller import check_controller

THIRDS = np.full(3, 1 / 3)


class Correct:
    def reset(self, scenario, rng):
        self.rng = rng

    def decide(self, observation):
        return THIRDS * self.rng.uniform(0.8, 1), THIRDS


class NanWhenEmpty:
    def decide(self, observation):
        arrived = observation.arrived_bits + (observation.time == 0)
        with np.errstate(invalid="ignore"):
            return arrived / arrived.sum(), THIRDS


class UnboundedShares:
    def decide(self, observation):
        return np.maximum(THIRDS, observation.backlog_tasks / 1000), THIRDS


class Raising:
    def decide(self, observation):
        return observation.queue_lengths, THIRDS


class GlobalNumpyState:
    def decide(self, observation):
        return THIRDS * np.random.uniform(0.8, 1), THIRDS  # noqa: NPY002


class UnseededGenerator(Correct):
    def reset(self, scenario, rng):
        self.rng = np.random.default_rng()


class NoReset:
    slot_count = 0

    def decide(self, observation):
        self.slot_count += 1
        return THIRDS * (1 - 0.1 / self.slot_count), THIRDS


class FalseCpuPromise:
    fixed_cpu = fixed_split = True

    def decide(self, observation):
        return THIRDS * (1 if observation.backlog_tasks.max() > 300 else 0.9), THIRDS


class FalseSplitPromise:
    fixed_split = True

    def decide(self, observation):
        return THIRDS, np.roll([0.5, 0.25, 0.25], observation.time > 0.5)


class HoldsLock(Correct):
    def __init__(self):
        self.lock = threading.Lock()


class IllegalTarget:
    def offload(self, situation):
        return 99, 1.0, 1.0


class GlobalStatePerTask:
    def offload(self, situation):
        return situation.task["site"], random.random(), 1.0


class NoResetPerTask:
    task_count = 0

    def offload_batch(self, situations):
        self.task_count += 1
        return situations.task["site"], 1 / self.task_count, 1.0


@pytest.mark.parametrize(
    ("controller", "message"),
    [
        (NanWhenEmpty, "on an empty system, .*illegal decision at 0.005 s: .* is nan"),
        (UnboundedShares, "on an overloaded system, .*illegal decision"),
        (Raising, "raised AttributeError: .*queue_lengths"),
        (GlobalNumpyState, "under one seed differ: it draws from the global state"),
        (UnseededGenerator, "under one seed differ: it may use an unseeded generator"),
        (NoReset(), "keeps state between runs"),
        (FalseCpuPromise, "sets `fixed_cpu`, but its cpu_share changed .* on an overloaded system"),
        (FalseSplitPromise, "sets `fixed_split`, but its link_split changed .* in slot 101 "),
        (HoldsLock(), "cannot be pickled"),
        (IllegalTarget, "the target is 99"),
        (GlobalStatePerTask, "it draws from the global state"),
        (NoResetPerTask(), "keeps state between runs"),
        (dict, "is not a controller"),
    ],
)
def test_fault_raises_input_error(controller, message):
    with pytest.raises(vecsim.InputError, match=message):
        check_controller(controller)


class Constant:
    def decide(self, observation):
        return THIRDS, THIRDS


class SeedsGlobalState(GlobalNumpyState):
    def reset(self, scenario, rng):
        np.random.seed(rng.integers(2**32))  # noqa: NPY002


class DividesByRate:
    def decide(self, observation):
        weights = 1 / observation.link_rate[0]
        return THIRDS, weights / weights.sum()


@pytest.mark.parametrize(
    ("controller", "message"),
    [
        (NoReset, "keeps state between runs"),
        (Constant, "set `fixed_cpu = fixed_split = True`"),
        (SeedsGlobalState, "which other code shares"),
        (DividesByRate, "with the link mmwave down"),
    ],
)
def test_weakness_returns_advice(controller, message):
    (advice,) = check_controller(controller)
    assert message in advice


def test_slow_decisions_return_advice():
    class Slow:
        def decide(self, observation):
            time.sleep(0.002)
            return [1 - observation.time], [1]

    (advice,) = check_controller(Slow, make_one_queue(0.5, duration="20 ms", warmup="0 s"))
    assert advice.startswith("`decide` takes")


@pytest.mark.parametrize("controller", [Correct, "fixed", "greedy", "lyapunov", "earliest-finish"])
def test_correct_controller_gets_no_advice(controller):
    assert check_controller(controller) == []


def test_controller_object_is_not_modified():
    assert check_controller(controller := Correct()) == [] and not vars(controller)
