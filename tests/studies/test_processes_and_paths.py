"""Concurrent runs, unusual paths, worker processes, and a cache that cannot be written."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import vecsim
from tests.scenarios import URBAN, make_one_queue


def run_concurrently(count, *arguments):
    command = [sys.executable, "-m", "vecsim", "run", URBAN, "--duration", "2s", *arguments]
    processes = [subprocess.Popen([*command, "--seed", str(seed)]) for seed in range(count)]
    return [process.wait() for process in processes]


def test_concurrent_runs_get_distinct_directories():
    assert run_concurrently(2) == [0, 0]
    assert sorted(vecsim.open_run(directory).summary["seed"] for directory in Path("runs").iterdir()) == [0, 1]


def test_only_one_of_two_runs_gets_the_same_out():
    statuses = run_concurrently(2, "--out", "a")
    assert sorted(statuses) == [0, 2]
    assert vecsim.open_run("a").summary["seed"] == statuses.index(0)


def test_a_cache_that_cannot_be_written_costs_only_time(cli):
    Path("file").touch()
    Path("queue.yaml").write_text(json.dumps(make_one_queue(0.5)))
    process = cli("bound", "queue.yaml", "--json", env=os.environ | {"VECSIM_CACHE": "file/cache"})
    assert process.stderr.count("Set VECSIM_CACHE") == 1
    assert json.loads(process.stdout) == vecsim.bound("queue.yaml").summary


def test_paths_with_spaces_and_non_ascii_characters(cli, monkeypatch):
    (directory := Path("mes données, 道路 (1)")).mkdir()
    monkeypatch.chdir(directory)
    cli("init", "city")
    Path("città sites.csv").write_bytes(Path("city.sites.csv").read_bytes())
    Path("mój kod.py").write_text("from vecsim_agents.eaeo import Eaeo as Mine")
    monkeypatch.chdir("..")
    arguments = "--controller", f"{directory}/mój kod.py:Mine", "--set", f"sites={directory}/città sites.csv"
    cli("run", directory / "city.yaml", *arguments, "--duration", "2s", "--replications", 2, "--out", directory / "é è")
    repeated = vecsim.run(directory / "é è/scenario.yaml", "eaeo")
    assert repeated.summary["sites"] == vecsim.open_run(directory / "é è").summary["sites"]


def test_workers_follow_a_change_of_working_directory(monkeypatch):
    class FromFile:
        def reset(self, scenario, rng):
            self.share = float(Path("share").read_text())

        def decide(self, observation):
            return [self.share], [1]

    for share in 0.6, 0.9:
        Path("next").mkdir()
        monkeypatch.chdir("next")
        Path("share").write_text(str(share))
        summary = vecsim.run(make_one_queue(0.2), FromFile, duration=2, replications=2, jobs=2).summary
        assert round(summary["allocation"]["cpu"]["a"], 9) == share


def test_workers_exit_and_clean_up_after_their_parent_is_killed():
    Path("busy.py").write_text(
        "import os, pathlib\n"
        "class Busy:\n"
        "    def decide(self, observation):\n"
        "        pathlib.Path(f'worker-{os.getpid()}').touch()\n"
        "        while True: pass\n"
    )
    Path("temporary").mkdir()
    command = [sys.executable, "-m", "vecsim", "sweep", URBAN, "--controller", "busy.py:Busy", "--jobs", "2"]
    environment = os.environ | {"TMPDIR": str(Path("temporary").absolute())}
    options = {"stdout": subprocess.PIPE, "env": environment, "start_new_session": True}
    with subprocess.Popen([*command, "--replications", "2"], **options) as process:
        try:
            while len(list(Path().glob("worker-*"))) < 2:
                assert process.poll() is None
                time.sleep(0.05)
            assert list(Path("temporary").glob("vecsim-*"))
            process.kill()
            process.communicate(timeout=60)  # every descendant holds the pipe open until it exits
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert not list(Path("temporary").glob("vecsim-*"))
