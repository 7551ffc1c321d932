"""The statistics that are sampled from kernels, against closed forms and the equivalent built-in models."""

import heapq
import math
from typing import ClassVar

import numpy as np
import pytest

import vecsim
from tests.models import examples
from tests.scenarios import URBAN, make_one_queue
from vecsim import models
from vecsim.models import register_model
from vecsim.models.arrivals import sampling
from vecsim.models.arrivals.sampling import sample_arrival_statistics
from vecsim.scenario.dependence import analyse_dependence, is_stationary
from vecsim.scenario.loads import compute_resource_loads, find_unstable_types


def load_urban(changes):
    return vecsim.load(URBAN, changes, plugins=[examples])


def compute_dependence(scenario):
    return analyse_dependence(scenario, compute_resource_loads(scenario, *scenario.fixed_allocation), 1e5, 1)


@pytest.mark.parametrize(("rate", "on", "off"), [(10, 0.1, 0.9), (30, 1, 1), (100, 0.01, 0.04), (2, 5, 45)])
def test_on_off_statistics_match_the_closed_form(rate, on, off):
    statistics = sample_arrival_statistics(examples.OnOff(on=f"{on} s", off=f"{off} s"), rate)
    assert statistics.mean_rate == pytest.approx(rate, rel=0.15)
    assert 1 < statistics.dispersion / (1 + 2 * rate * off**2 / (on + off)) < 1.8
    assert 1 < statistics.correlation_s / (on * off / (on + off)) < 3.5
    assert statistics.phase_memory_s == 0


def test_poisson_kernel_adds_no_dependence():
    expected, sampled = (compute_dependence(load_urban({"tasks.vr.source": name})) for name in ("poisson", "erlang"))
    assert sampled.type_bursts == pytest.approx(expected.type_bursts)


def test_on_off_kernel_is_as_dependent_as_the_builtin():
    builtin = compute_dependence(load_urban({"tasks.vr.source": "bursty", "tasks.vr.bursts.off": "400 ms"}))
    sampled = compute_dependence(load_urban({"tasks.vr.source": "on_off"}))
    for ratios in sampled.type_bursts / builtin.type_bursts, sampled.settling_times / builtin.settling_times:
        assert ((ratios > 0.9) & (ratios < 2)).all()


def test_regular_arrivals_keep_their_phase():
    assert examples.Erlang(stages=10).get_phase_memory(5.0) == pytest.approx(10 / 5.0, rel=0.4)
    builtin, sampled = (compute_dependence(load_urban({"tasks.vr.source": name})) for name in ("periodic", "jittered"))
    assert sampled.has_replication_draws
    assert sampled.type_bursts == pytest.approx(builtin.type_bursts)


@pytest.mark.parametrize("model", [examples.Erlang(scale=1.1), examples.OnOff(on="1e6 s", off="1e6 s")])
def test_unconverged_sample_counts_as_one_burst(model, monkeypatch, caplog):
    monkeypatch.setattr(sampling, "_SAMPLE_SIZES", (2**15,))
    statistics = sample_arrival_statistics(model, 10.0)
    assert statistics.correlation_s == pytest.approx(2**15 / statistics.mean_rate)
    assert "did not converge" in caplog.text


def test_invalid_kernel_result_names_the_model():
    @models.register_model("negative")
    class Negative(models.LinkModel):
        def compute_rate(self, sinr, time, stream):
            return -1.0

    with pytest.raises(vecsim.InputError, match="`compute_rate` of the link model 'negative' returned -1"):
        Negative().get_mean_rate("a")


def test_capacity_kernel_matches_the_shannon_link():
    builtin, sampled = (load_urban({"links.mmwave.model": name}).links.mmwave for name in ("shannon", "capacity"))
    assert sampled.get_mean_rate("vr") == pytest.approx(builtin.get_mean_rate("vr"), rel=1e-3)
    [expected], [disturbance] = (link.list_disturbances(0.5, 10, 1e4) for link in (builtin, sampled))
    assert disturbance[1:3] == pytest.approx(expected[1:3], rel=0.1)
    sinrs = np.geomspace(0.5, 500, 50)
    expected_rates = builtin.compute_relative_rates(sinrs, builtin)
    assert sampled.compute_relative_rates(sinrs, sampled) == pytest.approx(expected_rates, rel=0.05)


@pytest.mark.parametrize(
    ("options", "availability", "correlation_s"),
    [
        ({"probability": 0.3}, 0.7, 0.01),
        ({"downtime": "1 s"}, 0.9, 1.0),
        ({"downtime": "20 ms", "period": "1 s"}, 0.98, 0.02),
        ({"downtime": "50 s", "period": "1000 s"}, 0.75, 40.0),  # the scenario lasts 200 s
    ],
)
def test_outage_statistics_match_the_closed_form(options, availability, correlation_s):
    link = load_urban({"links.wifi": {"model": "outage", **options}}).links.wifi
    assert link.get_mean_rate("vr") == pytest.approx(1e7 * availability, rel=0.03)
    [disturbance] = link.list_disturbances(0.5, 10, 1e4)
    assert disturbance.seconds == pytest.approx(correlation_s, rel=0.35)
    assert 0.8 < disturbance.variance / (correlation_s * (1 / availability - 1)) < 2


def test_overload_does_not_prove_that_a_prioritized_type_is_unstable():
    for discipline, expected in ("fifo", ["game", "vr", "ar"]), ("shortest", []):
        scenario = load_urban({"links.dsrc.rate": "9 Mbit/s", "links.dsrc.discipline": discipline})
        assert find_unstable_types(compute_resource_loads(scenario, *scenario.fixed_allocation)) == expected


def simulate_shortest_first(arrival_times, service_times):
    """Return each task's delay in a single-server queue without preemption."""
    delays, waiting, now, next_index = np.zeros(len(arrival_times)), [], 0.0, 0
    while waiting or next_index < len(arrival_times):
        now = now if waiting else max(now, arrival_times[next_index])
        while next_index < len(arrival_times) and arrival_times[next_index] <= now:
            heapq.heappush(waiting, (service_times[next_index], next_index))
            next_index += 1
        service_s, index = heapq.heappop(waiting)
        now += service_s
        delays[index] = now - arrival_times[index]
    return delays


def test_burst_covers_the_longest_wait_under_shortest_first():
    task = {"rate": "800/s", "size": {"distribution": "exponential", "mean": "1 kbit"}, "cycles_per_bit": 1}
    changes = {
        "vehicles.count": 1,
        "tasks": {"a": task | {"deadline": "1 s"}},
        "links": {"dsrc": {"rate": "1 Mbit/s"}},
        "controller": {"name": "fixed", "cpu": {"a": 1}},
    }
    rng = np.random.default_rng(1)
    delays = simulate_shortest_first(rng.exponential(1 / 800, 10**5).cumsum().tolist(), rng.exponential(1e-3, 10**5))
    bursts = []
    for discipline in "fifo", "shortest":
        scenario = load_urban(changes | {"links.dsrc.discipline": discipline})
        loads = compute_resource_loads(scenario, *scenario.fixed_allocation)
        bursts.append(analyse_dependence(scenario, loads, 125.0, 1).type_bursts[0])
    assert bursts[0] < np.quantile(delays, 0.9999) < bursts[1] < math.inf


@register_model("rare_bursts")
class RareBursts(models.ArrivalModel):
    """Poisson arrivals, at five times the rate during rare bursts. Each gap may end or start one."""

    state_size: ClassVar[int] = 1
    burst_gap: models.Period = "1 s"

    def draw_interarrival(self, rate, state, stream):
        gap = models.draw_exponential(stream, 1 / rate / (5 if state[0] else 1))
        if models.draw_uniform(stream) < gap / (5.0 if state[0] else self.burst_gap):
            state[0] = 1 - state[0]
        return gap


@register_model("global_generator")
class GlobalGenerator(models.ArrivalModel):
    def draw_interarrival(self, rate, state, stream):
        return np.random.exponential(1 / rate)  # noqa: NPY002


@pytest.mark.parametrize("burst_gap", ["2000 s", "1e6 s"])
def test_unseen_bursts_get_no_yes(burst_gap):
    """A burst overloads the queue. At a gap of 2000 s bursts hold over 1% of the tasks."""
    changes = {
        "duration": "10 s",
        "tasks.a.deadline": "20 ms",
        "tasks.a.source": {"model": "rare_bursts", "burst_gap": burst_gap},
    }
    summary = vecsim.run(make_one_queue(0.3), changes=changes, plugins=[RareBursts], replications=1).summary
    assert summary["types"]["a"]["meets_target"] == "undecided"


def test_a_kernel_with_a_global_generator_is_refused():
    with pytest.raises(vecsim.InputError, match="do not repeat under the scenario's `seed`"):
        vecsim.run(make_one_queue(0.3), changes={"tasks.a.source": "global_generator"}, plugins=[GlobalGenerator])


@pytest.mark.parametrize(("model", "has_long_run"), [("outage", False), ("capacity", True)])
def test_a_link_that_reads_the_time_has_no_long_run(model, has_long_run):
    scenario = vecsim.load(make_one_queue(0.3, links={"radio": {"model": model}}), plugins=[examples])
    assert is_stationary(scenario) == has_long_run
