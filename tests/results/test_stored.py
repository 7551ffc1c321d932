"""Output directories and checkpoints that released versions wrote. They are never written again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import vecsim
from tests.scenarios import ROOT
from vecsim.results.result_data import FORMAT
from vecsim.studies.result import rebuild_report

DIRECTORIES = sorted(ROOT.glob("tests/stored/format-*/*"))


def format_test_id(directory):
    return f"{directory.parent.name}/{directory.name}"


def test_every_format_is_stored():
    assert {directory.parent.name for directory in DIRECTORIES} == {f"format-{number + 1}" for number in range(FORMAT)}


@pytest.mark.parametrize("directory", DIRECTORIES, ids=format_test_id)
def test_a_stored_directory_opens_completely(directory):
    result = vecsim.open_run(shutil.copytree(directory, "copy"))
    assert result.summary == json.loads((directory / "summary.json").read_bytes())
    assert sorted(result.table_names) == sorted(file.stem for file in directory.glob("*.parquet"))
    for name in result.table_names:
        pd.testing.assert_frame_equal(getattr(result, name), pd.read_parquet(directory / f"{name}.parquet"))
    assert 'class="plotly-graph-div"' in rebuild_report(Path("copy")).read_text()


@pytest.mark.parametrize(
    "directory", [path for path in DIRECTORIES if path.name.startswith(("run", "network"))], ids=format_test_id
)
def test_a_run_repeats_from_its_scenario_and_weights(directory):
    stored, repeated = vecsim.open_run(directory), vecsim.run(directory / "scenario.yaml", log_tasks=True)
    assert repeated.summary["tasks"] == stored.summary["tasks"]
    assert repeated.summary["cost"] == pytest.approx(stored.summary["cost"], rel=1e-4)
    # Format 1's means cover only the tasks that ended within the duration.
    scenario = repeated.scenario
    tasks = repeated.tasks[
        (repeated.tasks.born_s >= scenario.warmup) & (repeated.tasks.finished_s <= scenario.duration)
    ]
    assert tasks.groupby("type").delay_s.mean().tolist() == pytest.approx(stored.types.mean_s.tolist(), rel=1e-4)
