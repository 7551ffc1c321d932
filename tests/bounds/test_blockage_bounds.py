"""The bounds with `blockage`, against closed forms and simulation."""

import math

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import brentq

import vecsim
from vecsim.bounds.envelopes.blockage.routes import list_fallbacks
from vecsim.bounds.envelopes.blockage.streams import compute_diverted_envelope
from vecsim.bounds.envelopes.sites import list_sites
from vecsim.bounds.envelopes.traffic import SiteTraffic, Source
from vecsim.bounds.scenario_bounds import delay_bounds
from vecsim.models.arrivals.envelope import LOG_WEIGHTS
from vecsim.models.channel.blockage import Blockage

INSTANT_RATE = "10000 Gbit/s"
EXPONENTIAL_SIZE = {"distribution": "exponential", "mean": "1 kbit"}
TASK = {"rate": "50/s", "size": "1 kbit", "cycles_per_bit": 100, "deadline": "2 s", "epsilon": 1e-2}
TWO_LINKS = {
    "duration": "300 s",
    "warmup": "5 s",
    "replications": 1,
    "vehicles": {"count": 5},
    "tasks": {"a": TASK, "b": TASK | {"rate": "20/s", "size": "2 kbit", "deadline": "1 s"}},
    "links": {
        "main": {"model": "queue", "rate": "500 kbit/s", "blockage": {"share": 0.1, "duration": "100 ms"}},
        "backup": {"model": "queue", "rate": "400 kbit/s"},
    },
    "server": {"cores": 1, "core_frequency": "100 MHz", "execution": "shared"},
    "controller": {"name": "fixed", "cpu": {"a": 0.5, "b": 0.5}, "split": {"main": 0.7, "backup": 0.3}},
}
ONE_LINK = TWO_LINKS | {
    "links": {"main": TWO_LINKS["links"]["main"] | {"rate": "10 Mbit/s"}},
    "controller": {"name": "fixed", "cpu": {"a": 0.5, "b": 0.5}},
}
PRIORITIES = {"tasks.a.priority": 0, "tasks.b.priority": 1}
DUPLICATION = {"tasks.a.duplicate": ["main", "backup"], "links.backup.rate": "600 kbit/s"}
UNIFORM_ACCESS = {"distribution": "uniform", "minimum": "1 ms", "maximum": "9 ms"}
EXPONENTIAL_ACCESS = {"distribution": "exponential", "mean": "3 ms"}


def get_bound(scenario, type_name="a"):
    return delay_bounds(scenario).types[type_name]["mgf"]


def load_isolated_link(links, task, vehicle_count=1):
    """Return a scenario whose tasks all choose the link `main`, and whose server takes no time."""
    server = {"cores": 1, "core_frequency": "10 GHz"}
    controller = {"name": "fixed", "cpu": {"a": 1}, "split": {"main": 1}}
    tasks = {"a": TASK | {"cycles_per_bit": 1e-3} | task}
    keys = {"vehicles": {"count": vehicle_count}, "tasks": tasks, "links": links}
    return vecsim.load(TWO_LINKS | keys | {"server": server, "controller": controller})


@pytest.mark.parametrize(("share", "duration", "start_seconds"), [(0.2, 0.1, 0.0), (1e-4, 20, 0.05), (0.9, 1e-3, 0.01)])
def test_diverted_envelope_matches_the_matrix_exponential(share, duration, start_seconds):
    blockage = Blockage.model_validate({"share": share, "duration": f"{duration} s"})
    envelope, (blocking_rate, clearing_rate) = (
        compute_diverted_envelope(blockage, 1 / duration, start_seconds),
        blockage.transition_rates,
    )
    for column in np.searchsorted(LOG_WEIGHTS, [0.01, 0.3, 1.5]):
        growth = math.expm1(LOG_WEIGHTS[column]) / duration
        jump = blocking_rate * math.exp(growth * start_seconds)
        generator = np.array([[-blocking_rate, jump], [clearing_rate, growth - clearing_rate]])
        for cell in range(100, 240, 20):
            seconds = envelope.edges[cell + 1]
            shifted = expm((generator - envelope.slope[column] * np.eye(2)) * seconds)
            expected = math.log([1 - share, share] @ shifted.sum(axis=1)) + envelope.slope[column] * seconds
            assert envelope.stationary[cell, column] == pytest.approx(expected, rel=1e-6, abs=1e-12)
            assert expected <= (envelope.intercept[column] + envelope.slope[column] * seconds) * (1 + 1e-12)


@pytest.mark.parametrize(("share", "duration", "epsilon"), [(0.2, 0.05, 1e-3), (1e-3, 30, 1e-6), (0.9, 0.1, 1e-4)])
def test_only_link_that_takes_no_time_has_the_residual_blockage(share, duration, epsilon):
    link = {"model": "queue", "rate": INSTANT_RATE, "blockage": {"share": share, "duration": f"{duration} s"}}
    task = {"rate": f"{0.01 / duration}/s", "deadline": f"{20 * duration} s", "epsilon": epsilon}
    bound = get_bound(load_isolated_link({"main": link}, task))
    # A task that has waited beyond its deadline is dropped, and exceeds every delay.
    assert (bound.tails >= share * np.exp(-np.minimum(bound.delays / duration, 20))).all()
    assert bound.delay_s < 1.3 * duration * math.log(share / epsilon)


@pytest.mark.parametrize(
    ("share", "duration", "peak_load"),
    [(0.1, 0.05, 0.5), (0.2, 0.01, 2.0), (1e-3, 5, 1.5), (0.5, 0.002, 1.98), (0.25, 0.1, 3.99)],
)
def test_backup_link_has_the_delay_of_an_interrupted_poisson_queue(share, duration, peak_load):
    """The backup link is a GI/M/1 queue, whose delay is exponential. The last two cases have loads 0.99 and 0.9975."""
    service_rate, task_rate, epsilon = 1000, 1000 * peak_load, 1e-5
    blockage = {"share": share, "duration": f"{duration} s"}
    links = {
        "main": {"model": "queue", "rate": INSTANT_RATE, "blockage": blockage},
        "backup": {"model": "queue", "rate": "1 Mbit/s"},
    }
    scenario = load_isolated_link(links, {"rate": f"{task_rate}/s", "size": EXPONENTIAL_SIZE, "epsilon": epsilon})
    blocking_rate, clearing_rate = scenario.links["main"].blockage.transition_rates

    def compute_residual(decay):
        """Return the Laplace transform of a gap at `decay`, minus 1 - `decay` / `service_rate`, over `decay`."""
        pause = clearing_rate / (decay + blocking_rate)
        return 1 / service_rate - (1 + pause) / (task_rate + decay * (1 + pause))

    decay, bound = brentq(compute_residual, 1e-9, service_rate), get_bound(scenario)
    assert (bound.tails >= share * np.exp(-decay * bound.delays)).all()
    assert bound.delay_s < 4 * math.log(share / epsilon) / decay


@pytest.mark.parametrize("load", [0.1, 0.9, 0.999])
def test_link_with_negligible_blockage_has_the_delay_of_an_mm1_queue(load):
    links = {
        "main": {"model": "queue", "rate": "1 Mbit/s", "blockage": {"share": 1e-9, "duration": "10 s"}},
        "backup": {"model": "queue", "rate": INSTANT_RATE},
    }
    task = {"rate": f"{1000 * load}/s", "size": EXPONENTIAL_SIZE, "epsilon": 1e-4}
    bound, decay = get_bound(load_isolated_link(links, task)), 1000 * (1 - load)
    assert (bound.tails >= (1 - 1e-6) * np.exp(-decay * bound.delays)).all()
    assert bound.delay_s < 1.2 * math.log(1e4) / decay


def test_fallbacks_follow_the_draw_that_chose_the_first_link():
    changes = {
        "links.third": TWO_LINKS["links"]["backup"],
        "controller.split": {"main": 0.5, "backup": 0.1, "third": 0.4},
    }
    scenario = vecsim.load(TWO_LINKS, changes)
    traffic = SiteTraffic(scenario, list_sites(scenario)[0])
    fallbacks = list_fallbacks(traffic, scenario.fixed_allocation, Source(0, 0), 0)
    np.testing.assert_allclose(fallbacks, [(1, 0.1, 0.2), (2, 0.4, 0.3)])


SIMULATED_CASES = {
    "poisson": (TWO_LINKS, {}),
    "only the main link has a share": (TWO_LINKS, {"controller.split": {"main": 1}, "links.main.rate": "1 Mbit/s"}),
    "short frequent blockages": (TWO_LINKS, {"links.main.blockage": {"share": 0.05, "duration": "10 ms"}}),
    "long rare blockages": (
        TWO_LINKS,
        {"links.main.blockage": {"share": 0.03, "duration": "1 s"}, "vehicles.count": 6},
    ),
    "access delays": (
        TWO_LINKS,
        {"links.main.access_delay": UNIFORM_ACCESS, "links.backup.access_delay": EXPONENTIAL_ACCESS},
    ),
    "nearly full server": (
        TWO_LINKS,
        {"server.core_frequency": "48 MHz", "links.backup.access_delay": EXPONENTIAL_ACCESS},
    ),
    "slotted": (TWO_LINKS, {"arrivals": "slotted", "slot": "5 ms"}),
    "fading": (TWO_LINKS, {"links.main.nakagami_m": 2, "links.backup.nakagami_m": 3}),
    "periodic and bursty": (
        TWO_LINKS,
        {"tasks.a.source": "periodic", "tasks.b.source": "bursty", "tasks.b.bursts": {"on": "50 ms", "off": "50 ms"}},
    ),
    "priority": (TWO_LINKS, PRIORITIES | {"links.backup.discipline": "priority", "server.discipline": "priority"}),
    "edf": (TWO_LINKS, {"links.backup.discipline": "edf", "server.discipline": "edf", "tasks.b.deadline": "1.99 s"}),
    "duplication": (TWO_LINKS, DUPLICATION),
    "one link": (
        ONE_LINK,
        {"links.main.blockage.share": 0.03, "tasks.*.deadline": "0.5 s", "server.core_frequency": "1 GHz"},
    ),
}


@pytest.mark.parametrize("name", SIMULATED_CASES)
def test_simulated_tail_is_under_the_bound(name):
    scenario = vecsim.load(*SIMULATED_CASES[name])
    tasks = vecsim.run(scenario, log_tasks=True).tasks
    for type_name in scenario.tasks:
        bound, delays = get_bound(scenario, type_name), tasks.delay_s[tasks.type == type_name].fillna(math.inf)
        assert bound.delay_s, bound.reason
        for probability in 0.3, 0.1, 1e-2, 2e-3:
            assert bound.tail(np.nextafter(np.quantile(delays, 1 - probability, method="lower"), 0)) >= probability


@pytest.mark.parametrize(
    ("document", "changes", "key"),
    [
        (TWO_LINKS, {"links.backup.blockage": {"share": 0.1}}, "links.backup.blockage"),
        (TWO_LINKS, {"links.backup.queue_limit": 100}, "links.backup.queue_limit"),
        (
            TWO_LINKS,
            {"tasks.a.source": "renewal", "tasks.a.rate": None, "tasks.a.interarrival": EXPONENTIAL_ACCESS},
            "tasks.a.interarrival",
        ),
        (ONE_LINK, {"links.main.access_delay": EXPONENTIAL_ACCESS}, "links.main.access_delay"),
        (ONE_LINK, {"tasks.b.size": EXPONENTIAL_SIZE}, "tasks.b.size"),
        (ONE_LINK, {"links.main.discipline": "edf", "links.main.preemptive": True}, "links.main.preemptive"),
        (ONE_LINK, {"tasks.a.deadline": "200 ms"}, "links.main.blockage"),  # 1.4% of the tasks are dropped
        (TWO_LINKS, {"links.backup.rate": "150 kbit/s"}, "links.main.blockage"),  # stable only without blockage
        (TWO_LINKS, {"links.backup.rate": "150 kbit/s", "server.queue_limit": 10**6}, "links.main.blockage"),
        (ONE_LINK, {"tasks.a.deadline": "200 ms", "server.queue_limit": 10**6}, "links.main.blockage"),
        (TWO_LINKS, {"server.queue_limit": 3}, "server.queue_limit"),
        (TWO_LINKS, DUPLICATION | {"links.backup.access_delay": EXPONENTIAL_ACCESS}, "links.backup.access_delay"),
    ],
)
def test_absent_bound_names_the_key(document, changes, key):
    bound = get_bound(vecsim.load(document, changes))
    assert bound.delay_s is None and f"`{key}`" in bound.reason


def test_copy_that_reaches_the_server_first_may_be_dropped_there():
    """The copy on `backup` enters its link only after that drop."""
    links = {
        "main": {"model": "queue", "rate": INSTANT_RATE, "blockage": {"share": 0.2, "duration": "10 ms"}},
        "backup": {"model": "queue", "rate": INSTANT_RATE, "access_delay": "1 ms"},
    }
    task = {"rate": "70/s", "duplicate": ["main", "backup"], "cycles_per_bit": 1e5, "epsilon": 0.3}
    scenario = load_isolated_link(links, task).replace({"server.queue_limit": 8})
    delays = vecsim.run(scenario, log_tasks=True).tasks.delay_s
    assert 0 < delays.isna().mean() <= get_bound(scenario).tails[-1]


def test_links_have_no_bounds_of_their_own_if_tasks_change_link():
    bounds = delay_bounds(vecsim.load(TWO_LINKS))
    assert "`links.main.blockage` is set" in bounds.flows["a", "backup"]["mgf"].reason
