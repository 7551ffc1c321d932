"""The rare-event estimator against exact tails, and on the modes that a search can lose."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.tails import make_mode_cases, make_reference_cases
from tests.scenarios import MULTIHOP, make_exponential, make_one_queue
from tests.tail_estimates import DECAY_PER_S, make_mm1_scenario
from vecsim.control import create_setup
from vecsim.core.errors import InputError
from vecsim.simulation.tagged_windows import Window
from vecsim.studies.rare_events import estimate_tails, find_unsupported_cause
from vecsim.studies.rare_events.members import Member
from vecsim.studies.rare_events.sampler import Sampler
from vecsim.studies.rare_events.search import Goal, _Search, search_modes

AMPLE_BUDGET_S = 3000  # so that no result depends on the machine
CASES = make_mode_cases() | make_reference_cases()


def estimate(scenario, type_name="a", *, jobs=1, precision=0.3, covers_tail=False, **options):
    setup = create_setup(scenario) if isinstance(scenario, dict) else scenario
    options |= {"type_names": [type_name], "precision": precision, "covers_tail": covers_tail}
    return estimate_tails(setup, AMPLE_BUDGET_S, jobs, **options)[type_name]


def assert_close(result, expected):
    assert result.failed_check is None and 1 / 1.5 < result.miss_rate / expected < 1.5


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("slow-fading-a-30ms", "a deep fade on mmwave"),
        ("rare-route", "large tasks"),
        ("high-priority", "large tasks"),
        ("duplication", "a long access delay on"),
        ("double-blockage", "no available link"),
        ("block-errors", "block errors on cv2i"),
        ("shadowing", "deep shadowing on cv2i"),
    ],
)
def test_mode_that_dominates_only_at_depth_is_found_and_named(name, mode):
    case = CASES[name]
    result = estimate(case.create_setup(), case.type_name)
    assert_close(result, case.truth)
    assert next(iter(result.modes)).startswith(mode) and sum(result.modes.values()) == pytest.approx(1, abs=0.01)


def test_whole_tail_and_quantile_of_the_mm1_queue():
    result = estimate(make_mm1_scenario(1e-9, 1e-7), covers_tail=True)
    assert_close(result, 1e-9)
    assert result.quantile_s == pytest.approx(-math.log(1e-7) / DECAY_PER_S, rel=0.03)
    exact = np.exp(-DECAY_PER_S * result.delays)
    assert exact[0] > 0.5 and exact[-1] < 1e-9
    assert ((result.tail[1] <= exact) & (exact <= result.tail[2])).mean() > 0.7
    assert np.abs(np.log(result.tail[0] / exact))[exact > 1e-9].max() < math.log(1.6)
    miss = result.typical_miss
    assert miss.stage_ends[3] > -math.log(1e-9) / DECAY_PER_S and miss.server_tasks.max() > 5


def test_estimate_repeats_with_any_number_of_workers():
    scenario = make_mm1_scenario(1e-5, 1e-5)
    first, second = (estimate(scenario, jobs=jobs) for jobs in (1, 2))
    assert first.miss_rate_ci == second.miss_rate_ci != estimate(scenario | {"seed": 2}).miss_rate_ci


def test_rare_long_task_of_another_type_lengthens_the_window():
    scenario = make_one_queue(0.2, server={"cores": 1, "core_frequency": "1 GHz", "execution": "shared"})
    scenario["tasks"]["a"] |= {"deadline": "8 ms"}
    scenario["tasks"]["b"] = {"rate": "1e-6/s", "size": "500 kbit", "cycles_per_bit": 1000, "deadline": "9 s"}
    scenario["controller"] = {"name": "fixed", "cpu": {"a": 0.5, "b": 0.5}}
    assert_close(estimate(scenario), 1e-6 * 0.5 / 0.8)  # the fraction of the time in such a task's busy period


def test_renewal_source_with_constant_gaps_equals_a_periodic_one():
    scenario = make_one_queue(0.01, vehicles={"count": 20})
    task = scenario["tasks"]["a"] | {"deadline": "4.9 ms"}
    periodic = estimate(scenario | {"tasks": {"a": task | {"source": "periodic"}}})
    del task["rate"]
    renewal = estimate(scenario | {"tasks": {"a": task | {"source": "renewal", "interarrival": "100 ms"}}})
    assert periodic.miss_rate < 1e-4
    assert_close(renewal, periodic.miss_rate)


def test_short_failure_in_a_long_run_is_sampled():
    failure = {"at": "500 s", "duration": "20 ms", "fail": {"link": "cv2i", "reroute": False}}
    scenario = make_one_queue(0.02, duration="1001 s", events=[failure])
    # Those that arrive over 9 ms before its end miss, and a few more behind them.
    assert_close(estimate(scenario), 0.011 / 1000)


def test_vehicles_that_gather_and_overload_one_site():
    vehicles = {"count": 12, "highway": {"length": "3 km", "speed": "2 km/h"}}
    keys = {
        "vehicles": vehicles,
        "sites": {"spacing": "300 m"},
        "handover": {"interruption": "0 ms"},
        "duration": "5 s",
    }
    scenario = make_one_queue(0.16, **keys)
    scenario["tasks"]["a"] |= {"deadline": "20 ms"}
    result = estimate(scenario)
    # Seven vehicles overload a site. Six give a load of 0.96, at which 21% of an M/D/1 queue's delays exceed 20 ms.
    assert_close(result, stats.binom.sf(5, 11, 0.1) + 0.21 * stats.binom.pmf(5, 11, 0.1))


def test_miss_rate_below_the_deepest_level_gets_only_an_upper_limit():
    result = estimate(make_mm1_scenario(1e-40, 1e-6), stops_at_verdict=True)
    assert result.failed_check is None and result.miss_rate == 0 and 0 < result.miss_rate_ci[1] < 1e-7


def test_search_that_is_cut_short_fails_its_check():
    setup = create_setup(make_one_queue(0.5, make_exponential()))
    assert "did not finish" in estimate_tails(setup, 1e-6, 1)["a"].failed_check


def test_unsupported_setups_are_refused_by_name():
    with pytest.raises(InputError, match="`backhaul` needs a decision"):
        estimate_tails(create_setup(MULTIHOP, "nearest"), 1, 1)
    setup = create_setup(make_one_queue(0.5))
    assert find_unsupported_cause(setup) is None
    assert "simpy" in find_unsupported_cause(dataclasses.replace(setup, engine="simpy"))


def test_starts_favour_rare_handovers_and_their_weights_undo_it():
    step_s, handover_rate = 0.1, 60 * 2 * (110 / 3.6) / 1200  # 60 vehicles cross 2 cell edges in each 1,200 m
    expected_fraction = -math.expm1(-handover_rate * step_s) * (5e-3 + 1e-3) / step_s
    sampler = Sampler(CASES["handover"].create_setup(changes={"handover.interruption": "1 ms"}), 0, ())
    starts = sampler.collect_starts(Window(5e-3, 5e-3, 1e-3), 10_000)
    has_handover = np.array([start.ranked_vehicles["handover_time"][0] > 0 for start in starts])
    weights = np.array([start.weight for start in starts])
    assert has_handover.mean() > 0.35
    assert weights.mean() == pytest.approx(1, rel=0.1)
    assert (weights * has_handover).mean() == pytest.approx(expected_fraction, rel=0.2)


def test_handover_that_dominates_only_at_depth_is_found():
    case = CASES["handover"]
    setup = case.create_setup(11)
    fit = search_modes(setup, 0, Goal(1e-15, setup.scenario.tasks[case.type_name].deadline), (0, 0, 0), AMPLE_BUDGET_S)
    assert fit.probability > case.truth / 10  # the access delay alone gives 3e-10


@pytest.mark.parametrize(("level", "is_kept"), [(0.028, True), (0.02, False)])
def test_stalled_mode_just_under_the_level_survives_far_rarer_probes(level, is_kept):
    sampler = Sampler(create_setup(make_mm1_scenario(1e-9, 1e-9)), 0, ())
    search = _Search(sampler, Goal(1e-15, 0.029), math.inf)
    search._level, search._probability = 0.029, 1e-70
    fields = {"contribution": 7e-6, "log_bound": math.log(7e-6), "stall_count": 3, "iteration_count": 12}
    assert search._may_matter(Member(search._nominal, level=level, **fields)) == is_kept
