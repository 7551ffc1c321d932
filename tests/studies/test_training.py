import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import vecsim
from tests.scenarios import MULTIHOP, URBAN, make_one_queue
from vecsim.control import checkpoints

TINY = {"controller.training": {"updates": 6, "snapshots": 2, "batch": 8, "width": 8, "environments": 4}}
LEARNER = """
import os, time
import numpy as np
import vecsim

class Stepper:
    fixed_cpu = fixed_split = True

    def load(self, weights):
        self.share = weights["share"]

    def decide(self, observation):
        return self.share, [1]

    def train(self, training):
        for step in range(training.resumed.steps if training.resumed else 0, 4):
            while step == 2 and os.path.exists("hold"):
                time.sleep(0.05)
            print("step", step)
            yield vecsim.Snapshot({"share": np.array([1 - 0.22 * step])}, steps=step + 1, share_done=(step + 1) / 4)
"""


@pytest.fixture
def queue():
    Path("mine.py").write_text(LEARNER)
    Path("queue.yaml").write_text(json.dumps(make_one_queue(0.3)))
    return "queue.yaml"


@pytest.mark.parametrize(
    ("name", "options"), [("sac", {}), ("lysac", {"controller.bound": "mgf", "controller.penalty": "printed"})]
)
def test_a_training_directory_is_a_controller_and_its_runs_repeat(name, options, caplog, short_evaluations):
    result = vecsim.train(make_one_queue(0.3), name, changes=TINY | options, train_seeds=2, jobs=1, out="trained")
    assert result.learning.groupby("seed").size().to_dict() == {1: 2, 2: 2}
    assert vecsim.open_run("trained").summary == result.summary and not Path("trained/unfinished").exists()
    run = vecsim.run(make_one_queue(0.3), "trained", duration=3, out="run")
    Path("trained").rename("moved")
    assert vecsim.run("run/scenario.yaml").summary == run.summary
    assert "other settings" not in caplog.text


@pytest.mark.parametrize("name", ["sac", "lysac", "gapo", "ppo-mlp"])
def test_an_exhausted_budget_stops_training_after_one_iteration(name, short_evaluations):
    if name in ("sac", "lysac"):
        scenario, changes, expected_steps = make_one_queue(0.3), {"controller.training": {"environments": 4}}, 4
    else:
        changes = {"duration": "0.3 s", "warmup": "0 s", "controller.training": {"environments": 2, "steps": 8}}
        scenario, expected_steps = MULTIHOP, 16
    result = vecsim.train(scenario, name, budget=1e-6, changes=changes, jobs=1, out="trained")
    assert result.learning.steps.tolist() == [expected_steps]


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_a_users_learner_resumes_and_the_best_snapshot_is_kept(queue, cli, stop_signal):
    arguments = ["train", queue, "--controller", "mine.py:Stepper", "--out", "a"]
    Path("hold").touch()
    with subprocess.Popen([sys.executable, "-m", "vecsim", *arguments]) as process:
        status_file = Path("a/unfinished/seed-1.json")
        while not (status_file.exists() and json.loads(status_file.read_text())["steps"] == 2):
            assert process.poll() is None
            time.sleep(0.05)
        with pytest.raises(vecsim.InputError, match="in use"):
            vecsim.train(queue, "mine.py:Stepper", out="a", resume=True)
        process.send_signal(stop_signal)
    Path("hold").unlink()
    with pytest.raises(vecsim.InputError, match="Add `--resume`"):
        vecsim.train(queue, "mine.py:Stepper", out="a")
    with pytest.raises(vecsim.InputError, match=r"vehicles.count was 1 and is 2"):
        vecsim.train(queue, "mine.py:Stepper", changes={"vehicles.count": 2}, out="a", resume=True)
    log = cli(*arguments, "--resume").stderr
    assert "step 2" in log and "step 1" not in log
    assert vecsim.open_run("a").learning.steps.tolist() == [1, 2, 3, 4]
    best = vecsim.run(queue, "mine.py:Stepper", changes={"controller.weights": "a"}, duration=2)
    assert best.summary["allocation"]["cpu"]["a"] == pytest.approx(0.56)  # 0.34 is cheaper, but misses too often
    with pytest.raises(vecsim.InputError, match="never runs"):
        vecsim.run(queue, "a")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"controller": "greedy"}, "does not learn"),
        ({"controller": "sac", "device": "abacus"}, "--device abacus"),
        ({"controller": "sac", "device": "meta"}, "--device meta"),
        ({"controller": "sac", "device": "privateuseone"}, "--device privateuseone"),
    ],
)
def test_a_training_that_cannot_start_leaves_no_directory(arguments, message):
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.train(URBAN, out="a", **arguments)
    assert not Path("a").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "checksum"),
        (lambda content: content[:500], "damaged"),
        (lambda content: b"", "damaged"),
        (lambda content: content.replace(b'format\\": 1', b'format\\": 2'), "has format 2"),
    ],
)
def test_a_damaged_checkpoint_is_refused(damage, message):
    Path("w.safetensors").write_bytes(damage(vecsim.run(URBAN, "sac", duration=2).scenario.weights_file.read_bytes()))
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.run(URBAN, "sac", changes={"controller.weights": "w.safetensors"})


def test_weights_that_do_not_fit_are_refused_and_other_settings_are_named(caplog):
    with pytest.raises(vecsim.InputError, match="for the task types game, vr, ar, in that order, not a"):
        vecsim.run(make_one_queue(0.3), "sac")
    with pytest.raises(vecsim.InputError, match="for the links mmwave, dsrc, cv2i, not mmwave, cv2i"):
        vecsim.run(URBAN, "sac", changes={"links.dsrc": None})
    weights = vecsim.run(URBAN, "sac", duration=2, changes={"vehicles.count": 50}).scenario.weights_file
    assert "vehicles.count was 60 and is 50" in caplog.text
    assert checkpoints.read_checkpoint(weights).about["format"] == 1
    with pytest.raises(vecsim.InputError, match="for the controller sac, not lysac"):
        vecsim.run(URBAN, "lysac", changes={"controller.weights": str(weights)})


@pytest.mark.parametrize("study", ["run", "validate", "bound", "compare", "sweep"])
def test_the_warning_about_other_settings_is_in_the_summary_and_the_report(study):
    options = {"changes": {"vehicles.count": 50, "duration": "2 s", "replications": 1}}
    options |= {"validate": {"budget": 0.01}, "sweep": {"jobs": 1}}.get(study, {})
    options |= {"controllers": ["sac"]} if study in ("compare", "sweep") else {"controller": "sac"}
    result = getattr(vecsim, study)(URBAN, **options)
    expected = "trained on other settings: vehicles.count was 60 and is 50"
    assert expected in " ".join(result.summary["warnings"]) and expected in result._repr_html_()
