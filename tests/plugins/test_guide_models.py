"""Each model of the docs, against an independent answer."""

import math

import numpy as np
import pytest

import vecsim
from tests.plugins.guide_files import SOURCES
from tests.scenarios import ROOT, URBAN
from vecsim.models import MetricModel, register_model
from vecsim.models.task_record import TASK_FIELDS


def make_scenario(task=None, link=None, **keys):
    """One type on one core. By default the link is so fast that the server sees the arrival process itself."""
    default_task = {"rate": "20/s", "size": "10 kbit", "cycles_per_bit": 100, "deadline": "30 ms", "epsilon": 0.01}
    return {
        "duration": "100 s",
        "warmup": "0 s",
        "vehicles": {"count": 20},
        "tasks": {"job": default_task | (task or {})},
        "links": {"uplink": link or {"model": "queue", "rate": "10000 Gbit/s"}},
        "server": {"cores": 1, "core_frequency": "1 GHz"},
        "controller": {"name": "fixed", "cpu": {"job": 1}},
    } | keys


def run_logged(scenario, plugins=(), **options):
    return vecsim.run(scenario, plugins=plugins, replications=1, log_tasks=True, **options)


def test_each_file_has_at_most_60_lines():
    assert len(SOURCES) == 5
    assert max(len(text.splitlines()) for text in SOURCES.values()) <= 60


def test_reference_lists_every_task_field():
    text = (ROOT / "docs/plugins.md").read_text()
    assert all(f"`{field}`" in text for field in TASK_FIELDS)


def test_mmpp_has_the_closed_form_mean_and_index_of_dispersion(plugin_paths):
    scenario = make_scenario({"source": {"model": "mmpp", "rate_ratio": 11}}, duration="500 s")
    tasks = run_logged(scenario, [plugin_paths["mmpp"]]).tasks
    high_probability, switch_rate = 0.2, 1 / 0.1 + 1 / 0.4
    low_rate = 20 / (1 + 10 * high_probability)
    rate_variance = high_probability * (1 - high_probability) * (10 * low_rate) ** 2
    for window in 0.05, 0.5:
        bins = np.arange(21) - 0.5, np.arange(0, 499, window)
        counts = np.histogram2d(tasks.vehicle, tasks.born_s, bins)[0]
        correlation = 1 + math.expm1(-switch_rate * window) / (switch_rate * window)
        assert counts.mean() == pytest.approx(20 * window, rel=0.02)
        expected = 1 + 2 * rate_variance / (20 * switch_rate) * correlation
        assert counts.var() / counts.mean() == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("is_moving", [False, True])
def test_table_of_a_power_law_gives_its_task_times(is_moving, plugin_paths):
    link = {"model": "shannon", "bandwidth": "10 MHz", "nakagami_m": 2, "fading": "shared"}
    link |= {} if is_moving else {"distance": "70 m"}
    keys = {"vehicles": {"count": 20, "highway": {"length": "400 m"}}, "sites": {"spacing": "200 m"}}
    keys = (keys if is_moving else {}) | {"duration": "5 s"}
    budget_db = 23 - (-174 + 70 + 7)  # the power over the noise in 10 MHz
    distances = [5, 30, 100, 150]
    losses = [budget_db - 60 + 25 * math.log10(distance) for distance in distances]
    table = {"model": "table", "distances": [f"{distance} m" for distance in distances], "losses_db": losses}
    expected = run_logged(make_scenario(link=link | {"sinr": "60 dB", "path_loss_exponent": 2.5}, **keys)).tasks
    link |= {"power": "23 dBm", "antenna_gain": "0 dB", "noise_figure": "7 dB"}
    tasks = run_logged(make_scenario(link=link | {"path_loss": table}, **keys), [plugin_paths["loss_table"]]).tasks
    assert len(tasks) > 1500
    columns = ["born_s", "uploaded_s", "finished_s"]
    np.testing.assert_allclose(tasks[columns], expected[columns], rtol=0, atol=1e-9)


def test_invalid_table_is_reported_at_its_key(plugin_paths):
    table = {"model": "table", "distances": ["50 m", "10 m"], "losses_db": [90, 80]}
    link = {"model": "shannon", "bandwidth": "10 MHz", "distance": "70 m", "path_loss": table}
    with pytest.raises(vecsim.InputError, match=r"links\.uplink\.path_loss: `distances` must be"):
        vecsim.load(make_scenario(link=link), plugins=[plugin_paths["loss_table"]])


def test_sjf_has_the_mean_waits_of_the_nonpreemptive_priority_queue(plugin_paths):
    """Cobham's formula for M/G/1, with one class for each size."""
    size = {"distribution": "empirical", "values": ["5 kbit", "15 kbit", "40 kbit"], "weights": [5, 3, 2]}
    scenario = make_scenario({"size": size}, duration="1000 s")
    tasks = run_logged(scenario, [plugin_paths["sjf"]], changes={"server.discipline": "sjf"}).tasks
    service_s, rates = np.array([0.5e-3, 1.5e-3, 4e-3]), 400 * np.array([0.5, 0.3, 0.2])
    loads = np.cumsum(rates * service_s)
    expected = rates @ service_s**2 / 2 / (1 - loads) / (1 - loads + rates * service_s)
    waits = (tasks.started_s - tasks.uploaded_s).groupby(tasks.bits).mean()
    assert waits.tolist() == pytest.approx(expected, rel=0.04)


@register_model("goodput")
class Goodput(MetricModel):
    aggregation = "rate"

    def measure_task(self, task):
        return 0.0 if task.is_missed else task.bits


def test_metrics_equal_those_recomputed_from_the_task_log(plugin_paths):
    metrics = ["utility", {"model": "utility", "half_life": "1 ms", "label": "strict"}, "goodput"]
    changes = {"metrics": metrics, "tasks.*.deadline": "10 ms", "links.dsrc.queue_limit": 4}
    result = run_logged(URBAN, [plugin_paths["utility"], Goodput], changes=changes, duration="10 s")
    for name, tasks in result.tasks.query("born_s >= 1").groupby("type"):
        assert tasks.dropped.any() and (tasks.delay_s > 0.01).any()
        lateness = (tasks.delay_s - 0.01).clip(lower=0)
        expected = {
            "utility": (0.5 ** (lateness / 0.01)).fillna(0).mean(),
            "strict": (0.5 ** (lateness / 0.001)).fillna(0).mean(),
            "goodput": tasks.bits[~tasks.missed].sum() / 9,
        }
        values = {label: metric["value"] for label, metric in result.summary["types"][name]["metrics"].items()}
        assert values == pytest.approx(expected, rel=1e-9)


def test_saturated_adaptive_link_has_its_mean_capacity_under_rayleigh_fading(plugin_paths):
    link = {"model": "adaptive", "bandwidth": "1 MHz", "sinr": "15 dB", "nakagami_m": 1, "queue_limit": 50}
    scenario = make_scenario(link=link | {"outage_probability": 0.2}, duration="200 s")
    tasks = run_logged(scenario, [plugin_paths["adaptive"]]).tasks
    # P(SINR >= threshold) is exp(-threshold / mean), and each threshold adds its step in efficiency.
    expected = 0.8 * 1e6 * np.exp(-np.array([3, 10, 50, 200]) / 10**1.5) @ [1, 1, 2, 2]
    assert tasks.bits[tasks.uploaded_s < 200].sum() / 200 == pytest.approx(expected, rel=0.02)
