"""Combining a rare-event estimate with a plain sample. The estimates are closed forms, correct or distorted."""

import functools

import numpy as np
import pytest
from scipy.special import ndtri

from tests.networks import load_urban_with, make_sites, write_trace
from tests.tail_estimates import DECAY_PER_S, make_estimate, make_mm1_scenario
from vecsim.control import create_setup
from vecsim.results.formatters.dispatch import describe_result
from vecsim.results.tail_checks import FALSE_ALARM_PROBABILITY, cross_check_estimate
from vecsim.results.tail_targets import RareEventSample
from vecsim.results.verdicts import combine_targets
from vecsim.studies.experiment import Experiment
from vecsim.studies.replicas import merge_measurements, run_replica, run_replicas


def simulate(scenario, changes=None):
    experiment = Experiment(create_setup(scenario, changes=changes))
    replicas = range(experiment.scenario.replications)
    return experiment, merge_measurements(run_replicas(experiment.setup, replicas, 1, experiment.watched))


def combine(experiment, measured, compute_tail=None, **fields):
    estimates = {name: make_estimate(task, compute_tail, **fields) for name, task in experiment.scenario.tasks.items()}
    return experiment.build_result("estimate-tail", measured, rare_events=RareEventSample(estimates, {}, 0.04))


def scale_tail(factor):
    return lambda delays: factor * np.exp(-DECAY_PER_S * delays)


@pytest.mark.parametrize(("epsilon", "verdict"), [(2e-9, "yes"), (5e-10, "no"), (1.05e-9, "undecided")])
def test_trusted_estimate_gives_the_interval_verdict_and_quantile(epsilon, verdict):
    result = combine(*simulate(make_mm1_scenario(1e-9, epsilon)))
    entry = result.summary["types"]["a"]
    assert entry["meets_target"] == verdict and entry["missed"] == 0
    assert entry["miss_rate_ci"] == pytest.approx([1e-9 / 1.1, 1.1e-9], rel=1e-4, abs=0)
    assert entry["quantile_s"] == pytest.approx(-np.log(epsilon) / DECAY_PER_S)
    assert (entry["simulation_factor_to_decide"] == 6) == (verdict == "undecided") == bool(entry["undecided_reason"])
    assert entry["method"]["name"] == result.types.method[0] == "rare events"
    assert [check["is_deadline"] for check in entry["method"]["rare_events"]["cross_checks"]] == [False] * 3 + [True]
    assert "Misses of a by failure mode: a burst 75%, a fade of cv2i 25%." in describe_result(result.summary).answer


def test_shallow_tail_keeps_the_narrower_plain_interval():
    experiment, measured = simulate(make_mm1_scenario(0.3, 0.4))
    entry, plain = combine(experiment, measured).summary["types"]["a"], experiment.build_result("run", measured)
    assert entry.pop("method")["name"] == "plain simulation" and entry == plain.summary["types"]["a"]


@pytest.mark.parametrize(
    ("distortion", "reason"),
    [
        ({"compute_tail": scale_tail(1 / 3)}, "and plain simulation"),
        ({"compute_tail": scale_tail(3)}, "and plain simulation"),
        ({"failed_check": "the weights degenerate"}, "the weights degenerate"),
    ],
)
def test_rejected_estimate_leaves_the_plain_interval_and_no_verdict(distortion, reason):
    experiment, measured = simulate(make_mm1_scenario(1e-9, 1e-7))
    result, plain = combine(experiment, measured, **distortion), experiment.build_result("run", measured).summary
    entry = result.summary["types"]["a"]
    assert entry["meets_target"] == "undecided" and reason in entry["undecided_reason"]
    assert entry["miss_rate_ci"] == plain["types"]["a"]["miss_rate_ci"] and entry["quantile_s"] is None
    assert not result.rare_tails.trusted.any() and result.failure_modes.empty
    assert result.summary["flows"] == plain["flows"]
    assert reason in " ".join(describe_result(result.summary).notes) and "failed a check" in result.report_html()


def test_plain_verdict_stands_beside_a_rejected_estimate():
    result = combine(*simulate(make_mm1_scenario(1e-2, 1e-4)), scale_tail(1e-3))
    assert result.types.meets_target[0] == "no" and result.types.method[0] == "plain simulation"
    assert "is not used, as it failed a check" in describe_result(result.summary).warnings[0]


def test_a_few_misses_reject_an_estimate_that_makes_them_implausible():
    _, measured = simulate(make_mm1_scenario(1e-9, 1e-7))
    scenario = make_mm1_scenario(np.exp(-DECAY_PER_S * 0.999 * measured.longest.max()), 1e-5)
    entry = combine(*simulate(scenario), miss_rate=1e-10, miss_rate_ci=(9e-11, 1.1e-10)).summary["types"]["a"]
    assert entry["missed"] == 1 and "at the deadline" in entry["undecided_reason"]


def test_false_alarms_are_rare_under_bursts():
    experiment = Experiment(create_setup(make_mm1_scenario(1e-9, 1e-9), changes={"tasks.a.rate": "900/s"}))
    rng, alarm_count = np.random.default_rng(1), 0
    for replica in range(200):
        measured, error = run_replica(experiment.setup, replica), np.exp(0.1 * rng.normal())
        compute_tail = functools.partial(lambda error, delays: error * np.exp(-100 * delays), error)
        estimate = make_estimate(experiment.scenario.tasks["a"], compute_tail, width=np.exp(0.1 * ndtri(0.98)))
        estimator = experiment.make_estimator(measured)
        checks = cross_check_estimate(estimate, 0.04, measured, estimator, 0, FALSE_ALARM_PROBABILITY)
        alarm_count += not all(check["agrees"] for check in checks)
    assert alarm_count <= 1


def test_dropped_tasks_count_as_infinitely_late():
    experiment, measured = simulate(make_mm1_scenario(1e-2, 0.1), {"tasks.a.drop_late": True})
    miss_rate = experiment.build_result("run", measured).types.miss_rate[0]
    for factor, is_trusted in (1, True), (0.1, False):
        rate, delays = factor * miss_rate, np.array([0.02, 0.03])
        tail = np.outer([rate, 0.9 * rate, 1.1 * rate], [1, 1])
        rates = {"miss_rate": miss_rate, "miss_rate_ci": (0, 1)}
        assert combine(experiment, measured, delays=delays, tail=tail, **rates).rare_tails.trusted[0] == is_trusted


def test_atom_at_a_compared_delay_is_no_disagreement():
    changes = {"tasks.a.size": "1 kbit", "tasks.a.rate": "100/s"}  # a tenth of the tasks wait, and the rest take 1 ms
    experiment, measured = simulate(make_mm1_scenario(1e-9, 1e-9), changes)
    for probability in 0.1, 1:
        tail = np.full((3, 1), probability)
        assert combine(experiment, measured, delays=np.array([1e-3]), tail=tail).rare_tails.trusted[0]


def test_overloaded_type_gets_no_rare_event_verdict():
    result = combine(*simulate(make_mm1_scenario(1e-9, 1e-7, duration="2 s"), {"tasks.a.rate": "1001/s"}))
    assert result.types.meets_target[0] != "yes" and "overloaded" in result.types.method_reason[0]
    assert "rare_tails" not in result.table_names


def test_bound_holds_only_where_the_tail_of_its_type_shows_it():
    (flow,) = combine(*simulate(make_mm1_scenario(1e-9, 1e-9))).summary["flows"]
    assert flow["verdicts"]["mgf"] == "holds"
    for name, delay_s in flow["bounds_s"].items():
        assert flow["verdicts"][name] != "holds" or np.exp(-DECAY_PER_S * delay_s) <= 1e-9


def test_site_is_judged_among_its_own_tasks():
    trace = write_trace({"a": [(0, 0)] * 3, "b": [(0, 0)] * 3, "c": [(0, 0)] * 3, "d": [(40, 0)] * 3})
    scenario = load_urban_with(trace, make_sites((0, 9), (40, 9)), replications=32)
    experiment, measured = simulate(scenario, {"tasks.*.epsilon": 1e-9, "tasks.*.deadline": "1 s"})
    rates = {"miss_rate": 7e-10, "miss_rate_ci": (6e-10, 8e-10), "site_misses": np.outer([7, 6, 8], [2e-11, 8e-11])}
    summary = combine(experiment, measured, delays=np.array([1.0]), tail=np.zeros((3, 1)), **rates).summary
    assert {entry["meets_target"] for entry in summary["types"].values()} == {"yes"}
    assert [site["meets_targets"] for site in summary["sites"]] == ["yes", "no"] and combine_targets(summary) == "no"
    assert summary["sites"][1]["types"]["game"]["miss_rate"] == pytest.approx(4 * 5.6e-10, rel=0.1)
    assert not any("by cause: ." in sentence for sentence in describe_result(summary).answer)
