import csv
import gc
import json
import os
import resource
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import pytest
from typer.testing import CliRunner

import vecsim
from tests.scenarios import URBAN, make_one_queue, make_random_scenario
from vecsim.cli.commands import app
from vecsim.engine import core, pool_growth
from vecsim.studies.result import rebuild_report


def test_init_check_run_and_report(cli):
    cli("init", "urban")
    assert "already exists" in cli("init", "urban", status=2).stderr
    assert "0.750" in cli("check", "urban.yaml").stdout
    summary = json.loads(cli("run", "urban.yaml", "--json", "--duration", "5s", "--seed", 7).stdout)
    directory = Path("runs/urban-1")
    assert summary == json.loads((directory / "summary.json").read_text()) == vecsim.open_run(directory).summary
    assert (summary["format"], summary["seed"], summary["simulated_s"]) == (1, 7, 5)
    report = (directory / "report.html").read_text()
    (directory / "report.html").unlink()
    cli("report", directory)
    assert (directory / "report.html").read_text() == report
    assert "martingale" in cli("run", directory / "scenario.yaml").stdout
    assert vecsim.open_run("runs/urban-2").summary == summary


def test_a_run_does_not_import_torch():
    code = (
        f"import sys, vecsim; vecsim.run({str(URBAN)!r}, 'greedy', duration=2, out='a'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_bad_input_exits_with_2_and_writes_nothing(cli):
    assert "vehicles.count (as overridden)" in cli("run", URBAN, "--set", "vehicles.count=-1", status=2).stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize("seed", range(4))
def test_the_resolved_scenario_repeats_its_run_on_any_number_of_cores(seed):
    first = vecsim.run(make_random_scenario(seed), duration=4, replications=3, jobs=1, out="a")
    assert vecsim.run("a/scenario.yaml", jobs=2).summary == first.summary
    assert all(getattr(vecsim.open_run("a"), name).equals(getattr(first, name)) for name in ("tails", "timeline"))


def test_a_result_is_never_overwritten():
    result = vecsim.run(URBAN, duration=2, out="a")
    with pytest.raises(vecsim.InputError, match="never overwritten"):
        vecsim.run(URBAN, duration=3, out="a")
    assert vecsim.open_run("a").summary == result.summary


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_that_looks_finished(stop_signal):
    command = [sys.executable, "-m", "vecsim", "run", URBAN, "--duration", "1000h", "--out", "a"]
    default_interrupt = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=default_interrupt) as process:
        while not Path("a/summary.json.unfinished").exists():
            assert process.poll() is None
            time.sleep(0.05)
        with pytest.raises(vecsim.InputError, match="unfinished"):
            vecsim.run(URBAN, out="a")
        process.send_signal(stop_signal)
        assert process.wait() != 0
    assert Path("a").exists() == (stop_signal == signal.SIGKILL)
    with pytest.raises(vecsim.InputError):
        vecsim.open_run("a")


def test_a_full_disk_leaves_no_directory_and_still_shows_the_numbers(cli):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))  # noqa: E731
    process = cli("run", URBAN, "--duration", "2s", "--out", "a", status=1, preexec_fn=limit)
    assert "File too large" in process.stderr and "Cost per second" in process.stdout
    assert not Path("a").exists()


def test_an_overload_is_named_first_and_stops_at_the_memory_limit(caplog, monkeypatch):
    summary = vecsim.run(make_one_queue(1.5), duration=3).summary
    assert "cpu for a is overloaded (load 1.50), so its delays grow without limit" in caplog.text
    assert "grow without limit" in summary["warnings"][0]
    assert summary["flows"][0]["bounds_s"] == dict.fromkeys(["paper", "mgf", "martingale"])
    assert "overloaded" in summary["flows"][0]["bound_reasons"]["mgf"]
    monkeypatch.setattr(pool_growth, "MAX_TASKS_IN_FLIGHT", 2**14)
    with pytest.raises(vecsim.MemoryLimitError, match="memory limit"):
        vecsim.run(make_one_queue(1.5), out="a")
    assert not Path("a").exists()


@pytest.mark.parametrize("changes", [{"vehicles.count": 0}, {"tasks.vr.rate": "0/s"}, {"controller.cpu.ar": 0}])
def test_a_type_with_nothing_to_measure_still_gets_a_directory(changes):
    vecsim.run(URBAN, duration=2, changes=changes, out="a")
    assert vecsim.open_run("a").types["count"].min() == 0


def test_names_stay_text():
    names = ["<b>x</b></script>", "=1+1", "NA"]
    task = make_one_queue(0.2)["tasks"]["a"]
    vecsim.run(
        make_one_queue(0.2, name="../<i>", tasks=dict.fromkeys(names, task), controller="eaeo"), duration=2
    ).save()
    (directory,) = Path("runs").iterdir()
    assert vecsim.open_run(directory).types["type"].tolist() == names
    with (directory / "types.csv").open() as file:
        assert [row["type"] for row in csv.DictReader(file)] == [names[0], "'=1+1", "NA"]
    report = (directory / "report.html").read_text()
    assert "<b>x</b>" not in report and "../<i>" not in report and "&lt;b&gt;x" in report


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda text: text[:100], "damaged"),
        (lambda text: text.replace('"tasks"', '"other"'), "damaged"),
        (lambda text: "[]", "not written by vecsim"),
    ],
)
def test_a_newer_or_damaged_directory_is_refused(damage, message):
    vecsim.run(URBAN, duration=2, out="a")
    (path := Path("a/summary.json")).write_text(damage(path.read_text()))
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.open_run("a")


@pytest.mark.parametrize("arguments", [["--help"], ["check", URBAN]])
def test_the_quick_commands_load_no_heavy_library(cli, arguments):
    loaded = cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "typer" in loaded and not {"numba", "pandas", "scipy", "plotly"} & set(loaded)


def test_a_finished_replica_frees_its_engine_without_the_collector(monkeypatch):
    pools, adopt = [], core.Engine._set_replicas

    def record_pool(engine, replicas):
        pools.append(weakref.ref(replicas.ingress_entries))
        adopt(engine, replicas)

    monkeypatch.setattr(core.Engine, "_set_replicas", record_pool)
    gc.disable()
    try:
        vecsim.run(URBAN, "greedy", duration=2, replications=2, jobs=1)
        assert pools and all(pool() is None for pool in pools)
    finally:
        gc.enable()


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("stage", ["simulating", "writing", "moving"])
def test_an_interrupt_keeps_the_files_that_the_run_did_not_write(stage, exists, monkeypatch):
    def raise_interrupt(*arguments):
        Path("a/notes").mkdir()
        for name in "notes/first.txt", "mine.parquet":
            Path("a", name).write_text("mine")
        raise KeyboardInterrupt

    class Interrupted:
        decide = raise_interrupt

    def replace(source, destination, original=Path.replace):
        return raise_interrupt() if destination == Path("a/summary.json") else original(source, destination)

    if exists:
        Path("a").mkdir()
    if stage == "writing":
        monkeypatch.setattr("vecsim.results.output_directory.write_csv", raise_interrupt)
    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(vecsim.Result, "report_html", lambda result: "")
    with pytest.raises(KeyboardInterrupt):
        vecsim.run(make_one_queue(0.5), Interrupted if stage == "simulating" else None, duration=2, out="a")
    assert sorted(path.as_posix() for path in Path("a").rglob("*")) == [
        "a/mine.parquet",
        "a/notes",
        "a/notes/first.txt",
    ]


def test_an_error_in_the_report_keeps_the_tables_and_the_summary(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr("vecsim.plots.report.make_sections", lambda result: 1 / 0)
        outcome = CliRunner().invoke(app, ["run", str(URBAN), "--duration", "2s", "--out", "a"])
    assert outcome.exit_code == 1 and "Saved without a report" in outcome.stderr
    assert "ZeroDivisionError" in caplog.text and not Path("a/report.html").exists()
    assert vecsim.open_run("a").types["type"].tolist() == ["game", "vr", "ar"]
    assert "plotly-graph-div" in rebuild_report("a").read_text()


def test_any_zeroed_page_of_a_table_is_detected(monkeypatch):
    monkeypatch.setattr(vecsim.Result, "report_html", lambda result: "")
    vecsim.run(make_one_queue(0.5), duration=2, replications=1, log_tasks=True, out="a")
    content = (path := Path("a/tasks.parquet")).read_bytes()
    assert len(content) > 5 * 4096
    for start in range(0, len(content), 4096):
        path.write_bytes((content[:start] + bytes(4096) + content[start + 4096 :])[: len(content)])
        with pytest.raises(vecsim.InputError, match=r"tasks\.parquet is missing or damaged: .* checksum"):
            len(vecsim.open_run("a").tasks)
