"""Verdicts on scenarios built to mislead them. `benchmarks.verdicts` has the full counts."""

import math

import numpy as np
import pandas as pd
import pytest

import vecsim
from benchmarks.rare_causes import CASES, EXPONENTIAL, INSTANT_LINK, THREE_SITES, Case, make_scenario
from benchmarks.verdicts import count_outcomes, simulate_case
from tests.networks import load_urban_with, make_sites, write_trace
from tests.scenarios import MULTIHOP, ROOT, URBAN, make_exponential, make_one_queue
from vecsim.control import create_setup
from vecsim.results.formatters.dispatch import describe_result
from vecsim.studies.check import check_setup
from vecsim.studies.sample_size import choose_replications

SLOW_CASES = {"three-sites", "overloaded-multihop", "adaptive-controller"}


@pytest.fixture(autouse=True)
def _restore_log_level(caplog):
    """`simulate_case` silences the warnings, which other tests read."""
    caplog.set_level("WARNING", "vecsim")


def get_answer(result):
    description = describe_result(result.summary)
    return " ".join(description.answer + description.notes + description.warnings)


@pytest.mark.parametrize("name", [name for name in CASES if name not in SLOW_CASES])
def test_few_replications_give_no_wrong_verdict(name):
    case = CASES[name]
    entries = [simulate_case(case, seed, replications=1 + 7 * (seed > 6), jobs=1) for seed in range(1, 9)]
    counts = count_outcomes(case, entries)
    assert counts["wrong"] == 0 and counts["cover"] >= 7


@pytest.mark.parametrize("name", ["line-of-sight", "surge", "long-blockage"])
def test_validate_decides_on_both_sides_of_the_true_rate(name):
    case = CASES[name]
    epsilons = min(5 * case.true_rate, 0.5), case.true_rate / 5
    entries = [simulate_case(case, 1, vecsim.validate, epsilon, budget=600) for epsilon in epsilons]
    assert [entry["meets_target"] for entry in entries] == ["yes", "no"]


def test_the_default_replications_follow_the_dependence():
    counts = {name: choose_replications(create_setup(CASES[name].scenario)) for name in ("periodic", "bursty", "surge")}
    assert min(counts.values()) >= 32 and choose_replications(create_setup(URBAN)) == 1
    scenario = CASES["line-of-sight"].scenario | {"duration": "2 s"}
    assert vecsim.run(scenario, replications=3).summary["replications"] == 3
    expected = choose_replications(create_setup(scenario))
    assert (
        vecsim.run(scenario, out="a").summary["replications"] == vecsim.load("a/scenario.yaml").replications == expected
    )


def test_run_compare_and_sweep_give_the_same_interval():
    scenario = CASES["bursty"].scenario | {"replications": 12}
    expected = vecsim.run(scenario).summary["types"]["a"]["miss_rate_ci"]
    for result in vecsim.compare(scenario, ["fixed"]), vecsim.sweep(scenario, jobs=1):
        assert result.types[["miss_rate_low", "miss_rate_high"]].iloc[0].tolist() == pytest.approx(expected)


def test_the_first_example_decides_every_verdict():
    result = vecsim.run(URBAN)
    assert set(result.types.meets_target) == {"yes"} and set(result.flows.verdict) == {"holds"}


def test_tasks_near_the_end_count_in_the_miss_rate_and_the_mean():
    entry = simulate_case(CASES["censoring"], 1, replications=20)
    assert entry["miss_rate"] == pytest.approx(0.013, rel=0.04) and entry["meets_target"] == "no"
    assert entry["mean_s"] == pytest.approx(0.987 * 0.001 + 0.013 * 20, rel=0.04)


def test_the_mean_of_an_overloaded_queue_covers_its_backlog():
    # At a load of 1.5, a task that arrives at t waits t / 2.
    entry = vecsim.run(make_one_queue(1.5, duration="20 s", warmup="0 s")).summary["types"]["a"]
    assert entry["mean_s"] == pytest.approx(5, rel=0.05) and entry["unfinished"] == 0


@pytest.mark.parametrize("replications", [1, 8])
def test_growth_that_no_load_predicts_never_gets_yes(replications):
    case = CASES["overloaded-multihop"]
    result = vecsim.run(case.scenario, changes=case.changes, replications=replications)
    assert result.types.delays_grow_without_limit.all() and "yes" not in set(result.types.meets_target)
    assert "grows throughout the run at" in get_answer(result)


def test_validate_lengthens_an_overloaded_run_until_it_misses():
    assert simulate_case(CASES["overloaded-highway"], 1, vecsim.validate, budget=600)["meets_target"] == "no"


def test_a_varying_controller_that_falls_behind_never_gets_yes():
    class Underprovisioning:
        def decide(self, observation):
            return [0.49], [1]

    result = vecsim.run(make_one_queue(0.5, duration="30 s"), Underprovisioning, changes={"tasks.a.deadline": "60 s"})
    entry = result.summary["types"]["a"]
    assert (entry["missed"], entry["meets_target"], entry["delays_grow_without_limit"]) == (0, "undecided", True)


@pytest.mark.parametrize(("load", "true_rate"), [(0.995, math.exp(-2)), (1.005, 1.0)])
def test_a_load_near_1_that_only_the_run_shows_is_covered(load, true_rate):
    vehicles, task = (
        {"count": 20, "cpu": {"frequency": "1 GHz"}},
        (f"{50 * load}/s", EXPONENTIAL, 1e4, "400 ms", 0.05, {}),
    )
    server = {"cores": 1, "core_frequency": "10 GHz", "execution": "reserved"}
    controller = {"name": "nearest", "share": 1, "cpu_ratio": 1}
    case = Case(make_scenario(vehicles, task, INSTANT_LINK, server=server, controller=controller), true_rate)
    counts = count_outcomes(case, [simulate_case(case, seed) for seed in range(1, 11)])
    assert counts["wrong"] == 0 and counts["cover"] >= 9


def test_a_step_in_delay_after_an_event_is_not_growth():
    links = {"dsrc": {"rate": "100 Mbit/s"}, "cv2i": {"rate": "100 Mbit/s", "access_delay": "50 ms"}}
    scenario = make_scenario(100, ("50/s", "1 kbit", 10, "200 ms", 0.01, {}), links, duration="20 s", replications=8)
    changes = {"events": [{"at": "10 s", "fail": {"link": "dsrc"}}], "controller.split": {"dsrc": 1}}
    assert vecsim.run(scenario, changes=changes).summary["types"]["a"]["meets_target"] == "yes"


def test_a_type_with_no_measured_task_is_undecided_unless_its_rate_is_zero():
    alert = {"size": "1 kbit", "cycles_per_bit": 1, "deadline": "1 ns"}
    for rate, expected in ("1e-9/s", "undecided"), ("0/s", "yes"):
        changes = {"tasks.alert": alert | {"rate": rate}, "controller.cpu": {"a": 0.9, "alert": 0.1}}
        scenario = vecsim.load(make_one_queue(0.1, duration="100 s"), changes)
        assert vecsim.compare(scenario, ["fixed"]).results.meets_targets[0] == expected
        assert vecsim.sweep(scenario, jobs=1).points.meets_targets[0] == expected


def test_a_sweep_pools_the_mean_of_a_rare_type():
    scenario = vecsim.load(make_one_queue(0.001, make_exponential(), duration="2 s"), {"replications": 20})
    assert vecsim.sweep(scenario, jobs=1).types.mean_s[0] == pytest.approx(vecsim.run(scenario).types.mean_s[0])


def test_a_growing_backlog_ranks_after_a_missed_target():
    changes = {"tasks.game.epsilon": 1e-4, "tasks.vr.epsilon": 0.5, "duration": "5 s"}
    controllers = ["growing=fixed,cpu.game=0.5,cpu.vr=0.05", "stable=fixed,cpu.game=0.235"]
    results = vecsim.compare(vecsim.load(URBAN, changes), controllers).results
    assert results.controller.tolist() == ["stable", "growing"] and results.worst_miss_ratio.is_monotonic_decreasing


def test_a_starved_type_ranks_last():
    changes = {"tasks.map": {"rate": "1/s", "size": "40 kbit", "cycles_per_bit": 2000, "deadline": "60 s"}}
    scenario = vecsim.load(URBAN, changes | {"controller.cpu.map": 0.2, "duration": "10 s", "tasks.*.epsilon": 0.1})
    controllers = ["starve=fixed,cpu.map=0", "serve=fixed"]
    compared = vecsim.compare(scenario, controllers, replications=2).results
    assert list(zip(compared.controller, compared.meets_targets, strict=True)) == [("serve", "yes"), ("starve", "no")]
    swept = vecsim.sweep(scenario, controllers=controllers, jobs=1)
    assert "The cheapest that does is controller = serve" in get_answer(swept)


class TwoSnapshots:
    """The first snapshot computes on the vehicle. The second is quicker for the tasks that it does not drop."""

    def train(self, training):
        yield from ({"is_offloading": np.array([value])} for value in (0.0, 1.0))

    def load(self, weights):
        self.is_offloading = weights["is_offloading"][0]

    def offload(self, situation):
        return situation.task["site"] * self.is_offloading, 1, 1


def test_drops_count_against_a_snapshot():
    changes = {"duration": "12 s", "events": [], "server.queue_limit": 1, "vehicles.cpu.frequency": "2.5 GHz"}
    result = vecsim.train(MULTIHOP, TwoSnapshots, changes=changes, jobs=1)
    assert result.learning.score[0] > result.learning.score[1] and result.summary["targets"]["vehicle"] == 1


def test_a_small_csma_load_is_small():
    link = {"dsrc": {"model": "csma", "category": "voice", "rate": "6 Mbit/s"}}
    for vehicle_count in 20, 40:
        scenario = make_scenario(vehicle_count, ("10/s", "300 B", 500, "20 ms", 1e-3, {}), link, duration="300 s")
        summary = vecsim.run(scenario).summary
        assert summary["loads"][0]["load"] < vehicle_count / 75 and summary["types"]["a"]["meets_target"] == "yes"


def test_a_csma_channel_that_will_collapse_never_gets_yes():
    link = {"dsrc": {"model": "csma", "rate": "6 Mbit/s"}}
    scenario = make_scenario(60, ("17/s", "300 B", 10, "50 ms", 0.2, {}), link, replications=1)
    early, late = (vecsim.run(scenario, duration=duration).summary["types"]["a"] for duration in (3, 300))
    assert early["miss_rate"] < 0.2 < late["miss_rate"] and early["meets_target"] == "undecided"


def test_loads_follow_the_links_in_reach():
    links = {"mmwave": {"bandwidth": "100 MHz", "path_loss": "umi"}, "dsrc": {"rate": "24 Mbit/s"}}
    scenario = make_scenario(
        {"count": 50, "highway": {"length": "100 m"}}, ("60/s", "12 kbit", 1, "30 ms", 0.01, {}), links
    )
    scenario["controller"] = {"name": "fixed", "cpu": {"a": 1}, "split": {"mmwave": 0.8, "dsrc": 0.2}}
    # At 450 m no vehicle is within mmWave's 300 m. With a strong signal at 350 m, half of them are.
    strong = {"links.mmwave.power": "60 dBm"}
    for x, changes, expected in (450, {}, 1.5), (350, strong, 0.9):
        loads = check_setup(create_setup(scenario | {"sites": [{"x": f"{x} m", "y": "0 m"}]}, changes=changes))["loads"]
        assert (loads[1]["load"], loads[1]["overloaded"]) == (pytest.approx(expected, rel=0.01), expected > 1)


def test_the_cause_is_that_of_the_failing_type():
    changes = {"handover.interruption": "50 ms", "tasks.video.deadline": "25 ms", "tasks.video.epsilon": 0.5}
    changes |= {"tasks.perception.epsilon": 0.5, "tasks.safety.epsilon": 1e-4, "tasks.video.rate": "1/s"}
    result = vecsim.run(THREE_SITES, duration=15, replications=8, changes=changes)
    causes = result.summary["misses"]["causes"]
    assert max(causes, key=causes.get) != "handover" and "Misses of safety by cause: handover" in get_answer(result)


def test_a_failing_site_is_named_where_no_type_fails():
    paths = {str(index): [(10, 0)] * 6 for index in range(40)} | {"far": [(5010, 0)] * 6}
    sites = make_sites((0, 0), (5000, 0))
    sites[1] |= {"name": "depot", "server": {"core_frequency": "0.1 GHz"}}
    scenario = load_urban_with(write_trace(paths), sites, replications=8, **{"tasks.*.epsilon": 0.1})
    for result in vecsim.compare(scenario, ["fixed"]), vecsim.sweep(scenario, jobs=1):
        assert "no" not in set(result.types.meets_target) and "sites miss a target: depot" in get_answer(result)


def test_the_sites_share_one_error_probability():
    def get_upper_limit(site_count):
        paths = {str(index): [(5000 * index + 10, 0)] * 20 for index in range(site_count)}
        sites = make_sites(*((5000 * index, 0) for index in range(site_count)))
        scenario = load_urban_with(write_trace(paths), sites, **{"tasks.*.deadline": "1 s"})
        return vecsim.run(scenario, replications=8).summary["sites"][0]["types"]["game"]["miss_rate_ci"][1]

    expected = math.log(0.025 / 60) / math.log(0.025 / 6)  # with no miss, the limit is proportional to -ln(level)
    assert get_upper_limit(20) / get_upper_limit(2) == pytest.approx(expected, rel=0.05)


def test_the_interval_on_the_city_is_narrow_and_its_failing_site_is_named():
    result = vecsim.run(ROOT / "scenarios/city.yaml")
    lower, upper = result.summary["types"]["game"]["miss_rate_ci"]
    assert 0.11 < lower < upper < 0.17 and result.summary["estimand"] == "window"
    assert result.sites.query("meets_targets == 'no'").site.tolist() == ["market"]


def test_an_undecided_verdict_says_how_much_more_would_decide_it():
    scenario = make_one_queue(0.5, make_exponential(), duration="10 s")
    result = vecsim.run(scenario)
    factor = result.summary["types"]["a"]["simulation_factor_to_decide"]
    assert "a is undecided: the sample" in get_answer(result) and 1 < factor < 100
    assert vecsim.run(scenario, replications=int(3 * factor)).summary["types"]["a"]["meets_target"] == "yes"


def test_pinned_draws_are_reported_as_a_condition():
    result = vecsim.run(CASES["shadowing"].scenario, changes={"environment_seed": 3})
    assert result.summary["conditional_on_environment_seed"] == 3 and result.summary["replications"] == 1
    assert result.summary["types"]["a"]["meets_target"] != "undecided" and "conditional on" in get_answer(result)


def test_a_sweep_draws_upper_limits_apart_from_estimates():
    result = vecsim.sweep(
        make_one_queue(0.5, make_exponential()), {"tasks.a.deadline": ["5 ms", "10 ms", "90 ms"]}, jobs=1
    )
    figure = vecsim.plots.sweep_lines(result, "miss_rate", task_type="a")
    estimates, limits = figure.data
    assert np.isnan(estimates.y).tolist() == [False, False, True] and (limits.mode, list(limits.x)) == ("markers", [90])
    assert [shape.y0 for shape in figure.layout.shapes] == [0.01]


def test_clock_rounding_is_neither_a_miss_nor_a_violation():
    task = "0.002/s", "200 bit", 1, "202 ns", 0.01, {}
    scenario = make_scenario(1, task, {"cv2i": {"rate": "100 Gbit/s"}}, cores=1, frequency="1 GHz", duration="1e7 s")
    result = vecsim.run(scenario, log_tasks=True)
    assert (result.flows.verdict[0], result.types.missed[0], result.tasks.missed.sum()) == ("holds", 0, 0)


def test_labelled_decisions_are_read_by_label():
    class Labelled:
        shares = pd.Series({"ar": 0.18, "game": 0.26, "vr": 0.25})
        split = pd.DataFrame({"cv2i": 0.17, "mmwave": 0.55, "dsrc": 0.28}, ["vr", "ar", "game"])

        def decide(self, observation):
            return self.shares, self.split

    expected = vecsim.run(URBAN, duration=2).types.mean_s.tolist()
    for flags in {}, {"fixed_cpu": True, "fixed_split": True}:
        controller = type("Labelled", (Labelled,), flags)
        assert vecsim.run(URBAN, controller, duration=2).types.mean_s.tolist() == pytest.approx(expected)
    Labelled.shares = Labelled.shares.rename({"ar": "AR"})
    with pytest.raises(vecsim.ControllerError, match="cpu_share has the labels"):
        vecsim.run(URBAN, Labelled, duration=2)


@pytest.mark.parametrize("site", [5, "nowhere"])
def test_observing_an_unknown_site_is_an_input_error(site):
    with pytest.raises(vecsim.InputError, match="there is no site"):
        vecsim.Simulation(URBAN, duration=2).observe(site)


def test_a_schedule_that_ends_with_the_duration_keeps_its_last_decision():
    class Replay:
        def decide(self, observation):
            return ([[1.0]] * 400)[round(observation.time / 0.005)], [1]

    summary = vecsim.run(make_one_queue(1.2, duration="2 s", warmup="0 s"), Replay).summary
    assert summary["tasks"]["in_flight"] > 100 and summary["types"]["a"]["count"] == summary["tasks"]["generated"]
