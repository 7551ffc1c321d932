"""Real summaries of each kind have exactly the keys and the types that their TypedDicts declare."""

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

import vecsim
from tests.networks import load_urban_with, make_csma_scenario, make_sites, write_trace
from tests.scenarios import MULTIHOP, URBAN, make_exponential, make_one_queue
from tests.studies.metric_plugin import PLUGIN_FILE
from vecsim.control import create_setup
from vecsim.results import summary_types as types
from vecsim.studies.check import check_setup

QUEUE = make_one_queue(0.3, make_exponential(), duration="2 s", links={"cv2i": {"rate": "5 Mbit/s"}})
LOOSE_TARGETS = {"tasks.*.epsilon": 0.4, "tasks.*.deadline": "0.2 s"}
WITH_METRICS = {"changes": {"metrics": ["delay", "throughput"]}, "plugins": [PLUGIN_FILE], "jobs": 1}


class Learner:
    def train(self, training):
        yield {"share": np.array([0.9])}

    def load(self, weights):
        self.share = weights["share"]

    def decide(self, observation):
        return self.share, [1]


def create_two_sites():
    return load_urban_with(write_trace({"a": [(0, 0), (30, 0), (60, 0)]}), make_sites((0, 9), (40, 9)), replications=2)


def validate_summary(summary_type, summary):
    TypeAdapter(summary_type).validate_python(summary, strict=True, extra="forbid")


CASES = {
    "run": (types.RunSummary, lambda: vecsim.run(QUEUE, **WITH_METRICS)),
    "run-without-tasks": (types.RunSummary, lambda: vecsim.run(URBAN, duration=2, changes={"vehicles.count": 0})),
    "run-overloaded": (types.RunSummary, lambda: vecsim.run(URBAN, duration=2, changes={"controller.cpu.ar": 0})),
    "run-csma": (types.RunSummary, lambda: vecsim.run(make_csma_scenario(6, 5, 50, 2), replications=1)),
    "run-offloading": (types.RunSummary, lambda: vecsim.run(MULTIHOP, duration=6, replications=1)),
    "validate": (types.ValidationSummary, lambda: vecsim.validate(QUEUE, budget=0.01, **WITH_METRICS)),
    "bound": (types.BoundSummary, lambda: vecsim.bound(QUEUE)),
    "bound-absent": (types.BoundSummary, lambda: vecsim.bound(MULTIHOP)),
    "compare": (types.ComparisonSummary, lambda: vecsim.compare(QUEUE, ["fixed", "eaeo"], **WITH_METRICS)),
    "compare-sites": (types.ComparisonSummary, lambda: vecsim.compare(create_two_sites(), ["fixed"])),
    "train": (types.TrainingSummary, lambda: vecsim.train(QUEUE, Learner, **WITH_METRICS)),
    "plan-by-bound": (types.BoundPlanSummary, lambda: vecsim.plan(QUEUE, by="bound")),
    "plan": (types.SimulationPlanSummary, lambda: vecsim.plan(QUEUE, changes=LOOSE_TARGETS, jobs=1)),
}


@pytest.mark.parametrize(("summary_type", "run_study"), CASES.values(), ids=CASES)
def test_summary_matches_its_type(summary_type, run_study, short_evaluations, short_searches):
    validate_summary(summary_type, run_study().summary)


def test_sweep_summary_matches_its_type_apart_from_the_varied_keys():
    summary = vecsim.sweep(QUEUE, {"duration": ["2 s", "3 s"], "warmup": ["1 s", "2 s"]}, **WITH_METRICS).summary
    assert summary["points"] and summary["failures"]
    for entry in summary["points"] + summary["failures"]:
        del entry["duration"], entry["warmup"]
    validate_summary(types.SweepSummary, summary)


def test_check_summary_matches_its_type_and_an_undeclared_key_does_not():
    validate_summary(types.CheckSummary, summary := check_setup(create_setup(URBAN)))
    summary["loads"][0]["undeclared"] = 1
    with pytest.raises(ValidationError, match="undeclared"):
        validate_summary(types.CheckSummary, summary)
