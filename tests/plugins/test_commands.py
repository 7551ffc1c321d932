"""The docs' plug-ins together, in each command and environment."""

import json
import math
import os
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

import vecsim
from tests.plugins.guide_files import SOURCES
from tests.scenarios import MULTIHOP, URBAN
from vecsim.models import ArrivalModel, LinkModel, MetricModel, QueueDiscipline, register_model
from vecsim.scenario.readers.yaml_text import write_yaml

TABLE = {"model": "table", "distances": ["10 m", "100 m", "300 m"], "losses_db": [70, 95, 110]}
SIZE = {"distribution": "exponential", "mean": "20 kbit"}
SCENARIO = {
    "duration": "2 s",
    "warmup": "0.2 s",
    "vehicles": {"count": 30},
    "tasks": {
        "video": {"rate": "20/s", "size": SIZE, "cycles_per_bit": 200, "deadline": "20 ms", "epsilon": 0.1}
        | {"source": "mmpp"}
    },
    "links": {
        "beam": {"model": "shannon", "bandwidth": "10 MHz", "distance": "60 m", "path_loss": TABLE},
        "wifi": {"model": "adaptive", "nakagami_m": 2, "discipline": "sjf"},
    },
    "server": {"cores": 1, "core_frequency": "4 GHz", "discipline": "sjf"},
    "metrics": ["utility"],
    "controller": {"name": "fixed", "cpu": {"video": 0.9}, "split": {"beam": 0.7, "wifi": 0.3}},
}
VARIED = {"server.discipline": ["fifo", "sjf"]}
ALLOCATING_PLUGIN = """
import numpy as np
from vecsim.models import MetricModel, register_model

def clip_size(bits):
    return np.sort(np.array([15e3, bits, 30e3]))[1]

@register_model("median")
class Median(MetricModel):
    def measure_task(self, task):
        return clip_size(task.bits)
"""


@pytest.fixture
def plugins(plugin_paths):
    Path("all.yaml").write_text(write_yaml(SCENARIO))
    return list(plugin_paths.values())


def format_options(plugins):
    return [argument for path in plugins for argument in ("--plugin", path)]


def test_run_in_workers_equals_one_process_and_opens_without_the_plugins(plugins, cli):
    expected = vecsim.run("all.yaml", plugins=plugins, replications=4, jobs=1)
    assert 0.5 < expected.types.metrics_utility[0] < 1
    cli("run", "all.yaml", *format_options(plugins), "--replications", 4, "--jobs", 2, "--out", "saved")
    saved = vecsim.open_run("saved")
    assert saved.summary["types"] == json.loads(json.dumps(expected.summary["types"]))
    assert saved.scenario.tasks["video"].source == "mmpp"
    Path("saved/report.html").unlink()
    cli("report", "saved")
    assert Path("saved/report.html").exists()
    with pytest.raises(vecsim.InputError, match="--plugin"):
        vecsim.run("saved/scenario.yaml")
    pd.testing.assert_frame_equal(vecsim.run("saved/scenario.yaml", plugins=plugins, jobs=1).types, expected.types)


def test_simpy_engine_runs_the_kernels_as_plain_python_with_the_same_result(plugins):
    compiled, reference = (
        vecsim.run("all.yaml", plugins=plugins, engine=engine, log_tasks=True) for engine in ("compiled", "simpy")
    )
    pd.testing.assert_frame_equal(reference.tasks, compiled.tasks, rtol=0, atol=1e-9)
    assert reference.types.metrics_utility[0] == pytest.approx(compiled.types.metrics_utility[0])


def test_validate_reports_the_metric_and_no_bound(plugins):
    summary = vecsim.validate("all.yaml", plugins=plugins, budget=0.2, jobs=1).summary["types"]["video"]
    assert 0.5 < summary["metrics"]["utility"]["value"] < 1
    assert not any(summary["bounds_s"].values())


def test_compare_reports_the_metric_of_each_controller(plugins):
    result = vecsim.compare("all.yaml", ["fixed", "greedy", "lyapunov"], plugins=plugins, replications=3, jobs=1)
    assert result.results.metrics_utility.between(0.1, 1).sum() == 3


def test_sweep_on_dask_needs_no_plugin_file_on_the_workers(plugins, tmp_path, monkeypatch):
    from distributed import LocalCluster

    expected = vecsim.sweep("all.yaml", VARIED, plugins=plugins, replications=2, jobs=1).results
    fifo_s, sjf_s = expected.groupby("server.discipline").mean_s.mean()
    assert sjf_s < fifo_s
    Path("copies").mkdir()
    scenario = vecsim.load("all.yaml", plugins=[shutil.copy(path, "copies") for path in plugins])
    shutil.rmtree("copies")
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, memory_limit=0, **addresses) as cluster:
        result = vecsim.sweep(scenario, VARIED, replications=2, scheduler=cluster.scheduler_address)
    pd.testing.assert_frame_equal(result.results, expected)


def collect_rewards(name, scenario, step_count, **options):
    environment = gymnasium.make(f"vecsim/{name}-v0", scenario=scenario, **options)
    environment.reset(seed=1)
    environment.action_space.seed(1)
    return [environment.step(environment.action_space.sample())[1] for _ in range(step_count)]


def test_allocation_environment_uses_the_plugins(plugins):
    rewards = collect_rewards("Allocation", "all.yaml", 100, plugins=plugins)
    assert np.isfinite(rewards).all()
    assert rewards == collect_rewards("Allocation", "all.yaml", 100, plugins=plugins)
    assert rewards != collect_rewards(
        "Allocation", "all.yaml", 100, plugins=plugins, changes={"server.discipline": "fifo"}
    )


def test_offloading_environment_uses_the_plugins(plugins):
    changes = {"tasks.*.source": "mmpp", "links.mmwave": {"bandwidth": "100 MHz", "path_loss": TABLE}, "events": None}
    changes |= {"server.discipline": "sjf", "metrics": ["utility"]}
    rewards = collect_rewards("Offloading", MULTIHOP, 100, plugins=plugins, changes=changes)
    assert np.isfinite(rewards).all()
    changes["links.mmwave"]["path_loss"] = TABLE | {"losses_db": [80, 100, 112]}
    assert rewards != collect_rewards("Offloading", MULTIHOP, 100, plugins=plugins, changes=changes)


def test_entry_point_of_an_installed_distribution_needs_no_option(plugin_paths, cli):
    metadata = Path("site/my_models-1.0.dist-info")
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-models\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[vecsim.models]\nutility = my_models:Utility\n")
    Path("site/my_models.py").write_text(SOURCES["utility.py"])
    search_path = os.pathsep.join(filter(None, [str(Path("site").absolute()), os.environ.get("PYTHONPATH")]))
    arguments = "run", URBAN, "--set", "metrics=[utility]", "--duration", "2s", "--replications", 1, "--json"
    summary = json.loads(cli(*arguments, env=os.environ | {"PYTHONPATH": search_path}).stdout)
    options = {"changes": {"metrics": ["utility"]}, "duration": 2, "replications": 1}
    expected = vecsim.run(URBAN, plugins=[plugin_paths["utility"]], **options).summary
    assert (
        summary["types"]["vr"]["metrics"]["utility"]["value"] == expected["types"]["vr"]["metrics"]["utility"]["value"]
    )


@register_model("faulty")
class RaisingMetric(MetricModel):
    def measure_task(self, task):
        if task.arrival_time > 1.5:
            raise ValueError("no value after 1.5 s")
        return 1.0


@register_model("faulty")
class NanDiscipline(QueueDiscipline):
    def compute_priority(self, task):
        return task.start_time


@register_model("faulty")
class NanArrivals(ArrivalModel):
    state_size = 1

    def draw_interarrival(self, rate, state, stream):
        state[0] += 1
        return math.nan if state[0] > 30 else 1 / rate


@register_model("faulty")
class NegativeRateLink(LinkModel):
    def compute_rate(self, sinr, time, stream):
        return -1.0 if 1.5 < time < 1.52 else 1e8


@pytest.mark.parametrize(
    ("model_class", "changes", "message"),
    [
        (RaisingMetric, {"metrics": ["faulty"]}, "metric 'faulty'.*ValueError.*no value after 1.5 s"),
        (NanDiscipline, {"server.discipline": "faulty"}, "discipline 'faulty'.*nan"),
        (NanArrivals, {"tasks.game.source": "faulty"}, "process 'faulty'.*nan"),
        (NegativeRateLink, {"links.dsrc": {"model": "faulty"}}, "link model 'faulty'.*-1"),
    ],
)
def test_failing_kernel_stops_the_run_and_is_named(model_class, changes, message):
    with pytest.raises(vecsim.VecsimError, match=message):
        vecsim.run(URBAN, plugins=[model_class], changes=changes, duration=2, replications=1)


def test_kernel_that_allocates_and_calls_a_helper_loads_from_the_cache(cli):
    Path("median.py").write_text(ALLOCATING_PLUGIN)
    options = {"changes": {"metrics": ["median"]}, "duration": 2, "replications": 1}
    assert vecsim.run(URBAN, plugins=["median.py"], **options).types.metrics_median.tolist() == [15e3, 30e3, 20e3]
    cli("run", URBAN, "--plugin", "median.py", "--set", "metrics=[median]", "--duration", "2s", "--replications", 1)
