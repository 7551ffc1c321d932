"""Plug-ins and the engine as options of each command, and results with priced links and controller pairs."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import vecsim
from tests.scenarios import MULTIHOP, URBAN, make_exponential, make_one_queue
from tests.studies.metric_plugin import PLUGIN_FILE
from tests.studies.test_training import LEARNER
from vecsim.cli.commands import app
from vecsim.simulation.core import SimulationCore

COMMANDS = {
    "check": [],
    "bound": [],
    "run": [],
    "validate": ["--budget", "0.01s"],
    "estimate-tail": ["--budget", "0.2s"],
    "plan": ["--by", "bound"],
    "compare": ["fixed", "--replications", "2"],
    "sweep": ["--jobs", "1"],
    "train": ["--controller", "learner.py:Stepper"],
}


@pytest.fixture
def scenario_file(monkeypatch):
    """A scenario with metrics from two plug-in files, one of which prints."""
    monkeypatch.setattr(vecsim.Result, "report_html", lambda result: "")
    shutil.copy(PLUGIN_FILE, "first.py")
    Path("second.py").write_text(PLUGIN_FILE.read_text().replace('model("', 'model("other_') + "print('loaded')")
    Path("learner.py").write_text(LEARNER)
    scenario = make_one_queue(0.1, duration="2 s", metrics=["delay", "other_throughput"])
    Path("queue.yaml").write_text(json.dumps(scenario))
    return "queue.yaml"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_plugins_and_records_them(command, scenario_file, short_evaluations):
    arguments = [command, scenario_file, *COMMANDS[command], "--json", "--plugin", "first.py"]
    assert "--plugin" in str(CliRunner().invoke(app, arguments).exception)
    outcome = CliRunner().invoke(app, [*arguments, "--plugin", "second.py"], catch_exceptions=False)
    assert outcome.exit_code == 0
    first, second = json.loads(outcome.stdout)["plugins"]
    checksum = hashlib.sha256(PLUGIN_FILE.read_bytes()).hexdigest()
    assert first == {"file": "first.py", "models": ["delay", "throughput", "missed_delay"], "sha256": checksum}
    assert second["file"] == "second.py"


def test_saved_result_opens_without_its_plugins_and_reruns_with_them(scenario_file, caplog):
    plugins = ["first.py", "second.py"]
    result = vecsim.run(scenario_file, plugins=plugins, out="a")
    assert vecsim.Simulation(scenario_file, plugins=plugins).run().summary == result.summary
    opened = vecsim.open_run("a")
    assert opened.summary == result.summary and opened.types.equals(result.types) and "--plugin" in caplog.text
    assert vecsim.run(opened.scenario, plugins=plugins).summary == result.summary


def test_sweep_resumes_only_with_the_same_plugins_and_engine(scenario_file):
    def raise_interrupt(completed_fraction, status):
        raise KeyboardInterrupt

    options = {"vary": {"seed": [1, 2]}, "plugins": ["first.py", "second.py"], "replications": 2, "jobs": 1}
    with pytest.raises(KeyboardInterrupt):
        vecsim.sweep(scenario_file, out="a", progress=raise_interrupt, **options)
    with pytest.raises(vecsim.InputError, match="engine was"):
        vecsim.sweep(scenario_file, out="a", resume=True, engine="simpy", **options)
    Path("first.py").write_text(PLUGIN_FILE.read_text().replace("return task.delay\n", "return 2 * task.delay\n"))
    with pytest.raises(vecsim.InputError, match=r"changed: plug-in first\.py"):
        vecsim.sweep(scenario_file, out="a", resume=True, **options)
    shutil.copy(PLUGIN_FILE, "first.py")
    resumed = vecsim.sweep(scenario_file, out="a", resume=True, **options)
    assert resumed.summary == vecsim.sweep(scenario_file, **options).summary


def test_training_does_not_resume_with_a_changed_plugin(scenario_file, short_evaluations):
    class Interrupted:
        def train(self, training):
            yield {}
            raise KeyboardInterrupt

        def load(self, weights):
            pass

        def decide(self, observation):
            return [1], [1]

    options = {"plugins": ["first.py", "second.py"], "out": "a", "resume": True}
    with pytest.raises(KeyboardInterrupt):
        vecsim.train(scenario_file, Interrupted, **options)
    Path("first.py").write_text(PLUGIN_FILE.read_text() + "# changed")
    with pytest.raises(vecsim.InputError, match=r"changed: plug-in first\.py"):
        vecsim.train(scenario_file, Interrupted, **options)


@pytest.mark.parametrize("command", ["run", "validate", "compare", "sweep"])
def test_simpy_engine_gives_the_same_types_table(command, scenario_file, monkeypatch):
    arguments = [command, scenario_file, *COMMANDS[command], "--plugin", "first.py", "--plugin", "second.py"]
    arguments += ["--jobs", "1", *(["--budget", "1e-6s"] if command == "validate" else [])]
    CliRunner().invoke(app, [*arguments, "--out", "compiled"], catch_exceptions=False)
    monkeypatch.delattr(SimulationCore, "finish_replicas")
    CliRunner().invoke(app, [*arguments, "--out", "simpy", "--engine", "simpy"], catch_exceptions=False)
    compiled, reference = vecsim.open_run("compiled"), vecsim.open_run("simpy")
    assert (compiled.summary["engine"], reference.summary["engine"]) == ("compiled", "simpy")
    assert compiled.table_names == reference.table_names
    # Only the compiled engine has rare-event estimates, so each gives its own reason for their absence.
    tables = [each.types.replace("; there is no rare-event.*", "", regex=True) for each in (compiled, reference)]
    tables = [table.drop(columns="method_reason", errors="ignore") for table in tables]
    pd.testing.assert_frame_equal(*tables)


def test_simpy_engine_runs_in_worker_processes_with_the_same_default_replications():
    scenario = make_one_queue(0.1, duration="2 s", events=[{"at": "1.5 s", "demand": {"factor": 2}}])
    scenario["tasks"]["a"]["epsilon"] = 0.1
    compiled, reference = (vecsim.run(scenario, engine=engine, jobs=2) for engine in ("compiled", "simpy"))
    assert compiled.summary["replications"] == reference.summary["replications"] > 1
    pd.testing.assert_frame_equal(compiled.types, reference.types)


@pytest.mark.parametrize("study", [vecsim.run, vecsim.validate, vecsim.sweep])
def test_scenario_that_the_simpy_engine_lacks_is_bad_input(study):
    with pytest.raises(vecsim.InputError, match="--engine compiled"):
        study(MULTIHOP, engine="simpy", jobs=1, out="a")
    assert not Path("a").exists()


@pytest.mark.parametrize("changes", [{}, {"events": [{"at": "1 s", "demand": {"factor": 2}}]}], ids=["plain", "sites"])
def test_data_cost_covers_every_priced_link(changes):
    prices = {"dsrc": 0, "cv2i": 2, "satellite": 7}
    links = {name: {"model": "queue", "rate": "5 Mbit/s", "price": price} for name, price in prices.items()}
    scenario = make_one_queue(0.3, make_exponential(), links=links, warmup="0 s", duration="4 s") | changes
    result = vecsim.run(scenario, "eaeo", log_tasks=True)
    expected = sum(prices[link] * bits / 1e6 for link, bits in result.tasks.groupby("link").bits.sum().items()) / 4
    assert result.summary["cost"]["data"] == pytest.approx(expected) and expected > 0
    for site in result.summary.get("sites", ()):
        assert site["cost"] == pytest.approx(result.summary["cost"]["total"])


@pytest.mark.parametrize("execution", ["per_core", "pooled", "reserved"])
def test_controller_pair_reports_its_allocation(execution):
    changes = {"vehicles.cpu.frequency": "2 GHz", "server.execution": execution, "offloading": "nearest"}
    result = vecsim.run(URBAN, duration=3, replications=1, changes=changes)
    expected, allocation = vecsim.bound(URBAN).summary["allocation"], result.summary["allocation"]
    assert allocation["cpu"] == (None if execution == "reserved" else pytest.approx(expected["cpu"]))
    assert allocation["split"]["vr"] == pytest.approx(expected["split"]["vr"])
    assert "under fixed and nearest" in result.report_html() and "destinations" in result.table_names
    compared = vecsim.compare(result.scenario, ["eaeo", "local"], replications=1, jobs=1).summary
    pairs = {entry["controller"]: (entry["settings"]["name"], entry["offloading"]) for entry in compared["controllers"]}
    assert pairs == {"eaeo": ("eaeo", "nearest"), "local": ("fixed", "local")}


def test_per_task_controller_alone_reports_no_allocation():
    result = vecsim.run(MULTIHOP, duration=7, changes={"server.execution": "pooled"}, log_tasks=True)
    assert result.summary["allocation"] is None and result.summary["cost"]["energy"] > 0
    assert result.types["count"].sum() == (result.tasks.born_s >= result.scenario.warmup).sum()
    assert "Traffic" in result.report_html()


@pytest.mark.parametrize("track_vehicles", [False, True])
def test_summary_after_restoring_a_snapshot_is_that_of_an_uninterrupted_run(track_vehicles):
    options = {"duration": 4, "log_tasks": True, "track_vehicles": track_vehicles}
    expected = vecsim.Simulation(URBAN, **options).run()
    simulation = vecsim.Simulation(URBAN, **options)
    simulation.env.run(until=2.5)
    snapshot = simulation.take_snapshot()
    simulation.links["mmwave"].cut(reroute=track_vehicles)
    branch = simulation.run()
    simulation.restore_snapshot(snapshot)
    result = simulation.run()
    assert result.summary == expected.summary != branch.summary
    assert all(getattr(result, name).equals(getattr(expected, name)) for name in expected.table_names)
    assert not branch.tasks.equals(result.tasks)
