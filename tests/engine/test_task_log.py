"""The task log: its order, its memory, and the lifetime of its temporary files."""

import gc
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vecsim
from tests.scenarios import URBAN, make_one_queue
from vecsim.core.scratch import get_scratch_directory
from vecsim.engine import state, task_log
from vecsim.results import tables


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(task_log, "_SAMPLE_STRIDE", 16)
    monkeypatch.setattr(task_log, "_SAMPLES_PER_BATCH", 64)
    monkeypatch.setattr(tables, "_MINIMUM_BATCH_ROWS", 2000)


def test_tasks_that_finish_in_any_order_are_read_in_order_of_arrival(small_batches):
    rng, tasks = np.random.default_rng(1), np.zeros(20_000, state.TASK)
    tasks["serial"] = np.arange(len(tasks))
    tasks["arrival_time"] = np.sort(rng.integers(400, size=len(tasks)))  # many ties
    tasks["finish_time"] = tasks["arrival_time"] + 5 * rng.pareto(0.7, len(tasks))
    writer = task_log.TaskLogWriter(tasks.dtype)
    empty_log = writer.get_log()
    for chunk in np.split(tasks[np.argsort(tasks["finish_time"])], np.sort(rng.integers(len(tasks), size=40))):
        writer.append(chunk)
    batches = list(writer.get_log().read_batches())
    assert max(map(len, batches)) < 2000
    for column, field in ("serial", "serial"), ("finished", "finish_time"):
        assert np.array_equal(np.concatenate(batches)[column], tasks[field])
    assert list(map(len, empty_log.read_batches())) == [0]


def test_worker_processes_log_the_same_tasks_and_leave_no_file(monkeypatch):
    monkeypatch.setattr(tables, "_MINIMUM_BATCH_ROWS", 2000)
    existing_files = set(get_scratch_directory().iterdir())
    options = {"duration": 2, "replications": 3, "log_tasks": True}
    serial = vecsim.run(URBAN, "greedy", jobs=1, **options)
    parallel = vecsim.run(URBAN, "greedy", jobs=2, out="a", **options)
    counts = serial.summary["tasks"]
    assert len(serial.tasks) == counts["generated"]
    assert serial.tasks.replication.unique().tolist() == [0, 1, 2]
    pd.testing.assert_frame_equal(parallel.tasks, serial.tasks)
    pd.testing.assert_frame_equal(vecsim.open_run("a").tasks, serial.tasks)
    assert len(set(get_scratch_directory().iterdir()) - existing_files) == 6
    del serial, parallel
    gc.collect()
    assert set(get_scratch_directory().iterdir()) <= existing_files


def test_a_pickled_result_outlives_the_original():
    result = vecsim.run(make_one_queue(0.5), duration=2, log_tasks=True)
    pickled = pickle.dumps(result)
    expected = result.tasks
    del result
    gc.collect()
    pd.testing.assert_frame_equal(pickle.loads(pickled).tasks, expected)


def test_a_run_without_tasks_saves_an_empty_table():
    vecsim.run(URBAN, duration=2, changes={"vehicles.count": 0}, log_tasks=True, out="a")
    tasks = vecsim.open_run("a").tasks
    assert tasks.empty and "delay_s" in tasks


def test_saving_a_longer_log_takes_no_more_memory(small_batches, monkeypatch):
    monkeypatch.setattr(vecsim.Result, "report_html", lambda result: "")

    def measure_peak_bytes(duration):
        tracemalloc.start()
        try:
            vecsim.run(make_one_queue(0.5), duration=duration, replications=1, log_tasks=True, out=f"out-{duration}")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    vecsim.run(make_one_queue(0.5), duration=2, log_tasks=True, out="imports")
    short_peak, long_peak = measure_peak_bytes(100), measure_peak_bytes(600)
    assert long_peak - short_peak < Path("out-600/tasks.parquet").stat().st_size / 10
