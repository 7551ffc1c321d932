"""The bound on upload, wait and run together, and its steps, against simulation."""

import math

import numpy as np
import pytest
from scipy import stats

import vecsim
from tests.exact_queues import SERVICE_TIME, ExactQueue, compute_worst_ratio, make_fading_link, make_md1_tail
from tests.scenarios import URBAN, make_exponential, make_one_queue
from vecsim.bounds import delay_bounds, stages, tandem
from vecsim.bounds.stages import StageFinder
from vecsim.bounds.window_union import compute_poisson_factor


def make_tandem_scenario(load, link_loads, *, size="1 kbit", cores=1, **keys):
    """One type at a server `load`, in equal parts on links given by (load, nakagami_m, coherence)."""
    links = {}
    for index, (link_load, nakagami_m, coherence) in enumerate(link_loads):
        rate = 1e6 * load * cores / len(link_loads) / link_load
        link = make_fading_link(nakagami_m, coherence, rate)["mmwave"] if nakagami_m else {"rate": f"{rate} bit/s"}
        links[f"link{index}"] = link | {"model": "shannon" if nakagami_m else "queue"}
    controller = {"name": "fixed", "cpu": {"a": 1}, "split": dict.fromkeys(links, 1 / len(links))}
    return vecsim.load(make_one_queue(load, size, cores, links=links, controller=controller, **keys))


FAST, SLOW, FADING = (0.1, None, None), (0.85, None, None), (0.7, 1, "20 ms")
SCENARIOS = {
    "constant links": lambda: make_tandem_scenario(0.5, [SLOW, FAST]),
    "one link": lambda: make_tandem_scenario(0.8, [SLOW]),
    "fading": lambda: make_tandem_scenario(0.6, [FADING, FAST], cores=4),
    "many cores": lambda: make_tandem_scenario(0.8, [FADING, SLOW], cores=32),
    "several fading links": lambda: make_tandem_scenario(0.5, [FADING, (0.5, 0.5, "40 ms"), FAST]),
    "rare long fade": lambda: make_tandem_scenario(0.5, [(0.1, 0.5, "0.5 s"), FAST]),
    "high loads": lambda: make_tandem_scenario(0.95, [(0.95, None, None), FAST], cores=10),
    "random sizes": lambda: make_tandem_scenario(0.5, [FADING, SLOW], size=make_exponential()),
    "random sizes on cores": lambda: make_tandem_scenario(0.4, [FADING, FAST], size=make_exponential(), cores=2),
    "slotted": lambda: make_tandem_scenario(0.6, [FADING, SLOW], arrivals="slotted", slot="2 ms"),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_simulated_tails_are_under_the_tandem_bound(name):
    scenario = SCENARIOS[name]()
    flow_stages = StageFinder(scenario).find_stages(scenario.fixed_allocation, 0)["martingale"]
    tails = vecsim.run(scenario, duration=1.5e6 / scenario.task_rates[0], jobs=1).tails
    added_delay = 2 * scenario.slot * (scenario.arrivals == "slotted")
    for link_index, link_name in enumerate(scenario.link_names):
        measured = tails[(tails.link == link_name) & (tails["tail"] > 2e-3)]
        # `tail` counts delays of at least `delay_s`.
        bounds = flow_stages[link_index].queued(measured.delay_s.to_numpy(float) * (1 - 1e-9) - added_delay)
        assert link_index > 0 or bounds.min() < 0.5
        assert (measured["tail"] <= 1.1 * bounds).all()


@pytest.mark.parametrize("epsilon", [0.5, 1e-15])
@pytest.mark.parametrize(("link_load", "server_load"), [(0.9, 0.05), (0.8, 0.8), (0.5, 0.95), (0.999, 0.99)])
def test_the_exact_tail_of_a_deterministic_tandem_is_under_the_bound(link_load, server_load, epsilon):
    """The delay is the M/D/1 sojourn time of the slower stage, plus the service time of the faster one."""
    scenario = make_tandem_scenario(server_load, [(link_load, None, None)]).replace({"tasks.a.epsilon": epsilon})
    shorter, longer = sorted([SERVICE_TIME, SERVICE_TIME * link_load / server_load])
    md1_tail = make_md1_tail(max(link_load, server_load))
    queue = ExactQueue(scenario, lambda delay: md1_tail((delay - shorter) * SERVICE_TIME / longer))
    assert compute_worst_ratio(queue, delay_bounds(scenario).types["a"]["martingale"]) <= 1 + 1e-12


def simulate_departures(rng, scenario, link_name, duration):
    """Return the departure times by type index, from a FIFO link that carries each type's share of the split."""
    link, link_index = scenario.links[link_name], scenario.link_names.index(link_name)
    rates = scenario.task_rates * scenario.fixed_allocation.link_split[:, link_index]
    entries = np.sort(rng.uniform(0, duration, rng.poisson(rates.sum() * duration)))
    type_indices = rng.choice(len(rates), len(entries), p=rates / rates.sum())
    if link.nakagami_m:
        edges = np.arange(0, duration + 10, link.coherence)
        capacities = link.capacity(rng.gamma(link.nakagami_m, 1 / link.nakagami_m, len(edges) - 1))
    else:
        edges, capacities = np.array([0, duration + 10]), link.get_mean_rate(scenario.type_names[0])
    served_bits, sizes = np.append(0, np.cumsum(capacities * np.diff(edges))), scenario.mean_sizes[type_indices]
    total_bits = np.cumsum(sizes)
    lost_bits = np.maximum.accumulate(np.interp(entries, edges, served_bits) - total_bits + sizes)
    departures = np.interp(total_bits + lost_bits, served_bits, edges)
    return [departures[type_indices == index] for index in range(len(rates))]


@pytest.mark.parametrize("link_name", ["mmwave", "dsrc"])
def test_simulated_output_of_a_link_is_under_its_mgf_bound(link_name, monkeypatch):
    scenario, calls, bound_by_capacity = vecsim.load(URBAN), [], tandem.LinkOutput.bound_by_capacity

    def record_call(output, queue):
        if queue.link is scenario.links[link_name]:
            calls.append((output, bound_by_capacity(output, queue)))
        return bound_by_capacity(output, queue)

    monkeypatch.setattr(tandem.LinkOutput, "bound_by_capacity", record_call)
    delay_bounds(scenario)
    rng = np.random.default_rng(1)
    departures_by_type, starts = simulate_departures(rng, scenario, link_name, 400), rng.uniform(1, 399, 100_000)
    starts.sort()
    for (output, bound), departures, size in zip(calls, departures_by_type, scenario.mean_sizes, strict=True):
        assert (bound.log_mgfs < output.bound_by_arrivals().log_mgfs - 1).any()
        for cells in 3, 30, 100, 300:
            counts = np.searchsorted(departures, starts + cells * output.grid.step) - np.searchsorted(
                departures, starts
            )
            frequencies = np.bincount(counts) / len(counts)
            measured = np.log(np.exp(np.outer(output.grid.thetas * size, np.arange(len(frequencies)))) @ frequencies)
            assert (measured < bound.log_mgfs[cells]).all()


@pytest.mark.parametrize("mean", [0, 0.01, 0.4, 1, 3.7, 40, 3000])
@pytest.mark.parametrize("theta", [1e-3, 0.05, 0.4, 2])
def test_the_poisson_factor_bounds_the_tail(mean, theta):
    counts = np.arange(-5, 10 * mean + 30)
    log_bounds = math.log(compute_poisson_factor(mean, theta)) + mean * math.expm1(theta) - theta * counts
    assert (stats.poisson.sf(counts - 1, mean) <= np.exp(np.minimum(log_bounds, 0) + 1e-12) + 1e-300).all()


def test_the_tandem_bound_shortens_the_decay_length_on_urban(monkeypatch):
    scenario = vecsim.load(URBAN, {"tasks.*.epsilon": 1e-6})
    bound = delay_bounds(scenario).flows["vr", "mmwave"]["martingale"]
    assert sum(bound.parts.values()) == pytest.approx(bound.delay_s)
    assert min(bound.parts.values()) >= 0
    monkeypatch.setattr(stages, "bound_queued_times", lambda *arguments: {})
    assert bound.delay_s < 0.8 * delay_bounds(scenario).flows["vr", "mmwave"]["martingale"].delay_s
