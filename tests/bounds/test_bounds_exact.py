"""The rigorous bounds against exact values, and the numerical steps that they rest on."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

import vecsim
from tests.exact_queues import (
    INSTANT_SERVER,
    LOADS,
    ExactQueue,
    compute_worst_ratio,
    find_quantile,
    make_exact_queue,
    make_fading_link,
    make_link_lower_bound,
    make_md1_tail,
)
from tests.scenarios import LIGHT_TAILS, make_distribution, make_one_queue, make_random_scenario
from vecsim.bounds import RIGOROUS, Bound, delay_bounds, fading
from vecsim.bounds.exponents import compute_capacity_cdf, compute_service_decay
from vecsim.bounds.tails import InvalidTailError, Tail
from vecsim.bounds.traffic import Traffic
from vecsim.bounds.work import Charge, list_charges
from vecsim.core.distributions import Constant, Empirical, Exponential, Lognormal, Pareto, Uniform

QUEUES = [
    *itertools.product(["M/M/1", "M/D/1"], ["server", "link", "fading_link"]),
    ("M/D/1", "server_after_fading"),
    ("M/M/4", "server"),
    ("M/M/4", "server_after_fading"),
]


def assert_bounds_hold(queue, bounds, epsilon):
    """Check both curves against `queue.tail`, and return `martingale` over the exact quantile."""
    quantile = find_quantile(queue.tail, epsilon)
    for bound_name in RIGOROUS:
        assert bounds[bound_name].delay_s >= quantile
        assert compute_worst_ratio(queue, bounds[bound_name]) <= 1 + 1e-12
    return bounds["martingale"].delay_s / quantile


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize(("model", "stage"), QUEUES)
def test_bounds_hold_on_exact_queues(model, stage, load):
    queue = make_exact_queue(model, stage, load, 1e-3)
    ratio = assert_bounds_hold(queue, delay_bounds(queue.scenario).types["a"], 1e-3)
    assert ratio < (1.3 if load >= 0.999 else 3)


@pytest.mark.parametrize(("load", "epsilon"), [(0.5, 1e-15), (0.9999, 1e-15), (1 - 1e-7, 0.5)])
@pytest.mark.parametrize(("model", "stage"), [("M/M/1", "server"), ("M/D/1", "fading_link"), ("M/M/16", "server")])
def test_bounds_hold_at_extreme_loads_and_epsilons(model, stage, load, epsilon):
    queue = make_exact_queue(model, stage, load, epsilon)
    assert assert_bounds_hold(queue, delay_bounds(queue.scenario).types["a"], epsilon) < 3


@pytest.mark.parametrize("seed", range(6))
def test_bounds_hold_when_every_queue_is_nearly_critical(seed):
    scenario = make_random_scenario(seed, loads=(0.999, 0.9999)).replace({"arrivals": "continuous"})
    for (name, link), bounds in delay_bounds(scenario).flows.items():
        assert bounds["martingale"].delay_s <= bounds["mgf"].delay_s
        if not scenario.links[link].nakagami_m:
            queue = ExactQueue(scenario, make_link_lower_bound(scenario, name, link))
            assert_bounds_hold(queue, bounds, scenario.tasks[name].epsilon)


@pytest.mark.parametrize("family", [*LIGHT_TAILS, "truncated_normal", "shifted_exponential", "shifted_pareto"])
def test_every_size_distribution_has_a_tight_bound_at_load_0_9999(family):
    scenario = vecsim.load(make_one_queue(0.5, make_distribution(family, 1, "kbit")))
    scenario = scenario.replace({"tasks.a.rate": f"{0.9999e6 / scenario.mean_sizes[0]} /s"})
    same_queue_on_link = scenario.replace({"links.cv2i.rate": "1 Mbit/s"})
    queue = ExactQueue(scenario, make_link_lower_bound(same_queue_on_link, "a", "cv2i"))
    assert assert_bounds_hold(queue, delay_bounds(scenario).types["a"], 0.01) < 1.15


@pytest.mark.parametrize(("load", "coherence"), [(0.99, "2.24 s"), (0.99, "20 s"), (0.95, "1.5 s"), (0.999, "30 s")])
def test_a_block_that_can_send_far_more_than_the_backlog_loses_no_probability(load, coherence):
    document = make_one_queue(load, links=make_fading_link(1e6, coherence), server=INSTANT_SERVER)
    queue = ExactQueue(vecsim.load(document, {"tasks.a.epsilon": 1e-4}), make_md1_tail(load))
    assert_bounds_hold(queue, delay_bounds(queue.scenario).types["a"], 1e-4)


def test_a_block_serves_no_more_than_a_fractional_capacity_allows():
    phases, cells_per_tick, cell_count = 8, 0.3, 12
    tails, served = np.empty((1, phases + 1, cell_count)), (cells_per_tick * np.arange(phases + 1)).astype(np.intp)
    arrivals = Tail(1.0, 0.25 * (np.arange(cell_count) < 1))  # one cell arrives with probability 0.25
    scratch = np.empty((3, cell_count))
    fading._serve_block(tails, np.zeros(cell_count), served[None], arrivals.values, arrivals.masses, scratch)
    paths = np.array(list(itertools.product([0, 1], repeat=phases)))
    probabilities, backlogs = np.where(paths, 0.25, 0.75).prod(axis=1), np.zeros(len(paths))
    for phase in range(phases):
        backlogs = np.maximum(backlogs - cells_per_tick, 0) + paths[:, phase]
        expected = probabilities @ (backlogs[:, None] > np.arange(cell_count) + 1e-9)
        assert (tails[0, phase + 1] >= expected - 1e-12).all()


@pytest.mark.parametrize("task_count", [0.01, 3, 5000])
def test_arrival_bounds_enclose_the_poisson_tail(task_count):
    thetas = np.geomspace(1e-6, 0.02, 200)
    traffic = Traffic([(Charge(Constant(1000.0)), task_count)], thetas, task_count * np.expm1(1000 * thetas))
    expected = stats.poisson.sf(np.arange(6000), task_count)
    upper, lower = traffic.bound_arrivals_above(1, 1000, 6000).values, traffic.bound_arrivals_below(1, 1000, 6000)
    assert (upper >= expected * (1 - 1e-12)).all() and (lower <= expected).all()
    assert (upper - lower).max() < 1e-9


@pytest.mark.parametrize(
    "size",
    [
        Constant(2.0),
        Empirical((0.5, 3.0, 1.0), (5, 1, 4)),
        Exponential(1.0, cap=4.0),
        Exponential(0.1, cap=9.0),
        Uniform(0.5, 3.0, cap=2.5),
        Lognormal(1.0, 1.5, cap=8.0),
        Pareto(0.5, 1.0, cap=8.0),
        Pareto(0.5, 2.5, cap=8.0),
    ],
)
@pytest.mark.parametrize("surcharge", [0, 3])
def test_stop_loss_and_mgf_match_numerical_integration(size, surcharge):
    charge = Charge(size, level=1.0 if surcharge else 0.0, surcharge=surcharge)

    def integrate_work(derivative, threshold=0.0):
        """E f(work), for an f that is 0 up to `threshold` and has this derivative beyond."""
        start = threshold if threshold < 1 else 1 + (threshold - 1) / (1 + surcharge)

        def compute_integrand(bits):
            return (
                derivative(charge.compute_work(bits)) * (1 + surcharge * (bits > 1)) * float(size.tail(np.array(bits)))
            )

        return integrate.quad(
            compute_integrand, start, 10, points=[0.5, 1, 2, 2.5, 3, 4, 8, 9], epsabs=0, epsrel=1e-12
        )[0]

    for threshold in 0.0, 0.7, 1.9, 9.5:
        expected = integrate_work(lambda work: 1.0, threshold)
        assert charge.compute_stop_loss(np.array([threshold]))[0] == pytest.approx(expected, rel=1e-9, abs=0)
    for theta, tolerance in (1e-9, 1e-5 if surcharge else 1e-10), (3.0, 1e-2):
        expected = integrate_work(lambda work, theta=theta: theta * math.exp(theta * work))
        assert 1 - 1e-11 < charge.mgf_excess(np.array([theta]))[0] / expected < 1 + tolerance


@pytest.mark.parametrize("nakagami_m", [0.5, 3, 1000])
def test_service_decay_matches_numerical_integration(nakagami_m):
    link = vecsim.load(make_one_queue(0.5, links=make_fading_link(nakagami_m, "10 ms"))).links["mmwave"]
    gain = stats.gamma(nakagami_m, scale=1 / nakagami_m)
    log_gains = np.linspace(-90, 6, 200_001)
    weights = gain.pdf(np.exp(log_gains)) * np.exp(log_gains) * 96 / 200_000
    thetas = np.array([1e-5, 1e-3, 1e-2])
    expected = -np.log(np.exp(-0.01 * np.outer(thetas, link.capacity(np.exp(log_gains)))) @ weights) / 0.01
    assert compute_service_decay(link, "a", thetas) == pytest.approx(expected, rel=1e-8)
    assert 1 - 1e-9 < compute_service_decay(link, "a", np.array([1e-15]))[0] / 1e-15 / 1e6 <= 1


def test_the_capacity_cdf_is_accurate_at_the_largest_nakagami_m():
    link = vecsim.load(make_one_queue(0.5, links=make_fading_link(1e9, "10 ms"))).links["mmwave"]
    deviations = np.array([-8.0, -5.0, 0.0])
    probabilities = compute_capacity_cdf(link, link.capacity(1 + deviations / math.sqrt(1e9)))
    assert probabilities == pytest.approx(stats.norm.cdf(deviations), rel=0.01, abs=0)


def test_every_charge_covers_the_wait_on_two_cores_if_sizes_span_one_bin():
    size = Uniform(minimum=1000, maximum=1000.1)
    # Half a task remains on one core when the pooled server is already idle. A batch then balances the cores.
    batch, core_backlogs = np.tile([1000.1, 1000], 5000), np.array([500.0, 0.0])
    for bits in batch:
        core_backlogs[core_backlogs.argmin()] += bits
    for charge in list_charges(size, 2):
        assert charge.compute_work(batch).sum() + charge.offset >= 2 * core_backlogs.min() - 1e-3


def test_a_capped_access_delay_before_an_instant_queue_has_a_bound():
    access_delay = {"distribution": "pareto", "minimum": "1 ms", "shape": 1, "cap": "5 ms"}
    links = {"dsrc": {"rate": "1e15 bit/s", "access_delay": access_delay}}
    bounds = delay_bounds(vecsim.load(make_one_queue(0.5, links=links, server=INSTANT_SERVER))).types["a"]
    assert all(5e-3 < bounds[bound_name].delay_s < 5.1e-3 for bound_name in RIGOROUS)


@pytest.mark.parametrize(
    ("values", "problem"),
    [([1, -0.1], "negative"), ([1, math.nan], "not finite"), ([math.inf, 0], "not finite"), ([0.1, 0.2], "monotone")],
)
def test_an_invalid_tail_is_an_internal_error(values, problem):
    with pytest.raises(InvalidTailError, match=f"internal error.*{problem}"):
        Tail.from_values(1.0, np.array(values))
    with pytest.raises(InvalidTailError, match=problem):
        replace(Bound(), delays=np.arange(2.0), tails=np.array(values))


def test_a_negative_tail_in_a_stage_stops_the_command(monkeypatch):
    monkeypatch.setattr(Traffic, "bound_backlog", lambda self, rate, floor: Tail(1.0, np.array([0.5, -0.5])))
    with pytest.raises(InvalidTailError, match="negative"):
        vecsim.bound(make_one_queue(0.5))
