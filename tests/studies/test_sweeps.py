"""Sweeps give the same tables however they are run."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import vecsim
from tests.scenarios import ROOT, URBAN, make_exponential, make_one_queue
from tests.studies.metric_plugin import PLUGIN_FILE
from vecsim.control import create_setup
from vecsim.results.summary import compute_overall_means
from vecsim.studies.replicas import run_replicas
from vecsim.studies.workers import run_in_parallel, use_scheduler

CONTROLLER = """
import os
from pathlib import Path
import numpy as np

class Custom:
    def reset(self, scenario, rng):
        count, crash_marker = scenario.vehicles.count, Path(os.environ.get("CRASH_MARKER", "absent"))
        if count == 13:
            raise ValueError("unlucky")
        if count == 66 or (count == 40 and crash_marker.exists() and not crash_marker.unlink()):
            os._exit(9)

    def decide(self, observation):
        return np.full(3, 0.3), np.array([0.5, 0.3, 0.2])
"""
GRID = [
    "--vary",
    "vehicles.count=20,40,60",
    "--controller",
    "fixed,mine.py:Custom,sac",
    "--replications",
    2,
    "--duration",
    "2s",
]


@pytest.fixture
def expected():
    Path("mine.py").write_text(CONTROLLER)
    grid = {"vehicles.count": [20, 40, 60]}, ["fixed", "mine.py:Custom", "sac"]
    return read_tables(vecsim.sweep(URBAN, *grid, replications=2, duration="2s", jobs=1).output_directory)


def read_tables(directory):
    return [(Path(directory) / f"{name}.csv").read_text() for name in ("results", "points", "types")]


@contextlib.contextmanager
def start_dask_cluster(tmp_path, monkeypatch):
    """A scheduler and two worker processes, on loopback, in a directory of their own."""
    from distributed import LocalCluster

    (tmp_path / "workers").mkdir()
    monkeypatch.chdir(tmp_path / "workers")
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **addresses) as cluster:
        monkeypatch.chdir(tmp_path)
        yield cluster.scheduler_address


def test_tables_do_not_depend_on_worker_count_or_worker_loss(expected, cli, tmp_path):
    cli("sweep", URBAN, *GRID, "--jobs", 2, "--out", "two")
    (crash_marker := tmp_path / "crash_marker").touch()
    cli("sweep", URBAN, *GRID, "--jobs", 2, "--out", "lost", env=os.environ | {"CRASH_MARKER": str(crash_marker)})
    assert not crash_marker.exists()
    assert read_tables("two") == read_tables("lost") == expected
    saved = pd.read_csv("two/results.csv")
    pd.testing.assert_frame_equal(saved, vecsim.open_run("two").results)
    single_run = vecsim.run(URBAN, duration=2, changes={"vehicles.count": 40}).summary
    assert saved.query("controller == 'fixed'").cost.iloc[2] == single_run["cost"]["total"]


def test_dask_cluster_gives_local_results_without_shared_files(expected, cli, tmp_path, monkeypatch):
    (crash_marker := tmp_path / "crash_marker").touch()
    monkeypatch.setenv("CRASH_MARKER", str(crash_marker))
    with start_dask_cluster(tmp_path, monkeypatch) as address:
        cli("sweep", URBAN, *GRID, "--scheduler", address, "--out", "dask")
        assert not crash_marker.exists()
        assert read_tables("dask") == expected
        result = vecsim.sweep(URBAN, {"vehicles.count": [13, 30]}, ["mine.py:Custom"], duration=2, scheduler=address)
        assert result.failures.error.tolist() == ["ValueError: unlucky"] and len(result.results) == 1

        # The workers need none of the files: they are gone by the time that a second round is sent.
        cli("init", "city")
        options = {"duration": 3, "replications": 2}
        local_runs = vecsim.compare("city.yaml", ["fixed", "eaeo"], jobs=1, **options).runs
        setup = create_setup("city.yaml", None, {"duration": "3 s"})
        with use_scheduler(address):
            list(run_in_parallel(id, [(setup,)], None, compiled=True))
            for file in Path().glob("city.*"):
                file.unlink()
            (measured,) = run_replicas(setup, range(1), None)
        assert compute_overall_means(setup.scenario, measured)["cost"] == local_runs.cost[0]
        remote_runs = vecsim.compare(ROOT / "scenarios/city.yaml", ["fixed", "eaeo"], scheduler=address, **options).runs
        pd.testing.assert_frame_equal(local_runs, remote_runs)
        near_its_target = make_one_queue(0.55, make_exponential(), duration="5 s")
        remote = vecsim.validate(near_its_target, scheduler=address).summary
        assert remote == vecsim.validate(near_its_target).summary and remote["looks"] > 1

        shutil.copy(PLUGIN_FILE, "plugin.py")
        with_metrics = vecsim.load(near_its_target, {"metrics": ["delay"]}, plugins=["plugin.py"])
        Path("plugin.py").unlink()
        points = vecsim.sweep(with_metrics, {"seed": [1, 2]}, scheduler=address).points
        assert points.metrics_delay.tolist() == pytest.approx(points.mean_s.tolist())


def test_a_killed_sweep_resumes(expected, cli):
    arguments = ["sweep", URBAN, *GRID, "--jobs", 1, "--out", "killed"]
    process = subprocess.Popen([sys.executable, "-m", "vecsim", *map(str, arguments)], stderr=subprocess.DEVNULL)
    log = Path("killed/unfinished/runs.jsonl")
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 2):
        time.sleep(0.002)
    process.send_signal(signal.SIGKILL)
    process.wait()
    log.write_text(log.read_text()[:-7])
    assert "--resume" in cli(*arguments, status=2).stderr
    assert "seed was 1 and is 2" in cli(*arguments, "--resume", "--seed", 2, status=2).stderr
    Path("mine.py").write_text(CONTROLLER + "# changed")
    assert "mine.py" in cli(*arguments, "--resume", status=2).stderr
    Path("mine.py").write_text(CONTROLLER)
    assert " 1 of 18 done" not in cli(*arguments, "--resume").stderr
    assert read_tables("killed") == expected


def test_failed_points_are_recorded(cli):
    Path("mine.py").write_text(CONTROLLER)
    grid = ["--vary", "vehicles.count=13,66,30", "--controller", "mine.py:Custom", "--duration", "2s", "--jobs", 2]
    cli("sweep", URBAN, *grid, "--out", "out", status=1)
    result = vecsim.open_run("out")
    assert result.results["vehicles.count"].tolist() == [30]
    assert result.failures.error.str.extract("(unlucky|died twice)")[0].tolist() == ["unlucky", "died twice"]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"vehicle.count": [1]}, "Did you mean 'vehicles'"),
        ({"slot": ["5 ms", 5]}, "no unit"),
        ({"seed": [1, 1]}, "only once"),
        ({"metrics": [[]]}, "List every metric"),
    ],
)
def test_invalid_axes_are_refused(vary, message):
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.sweep(URBAN, vary)
    assert not Path("runs").exists()


def test_a_study_file_and_its_intervals():
    """An M/M/1 queue misses a deadline d with the probability exp(-(1 - load) d)."""
    Path("study").mkdir()
    vecsim.scenario.files.save_scenario(
        vecsim.load(make_one_queue(0.5, make_exponential(), duration="100 s")), Path("study")
    )
    text = "scenario: scenario.yaml\nvary: {tasks.a.rate: [500/s, 800/s]}\nreplications: 8\nbounds: true\n"
    Path("study/loads.yaml").write_text(text)
    rows = vecsim.sweep("study/loads.yaml", jobs=1).types
    for row, (misses, mean) in zip(rows.itertuples(), [(0.006738, 0.002), (0.13534, 0.005)], strict=True):
        assert 0.8 * misses < row.miss_rate_low < misses < row.miss_rate_high < 1.25 * misses
        assert row.mean_s_low < mean < row.mean_s_high
        assert row.quantile_s < row.bounds_s_mgf
    Path("study/loads.yaml").write_text(text + "controllers: [evil.py:Code]")
    with pytest.raises(vecsim.InputError, match="never runs"):
        vecsim.sweep("study/loads.yaml")


@pytest.mark.parametrize("option", ["cpu.a=0.9", "cpu={a: 0.9}"])
def test_varied_value_overrides_a_controller_option(option):
    vary = {"controller.cpu.a": [0.5, 1.0]}
    costs = vecsim.sweep(make_one_queue(0.1), vary, [f"fixed,{option}"], duration=2, jobs=1).results.cost_energy
    assert costs[1] == pytest.approx(8 * costs[0])


def test_training_at_each_point(short_evaluations):
    class Learner:
        def train(self, training):
            yield {"shares": training.scenario.cpu_needs * 1.5}

        def load(self, weights):
            self.shares = weights["shares"]

        def decide(self, observation):
            return self.shares, [0.5, 0.3, 0.2]

    result = vecsim.sweep(URBAN, {"vehicles.count": [20, 40]}, [Learner], train=True, duration=2, jobs=1)
    assert result.results.cost_energy[1] == pytest.approx(8 * result.results.cost_energy[0])
    assert len(list(result.output_directory.glob("weights-*.safetensors"))) == 2
