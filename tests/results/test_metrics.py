"""Estimates of plug-in metrics, against the M/M/1 queue and against the task log."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_1samp

import vecsim
from benchmarks.rare_causes import CASES
from tests.scenarios import URBAN, make_exponential, make_one_queue
from tests.studies.metric_plugin import PLUGIN_FILE
from vecsim.control import create_setup
from vecsim.results.summary import summarise_setup
from vecsim.studies.replicas import merge_measurements, run_replica

METRICS = ["delay", "throughput", "missed_delay"]
COLUMNS = [f"metrics_{label}{suffix}" for label in METRICS for suffix in ("", "_low", "_high")]


def load_with_metrics(source, **changes):
    return vecsim.load(source, {"metrics": METRICS} | changes, plugins=[PLUGIN_FILE])


@pytest.mark.parametrize(("replications", "seconds"), [(1, 41), (3, 11), (8, 6)])
def test_intervals_cover_the_mm1_values(replications, seconds):
    setup = create_setup(load_with_metrics(make_one_queue(0.7, make_exponential()), duration=f"{seconds} s"))
    true_values = {"delay": 1e-3 / (1 - 0.7), "throughput": 700e3}
    estimates = []
    for first_index in range(1, 50 * replications + 1, replications):
        measured = merge_measurements(run_replica(setup, first_index + offset) for offset in range(replications))
        estimates.append(summarise_setup(setup, measured)["types"]["a"]["metrics"])
    for label, true_value in true_values.items():
        lower, upper = np.transpose([estimate[label]["ci"] for estimate in estimates])
        assert np.count_nonzero((lower <= true_value) & (true_value <= upper)) >= 44, label
        assert np.median(upper - lower) / 2 < 3 * np.std([estimate[label]["value"] for estimate in estimates])


def test_values_equal_those_of_the_task_log():
    result = vecsim.run(load_with_metrics(URBAN), duration=3, replications=8, log_tasks=True)
    warmup = result.scenario.warmup
    for name, tasks in result.tasks.query("born_s >= @warmup").groupby("type"):
        metrics = result.summary["types"][name]["metrics"]
        assert metrics["delay"]["value"] == pytest.approx(tasks.delay_s.mean())
        throughputs = tasks.groupby("replication").bits.sum() / (3 - warmup)
        assert metrics["throughput"]["value"] == pytest.approx(throughputs.mean())
        assert metrics["throughput"]["ci"] == pytest.approx(ttest_1samp(throughputs, 0).confidence_interval())


def test_metric_without_a_measured_task_is_null():
    result = vecsim.run(load_with_metrics(make_one_queue(0.01)), duration=2)
    assert result.summary["types"]["a"]["metrics"]["missed_delay"] == {"value": None, "ci": [None, None]}


def test_one_replication_with_its_own_draws_has_no_interval():
    scenario = load_with_metrics(CASES["shadowing"].scenario)
    single, pair = (vecsim.run(scenario, replications=count).types.iloc[0] for count in (1, 2))
    assert single.metrics_throughput > 0 and np.isnan(single.metrics_throughput_low)
    assert pair.metrics_throughput_low < pair.metrics_throughput


def test_validate_weights_replications_by_their_length():
    scenario = load_with_metrics(make_one_queue(0.5, make_exponential()), duration="5 s", **{"tasks.a.epsilon": 0.0072})
    summary = vecsim.validate(scenario, budget=600).summary
    assert summary["simulated_s"] > 5 * summary["replications"]
    lower, upper = summary["types"]["a"]["metrics"]["throughput"]["ci"]
    assert 0.98 * 500e3 < lower < 500e3 < upper < 1.02 * 500e3


@pytest.mark.parametrize("replications", [1, 9])
def test_run_compare_and_sweep_give_the_same_estimates(replications):
    scenario = load_with_metrics(make_one_queue(0.7, make_exponential()), duration="5 s")
    expected = vecsim.run(scenario, replications=replications).types[COLUMNS].iloc[0].tolist()
    compared = vecsim.compare(scenario, ["fixed", "slow=fixed,cpu.a=0.9"], replications=replications)
    swept = vecsim.sweep(scenario, replications=replications, jobs=1)
    for table in compared.types, compared.results:
        assert table.set_index("controller").loc["fixed", COLUMNS].tolist() == pytest.approx(expected)
    for table in swept.types, swept.points:
        assert table[COLUMNS].iloc[0].tolist() == pytest.approx(expected)
    for table in compared.runs, swept.results:
        assert table.metrics_delay.tolist() == pytest.approx(table.mean_s.tolist())
    difference = compared.differences.iloc[0]
    assert difference.metrics_delay_low == pytest.approx(difference.mean_s_low, nan_ok=True)
    assert difference.metrics_throughput == 0
    assert all("missed_delay" in result._repr_html_() for result in (compared, swept))


def test_labels_stay_text():
    labels = ["<b>x</b>", "=1+1", "a_ci"]
    metrics = [{"model": "delay", "label": label} for label in labels]
    vecsim.run(load_with_metrics(make_one_queue(0.5), metrics=metrics), duration=2, out="a")
    with Path("a/types.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert [float(row[f"metrics_{label}"]) for label in labels] == pytest.approx([float(row["mean_s"])] * 3)
    report = Path("a/report.html").read_text()
    assert "<b>x</b>" not in report and "&lt;b&gt;x" in report


def test_scenario_without_plugins_has_no_keys_for_them():
    summary = vecsim.run(make_one_queue(0.5), duration=2).summary
    assert "plugins" not in summary and "metrics" not in summary["types"]["a"]
