import shutil
import subprocess
import sys

import pytest

import vecsim
from tests.scenarios import MULTIHOP
from vecsim.studies import setup_bounds, train, training_run
from vecsim.studies.planning import evaluators

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


@pytest.fixture(scope="session", autouse=True)
def _compile_in_parallel(worker_id):
    """One worker starts on the largest kernel while another does the small ones, so that none is compiled twice."""
    if worker_id == "gw1":
        vecsim.run(MULTIHOP, duration=6)


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _raise_defects_in_bounds(monkeypatch):
    """A simulation only logs an exception in its bounds, which would hide it from a test."""
    monkeypatch.setattr(setup_bounds, "_DEFECTS", ())


@pytest.fixture
def cli():
    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "vecsim", *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, **options)
        assert process.returncode == status, process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run


@pytest.fixture
def short_searches(monkeypatch):
    monkeypatch.setattr(evaluators, "_SEARCH_TASKS", 3e5)


@pytest.fixture
def short_evaluations(monkeypatch):
    """For tests of how training is carried out, and not of which snapshot wins."""
    monkeypatch.setattr(training_run, "_EVALUATED_SLOTS", 500)
    monkeypatch.setattr(train, "_TESTED_SLOTS", 500)
