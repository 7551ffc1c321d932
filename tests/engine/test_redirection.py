"""Redirected windows: with nominal draws they follow the engine's law, and their likelihood ratios are exact."""

import itertools

import numpy as np
import pytest

import vecsim
from tests.scenarios import make_exponential, make_one_queue
from vecsim.control import create_setup
from vecsim.engine.redirection.tape import AFTER, BEFORE, BIN_COUNT, LAG_BITS, NEAR, ZONE_COUNT
from vecsim.simulation.tagged_windows import Window
from vecsim.studies.rare_events.mixture import Component, Mixture, create_nominal_component, get_nominal_bins
from vecsim.studies.rare_events.sampler import Sampler

CYCLE = {"distribution": "cycle", "values": ["0.4 kbit", "3 kbit", "0.4 kbit", "0.2 kbit"]}
UNIFORM_GAP = {"distribution": "uniform", "minimum": "10 ms", "maximum": "30 ms"}
TRAFFIC = {
    "poisson": {"size": {"distribution": "lognormal", "mean": "1 kbit", "sigma": 0.5}},
    "empirical": {"size": {"distribution": "empirical", "values": ["0.5 kbit", "4 kbit"], "weights": [6, 1]}},
    "poisson cycle": {"size": CYCLE},
    "bursty": {"source": "bursty", "bursts": {"on": "20 ms", "off": "60 ms"}},
    "periodic cycle": {"source": "periodic", "size": CYCLE},
    "jitter": {"source": "periodic", "jitter": "8 ms"},
    "overlapping jitter": {"source": "periodic", "jitter": "30 ms"},
    "renewal": {"source": "renewal", "interarrival": UNIFORM_GAP, "rate": None, "size": CYCLE},
}
FADING_LINK = {"bandwidth": "2 MHz", "sinr": "6 dB", "path_loss_exponent": 0, "nakagami_m": 1.5, "coherence": "2 ms"}
SYSTEMS = {
    "slotted": {"arrivals": "slotted", "slot": "2 ms", "controller": "greedy"},
    "blockage": {
        "links": {
            "mmwave": FADING_LINK | {"distance": "1 m", "blockage": {"share": 0.3, "duration": "15 ms"}},
            "cv2i": {"rate": "0.6 Mbit/s", "access_delay": make_exponential("0.5 ms")},
        },
        "controller": {"name": "fixed", "cpu": {"a": 1}, "split": {"mmwave": 0.8, "cv2i": 0.2}},
    },
    "failure": {
        "duration": "2 s",
        "warmup": "0.1 s",
        "events": [{"at": "1 s", "duration": "0.2 s", "fail": {"link": "cv2i"}}],
    },
    "crowding": {"vehicles": {"count": 12, "highway": {"length": "900 m"}}, "sites": {"spacing": "300 m"}},
    "handover": {
        "vehicles": {"count": 12, "highway": {"length": "120 m", "speed": "100 km/h"}},
        "sites": {"spacing": "40 m"},
        "handover": {"interruption": "60 ms"},
    },
}


def make_scenario(task=None, **keys):
    """12 vehicles on one core at a load of 0.6."""
    scenario = make_one_queue(0.05, **{"vehicles": {"count": 12}, "duration": "4 s", "warmup": "0.5 s"} | keys)
    task = scenario["tasks"]["a"] | {"deadline": "2.7 ms"} | (task or {})
    return scenario | {"tasks": {"a": {key: value for key, value in task.items() if value is not None}}}


def create_random_component(channels, generator):
    nominal = get_nominal_bins(channels)
    bins = nominal * np.exp(0.12 * generator.standard_normal((ZONE_COUNT, *nominal.shape)))
    return Component("random", bins / bins.sum(axis=-1, keepdims=True))


@pytest.mark.parametrize(
    "scenario",
    [*map(make_scenario, TRAFFIC.values()), *(make_scenario(**keys) for keys in SYSTEMS.values())],
    ids=[*TRAFFIC, *SYSTEMS],
)
def test_weighted_windows_give_the_miss_rate_of_a_plain_run(scenario):
    sampler, window, estimates = Sampler(create_setup(scenario), 0, ()), Window(0.08, 0.004, 0.0002), []
    channels = sampler.windows.channels
    components = [create_random_component(channels, sampler.generator), create_nominal_component(channels)]
    mixture = Mixture(channels, components, np.array([0.8, 0.2]), window)
    for _ in range(48 if sampler.windows.has_handovers else 12):  # half of the starts then have small weights
        starts, keys = sampler.collect_starts(window, 800), sampler.draw_keys(800)
        sample = sampler.windows.sample_windows(starts, mixture.proposal, window, keys, 0.0027)
        misses = sample.outcomes[sample.outcomes["delay"] > 0.0027]
        estimates.append(np.exp(mixture.weigh_windows(misses, sample)[0]) @ misses["intensity"] / len(keys))
    estimates = np.array(estimates) / sampler.get_task_rate()
    expected = vecsim.run(scenario, replications=300, jobs=1).summary["types"]["a"]["miss_rate"]
    standard_error = estimates.std(ddof=1) / np.sqrt(len(estimates))
    assert standard_error < 0.1 * expected
    assert estimates.mean() == pytest.approx(expected, abs=4 * standard_error + 0.04 * expected)


def test_likelihood_ratio_equals_the_sum_over_all_extents():
    sampler, window = Sampler(create_setup(make_scenario(TRAFFIC["poisson"])), 0, ()), Window(0.02, 0.01, 0.004)
    channels = sampler.windows.channels
    component = create_random_component(channels, sampler.generator)
    mixture = Mixture(channels, [component], np.ones(1), window)
    sample = sampler.windows.sample_windows(
        sampler.collect_starts(window, 16), mixture.proposal, window, sampler.draw_keys(3), 0
    )
    nominal, extents = get_nominal_bins(channels), mixture.proposal.extents[0]
    ratios = np.divide(component.bins, nominal, np.ones_like(component.bins), where=nominal > 0)
    for outcome, log_weight in zip(sample.outcomes, mixture.weigh_windows(sample.outcomes, sample)[0], strict=True):
        cells, lags = np.divmod(sample.log[outcome["log_start"] : outcome["log_stop"]], 2**LAG_BITS)
        sides, channel_indices, bin_indices = np.unravel_index(cells, (2, len(channels), BIN_COUNT))
        expected = 0.0
        for limits in itertools.product(*map(np.flatnonzero, extents)):
            zones = np.where((sides == BEFORE) & (lags <= limits[NEAR]), NEAR, sides)
            is_changed = lags <= np.where(sides == BEFORE, limits[BEFORE], limits[AFTER])
            expected += (
                extents[range(ZONE_COUNT), limits].prod()
                * ratios[zones, channel_indices, bin_indices][is_changed].prod()
            )
        assert len(cells) > 10 and np.exp(-log_weight) == pytest.approx(expected, rel=1e-4)
