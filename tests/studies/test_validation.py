import dataclasses
import math

import pytest

import vecsim
from tests.scenarios import URBAN, make_exponential, make_one_queue
from vecsim.control import create_setup
from vecsim.results.summary import summarise_setup
from vecsim.studies.experiment import Experiment
from vecsim.studies.replicas import run_replica
from vecsim.studies.validate import run_until_decided


def test_false_bound_is_reported_as_violated():
    experiment = Experiment(create_setup(URBAN))
    for flow in vecsim.run(URBAN, duration=600).summary["flows"]:
        bounds = experiment.bounds.flows[flow["type"], flow["link"]]
        bounds["martingale"] = bounds["paper"] = dataclasses.replace(bounds["mgf"], delay_s=0.8 * flow["quantile_s"])
    experiment.watched = experiment.bounds.as_array(experiment.scenario)
    result = run_until_decided(experiment, 600, jobs=1)
    assert set(result.flows.verdicts_martingale) == {"violated"} and set(result.flows.verdicts_mgf) == {"holds"}
    assert result.failed and result.summary["undecided"] == []


@pytest.mark.parametrize(("seconds", "deadline_ms"), [(30, 46), (300, 46), (100, 20), (100, 92)])
def test_the_interval_covers_the_mm1_miss_rate(seconds, deadline_ms):
    changes = {"duration": f"{seconds} s", "tasks.a.deadline": f"{deadline_ms} ms"}
    setup, true_rate = (
        create_setup(make_one_queue(0.9, make_exponential()), changes=changes),
        math.exp(-0.1 * deadline_ms),
    )
    intervals = [summarise_setup(setup, run_replica(setup, n))["types"]["a"]["miss_rate_ci"] for n in range(1, 201)]
    assert sum(low <= true_rate <= high for low, high in intervals) >= 180
    assert all(high > 0 for _, high in intervals)


@pytest.mark.parametrize(("factor", "verdict"), [(1.1, "yes"), (0.9, "no")])
def test_a_close_target_gets_the_correct_verdict(factor, verdict):
    changes = {"tasks.a.epsilon": factor * math.exp(-5), "duration": "5 s"}
    result = vecsim.validate(make_one_queue(0.5, make_exponential()), changes=changes, budget=600)
    assert result.summary["types"]["a"]["meets_target"] == verdict and result.summary["looks"] > 2
    assert (
        vecsim.validate(make_one_queue(0.5, make_exponential()), changes=changes, budget=600, jobs=1).summary
        == result.summary
    )


def test_a_varying_controller_gets_verdicts_on_its_targets():
    result = vecsim.validate(URBAN, "greedy", duration=5, jobs=1)
    assert set(result.types.meets_target) <= {"yes", "no"} and result.flows.verdict.isna().all()


def test_the_budget_ends_with_undecided(cli):
    process = cli("validate", URBAN, "--budget", "0.2s", "--set", "tasks.*.epsilon=1e-9", "--out", "a")
    assert "The budget ran out" in process.stdout
    assert set(vecsim.open_run("a").flows.verdict) == {"undecided"}
