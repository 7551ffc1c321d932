"""Plans for targets whose misses are too rare to count, against the closed form of M/M/1."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import vecsim
from tests.scenarios import make_exponential, make_one_queue
from tests.tail_estimates import make_estimate
from vecsim.results.formatters.dispatch import describe_result
from vecsim.studies import tail_sampling
from vecsim.studies.planning import confirmation, site_search, tail_sampler
from vecsim.studies.planning.surrogate import BiasModel, compute_estimated_excess

EPSILON, DEADLINE_S, TASK_RATE = 1e-9, 0.06, 200
FAST_LINK = {"model": "dedicated", "rate": "1e12 bit/s"}

pytestmark = pytest.mark.usefixtures("small_samples")


def make_task(**keys):
    """Each of 20 vehicles makes 10 tasks a second, which take 1 ms of the whole CPU on average."""
    task = {"rate": "10/s", "size": make_exponential(), "cycles_per_bit": 1000}
    return task | {"deadline": f"{DEADLINE_S} s", "epsilon": EPSILON} | keys


def make_scenario(**keys):
    return make_one_queue(0, vehicles={"count": 20}, tasks={"a": make_task()}, controller="eaeo") | keys


def compute_mm1_miss_rate(share, task_rate=TASK_RATE, deadline_s=DEADLINE_S):
    return math.exp(-(1000 * share - task_rate) * deadline_s)


def get_method_names(result):
    return {name: entry["method"]["name"] for name, entry in result.summary["types"].items()}


@pytest.fixture
def exact_estimator(monkeypatch):
    """Replace the estimator with the closed form. Its attributes record the calls and inject errors."""
    state = SimpleNamespace(seeds=[], link_losses=0.0, factors={}, failed_check=None)

    def estimate_tails(setup, budget, jobs, progress=None, *, type_names, **options):
        scenario = setup.scenario
        site = scenario.at_site(0) if scenario.vehicles.moving else scenario
        state.seeds.append(scenario.seed)
        shares = site.fixed_allocation.cpu_share * site.server.cores * site.server.core_frequency / 1e9
        losses = (site.fixed_allocation.link_split * state.link_losses).sum(axis=1)
        if scenario.duplicate_links.any():
            duplication = site.fixed_allocation.duplication
            losses *= 0 if duplication is None else 1 - duplication
        factor = state.factors.get(len(state.seeds), 1)

        def make_type_estimate(name):
            index = scenario.type_names.index(name)
            decay_per_s = 1000 * shares[index] - scenario.task_rates[index]
            return make_estimate(
                scenario.tasks[name],
                lambda delays: np.exp(-decay_per_s * delays) * factor ** (delays / DEADLINE_S) + losses[index],
                link_names=scenario.link_names,
                failed_check=state.failed_check,
            )

        return {name: make_type_estimate(name) for name in type_names}

    for module in tail_sampler, tail_sampling:
        monkeypatch.setattr(module, "estimate_tails", estimate_tails)
    return state


def test_plan_for_mm1_has_a_margin_under_epsilon():
    result = vecsim.plan(make_scenario(), jobs=1, out="a")
    assert not result.failed and get_method_names(result) == {"a": "rare events"}
    assert 0.1 < compute_mm1_miss_rate(result.scenario.fixed_allocation.cpu_share[0]) / EPSILON < 0.65
    answer = " ".join(describe_result(vecsim.open_run("a").summary).answer)
    assert "rare-event estimate gives the verdict on a" in answer


def test_each_estimate_has_a_seed_of_its_own(exact_estimator):
    result = vecsim.plan(make_scenario(seed=5))
    assert result.scenario.seed == 5 and len({5, *exact_estimator.seeds}) == len(exact_estimator.seeds) + 1 >= 3
    # Plain simulation is attempt 1, and the estimate attempt 2.
    assert result.summary["types"]["a"]["method"]["rare_events"]["significance"] <= 0.05 / 4


def test_search_recovers_from_an_estimate_that_is_far_too_low(exact_estimator):
    exact_estimator.factors = {2: 1e-4}
    result = vecsim.plan(make_scenario())
    assert (
        not result.failed and 0.01 < compute_mm1_miss_rate(result.scenario.fixed_allocation.cpu_share[0]) / EPSILON < 1
    )


def test_estimate_that_fails_its_checks_confirms_nothing(exact_estimator):
    exact_estimator.failed_check = "the weights are degenerate"
    result = vecsim.plan(make_scenario())
    (obstacle,) = result.summary["obstacles"]
    assert result.failed and obstacle["stage"] == "check" and "the weights are degenerate" in obstacle["message"]


def test_most_vehicles_for_mm1(exact_estimator):
    result = vecsim.plan(make_scenario(), maximise="vehicles.count")
    exact_count = (1000 + math.log(EPSILON) / DEADLINE_S) / 10
    assert not result.failed and 0.92 * exact_count < result.summary["sized"]["vehicles.count"] < exact_count


def test_each_type_gets_the_method_that_it_needs(exact_estimator):
    tasks = {"a": make_task(), "b": make_task(rate="5/s", deadline="20 ms", epsilon=0.1)}
    result = vecsim.plan(make_scenario(tasks=tasks))
    assert not result.failed and get_method_names(result) == {"a": "rare events", "b": "plain simulation"}
    shares = result.scenario.fixed_allocation.cpu_share
    assert 0.1 < compute_mm1_miss_rate(shares[0]) / EPSILON < 1
    assert 0.06 < compute_mm1_miss_rate(shares[1], 100, 0.02) < 0.1


def test_link_with_a_rare_loss_is_avoided_where_no_martingale_bound_exists(exact_estimator):
    exact_estimator.link_losses = np.array([2e-7, 0])  # which no plain trial sees
    links = {"free": FAST_LINK, "priced": FAST_LINK | {"price": 1}}
    result = vecsim.plan(make_scenario(tasks={"a": make_task(drop_late=True)}, links=links))
    assert not result.failed and result.scenario.fixed_allocation.link_split[0, 0] * 2e-7 < EPSILON


def test_infeasible_target_is_refuted_by_an_estimate(exact_estimator):
    result = vecsim.plan(make_scenario(tasks={"a": make_task(deadline="22 ms")}))  # the whole CPU gives 2.3e-8
    assert result.failed and [obstacle["stage"] for obstacle in result.summary["obstacles"]] == ["cpu"]
    assert result.summary["types"]["a"]["meets_target"] == "no"


def test_plan_with_moving_vehicles_is_confirmed_by_an_estimate(monkeypatch, exact_estimator):
    monkeypatch.setattr(site_search, "_TRIAL_TASKS", 3e5)
    vehicles = {"count": 20, "highway": {"length": "100 m"}, "step": "1 s"}  # always in range
    result = vecsim.plan(make_scenario(vehicles=vehicles))
    assert not result.failed and get_method_names(result) == {"a": "rare events"}
    assert compute_mm1_miss_rate(result.summary["allocation"]["cpu"]["a"]) < EPSILON


def test_duplication_is_chosen_if_each_link_loses_too_many_tasks(exact_estimator):
    exact_estimator.link_losses = np.array([2e-7, 2e-7])
    links = {"first": FAST_LINK | {"price": 1}, "second": FAST_LINK | {"price": 1}}
    result = vecsim.plan(make_scenario(tasks={"a": make_task(duplicate=list(links))}, links=links))
    assert not result.failed and result.summary["allocation"].get("duplication", {"a": 1})["a"] > 1 - EPSILON / 2e-7


def test_common_misses_need_no_estimate(monkeypatch):
    monkeypatch.delattr(confirmation.Confirmation, "_estimate_tails")
    result = vecsim.plan(make_scenario(tasks={"a": make_task(deadline="10 ms", epsilon=0.1)}))
    assert not result.failed and "method" not in result.summary["types"]["a"]


@pytest.mark.parametrize("last_delay", [3.0, 1.0])
def test_excess_of_an_exponential_tail_is_exact_within_and_beyond_the_sample(last_delay):
    delays = np.linspace(0.1, last_delay, 10)
    estimate = SimpleNamespace(delays=delays, tail=np.exp(-10 * delays)[None], miss_rate=math.exp(-10))
    assert compute_estimated_excess(estimate, 1.0, math.exp(-20)) == pytest.approx(math.log(2))


def test_bias_model_keeps_the_bias_of_each_measured_allocation():
    model, first, second = BiasModel(prior=-0.3), np.array([1.0, 0]), np.array([0, 1.0])
    assert model.predict_bias(first) == -0.3
    model.add_observation(first, np.array([-0.1]))
    model.add_observation(second, np.array([-0.4]))
    predictions = [model.predict_bias(features)[0] for features in (first, (first + second) / 2, second)]
    assert predictions == pytest.approx([-0.1, -0.25, -0.4], abs=0.01)
