"""Queueing theory, and the figures of an independent model of urban.yaml."""

import math

import numpy as np
import pytest
from scipy import stats

import vecsim
from tests.scenarios import URBAN, make_distribution, make_exponential, make_one_queue
from vecsim.scenario.loads import compute_cost_rates
from vecsim.simulation.reference.draws import RandomDraws

FAST_SERVER = {"cores": 1, "core_frequency": "1e21 Hz"}


def test_md1_mean():
    assert vecsim.run(make_one_queue(0.7)).summary["types"]["a"]["mean_s"] == pytest.approx(
        1e-3 * (1 + 0.7 / 0.6), rel=0.015
    )


def test_mm1_tail():
    actual = vecsim.run(make_one_queue(0.6, make_exponential(), duration="3000 s")).summary["types"]["a"]
    assert actual["p50_s"] == pytest.approx(1e-3 * math.log(2) / 0.4, rel=0.01)
    assert actual["p99_s"] == pytest.approx(1e-3 * math.log(100) / 0.4, rel=0.015)
    assert actual["miss_rate_ci"][0] < math.exp(-0.4 * 10) < actual["miss_rate_ci"][1] < 0.02


def test_mm10_wait():
    tasks = vecsim.run(make_one_queue(0.8, make_exponential(), cores=10), log_tasks=True).tasks
    wait = tasks.started_s - tasks.uploaded_s
    assert (wait > 0).mean() == pytest.approx(0.4092, rel=0.02)
    assert wait.mean() == pytest.approx(0.2046e-3, rel=0.04)


def test_mm1k_loss():
    server = {"cores": 1, "core_frequency": "1 GHz", "queue_limit": 4}
    counts = vecsim.run(make_one_queue(1.2, make_exponential(), server=server)).summary["tasks"]
    assert counts["dropped"] / counts["generated"] == pytest.approx(0.2 * 1.2**4 / (1.2**5 - 1), rel=0.02)


def test_a_shared_link_is_mg1_after_the_access_delay():
    task = {"cycles_per_bit": 1, "deadline": "1 s", "return_delay": "3 ms"}
    tasks = {
        "a": task | {"rate": "400/s", "size": "1 kbit"},
        "b": task | {"rate": "100/s", "size": make_exponential("3 kbit")},
    }
    links = {"dsrc": {"rate": "1 Mbit/s", "access_delay": {"distribution": "pareto", "minimum": "1 ms", "shape": 3}}}
    actual = vecsim.run(
        make_one_queue(1, tasks=tasks, links=links, server=FAST_SERVER, controller="eaeo", duration="4000 s")
    )
    wait = (400 * 1e-3**2 + 100 * 2 * 3e-3**2) / (2 * (1 - 0.7))
    assert actual.types.mean_s.tolist() == pytest.approx([1.5e-3 + wait + s + 3e-3 for s in (1e-3, 3e-3)], rel=0.015)


def test_pooled_slotted_backlog_follows_equation_2():
    class Noting:
        def __init__(self):
            self.rng, self.slots = np.random.default_rng(0), []

        def decide(self, seen):
            self.slots.append((seen.backlog_bits[0], seen.arrived_bits[0], share := self.rng.random()))
            return [share], [1]

    server = {"cores": 4, "core_frequency": "1 GHz", "execution": "pooled"}
    vecsim.run(
        make_one_queue(1.9, make_exponential(), server=server, arrivals="slotted", duration="10 s"), noting := Noting()
    )
    backlog, arrived, share = np.array(noting.slots).T
    assert len(backlog) == 2000 and backlog.max() > 50_000 and (backlog == 0).sum() > 50
    np.testing.assert_allclose(backlog[1:], np.maximum(backlog + arrived - share * 4e6 * 0.005, 0)[:-1], atol=1e-3)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        ("exponential", stats.expon(scale=1000)),
        ("uniform", stats.uniform(200, 1600)),
        ("lognormal", stats.lognorm(0.6, scale=1000 * math.exp(-0.18))),
        ("pareto", stats.pareto(2.5, scale=600)),
    ],
)
def test_sizes_and_gaps_follow_their_distributions(family, law):
    result = vecsim.run(make_one_queue(0.5, make_distribution(family, 1, "kbit"), duration="100 s"), log_tasks=True)
    bits = result.tasks.bits
    assert stats.kstest(bits, law.cdf).pvalue > 1e-3
    assert bits.max() <= result.scenario.tasks["a"].size.cap
    assert bits.mean() == pytest.approx(result.scenario.mean_sizes[0], rel=0.015)
    assert stats.kstest(np.diff(result.tasks.born_s), stats.expon(scale=1 / 500).cdf).pvalue > 1e-3


def test_empirical_sizes_follow_their_weights():
    tasks = vecsim.run(make_one_queue(0.5, make_distribution("empirical", 1, "kbit")), log_tasks=True).tasks
    assert dict(tasks.bits.value_counts(normalize=True)) == pytest.approx({310: 0.5, 1000: 0.4, 3700: 0.1}, rel=0.03)


@pytest.mark.parametrize("m", [0.5, 1.0, 2.0, 7.5])
def test_fading_gain_is_gamma(m):
    draws = RandomDraws(vecsim.load(URBAN), 0)
    gains = [draws.draw_gain(0, block, None, m) for block in range(30_000)]
    assert stats.kstest(gains, stats.gamma(m, scale=1 / m).cdf).pvalue > 1e-3


def test_urban_by_arithmetic():
    urban = vecsim.load(URBAN)
    assert (urban.task_rates.sum(), urban.bit_rates.sum()) == (3480, 67.2e6)
    assert urban.cpu_needs == pytest.approx([0.2214, 0.1800, 0.1404])
    assert urban.links.mmwave.mean_sinr == pytest.approx(5.54, abs=0.005)
    assert urban.mean_link_rates[0, 0] == pytest.approx(49.3e6, abs=0.05e6)
    assert compute_cost_rates(urban, *urban.fixed_allocation) == pytest.approx(
        {"total": 324.5, "energy": 210.2, "data": 114.2}, abs=0.05
    )
    assert compute_cost_rates(urban, urban.cpu_needs, np.zeros((3, 3)))["total"] == pytest.approx(101.8, abs=0.05)
    assert vecsim.run(urban, "eaeo").summary["cost"] == pytest.approx(
        {"total": 864, "energy": 640, "data": 224}, rel=0.01
    )


def test_urban_by_simulation():
    result = vecsim.run(URBAN, duration=1500, replications=8)  # one such run leaves 15% of noise in game's miss rate
    means = [8.57, 9.39, 6.38, 15.76, 17.05, 14.16, 10.77, 11.72, 8.75]
    p99s = [22.5, 18.5, 13.3, 29.9, 26.2, 20.4, 24.6, 20.3, 14.6]
    assert (result.flows.mean_s * 1e3).tolist() == pytest.approx(means, rel=0.01)
    assert (result.flows.p99_s * 1e3).tolist() == pytest.approx(p99s, rel=0.03)
    assert result.types.miss_rate.tolist() == pytest.approx([0.0009, 0.0062, 0.0016], rel=0.2)
    assert result.summary["cost"]["total"] == pytest.approx(324.5, rel=0.002)
