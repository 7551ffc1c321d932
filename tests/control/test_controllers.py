"""What a controller is shown, what it may return, and how it is found."""

import json
import traceback
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import vecsim
from tests.scenarios import MULTIHOP, URBAN, make_one_queue
from vecsim.cli.commands import app
from vecsim.control.fixed import Fixed
from vecsim.studies.controller_specs import split_controllers
from vecsim_agents.eaeo import Eaeo
from vecsim_agents.greedy import Greedy
from vecsim_agents.offloading_rules import Nearest

THIRDS = np.full(3, 1 / 3)


class Recorder:
    def __init__(self, cpu_share=THIRDS, split=THIRDS):
        self.observations, self.decision = [], (cpu_share, split)

    def decide(self, observation):
        self.observations.append(observation)
        return self.decision


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        (([np.nan, 0, 0], THIRDS), "CPU share of 'game' is nan"),
        (([0, -0.1, 0], THIRDS), "CPU share of 'vr' is -0.1"),
        (([0.5, 0.5, 0.5], THIRDS), "add up to 1.5"),
        ((THIRDS, [0.5, 0.5, 0.5]), "adds up to 1.5, not 1"),
        ((THIRDS, [1.5, -0.5, 0]), "on mmwave is 1.5"),
        ((np.ones(1), THIRDS), r"cpu_share \[1.0\] has the shape \(1,\)"),
        ((THIRDS, np.eye(2)), "link_split .* has the shape"),
        (None, "returned an empty value"),
    ],
)
def test_an_illegal_decision_names_the_controller_time_and_value(decision, message):
    class Faulty:
        def decide(self, observation):
            return decision if observation.time > 0.012 else (THIRDS, THIRDS)

    with pytest.raises(vecsim.ControllerError, match=rf"Faulty.* at 0.015 s: .*{message}"):
        vecsim.run(URBAN, Faulty)


def test_an_illegal_fixed_decision_is_named_too():
    class Faulty(Recorder):
        fixed_cpu = fixed_split = True

    for shares in [0.9, 0.9, 0], [np.nan, 0, 0], [1]:
        with pytest.raises(vecsim.ControllerError, match=r"Faulty.* at 0 s"):
            vecsim.run(URBAN, Faulty(shares))


def test_observations_add_up_to_the_result():
    recorder = Recorder([0.24, 0.2, 0.15])
    result = vecsim.run(URBAN, recorder, duration=100, changes={"warmup": "0 s"}, log_tasks=True)
    assert [observation.time for observation in recorder.observations] == [slot * 5 / 1000 for slot in range(20_000)]
    tasks, last = result.tasks, recorder.observations[-1].time
    done, missed = (
        sum(getattr(observation, key) for observation in recorder.observations) for key in ("completed", "missed")
    )
    assert done.tolist() == tasks[tasks.finished_s <= last].groupby("type").size().tolist()
    assert missed == pytest.approx(result.types.missed, rel=1e-3) and missed.min() > 100
    assert sum(observation.cost for observation in recorder.observations) == pytest.approx(
        100 * result.summary["cost"]["total"], rel=1e-3
    )


def test_a_task_that_never_finishes_is_missed_at_its_deadline():
    recorder = Recorder([0], [1])
    result = vecsim.run(make_one_queue(0.5, duration="4 s", warmup="0 s"), recorder)
    entry = result.summary["types"]["a"]
    assert (entry["count"], entry["miss_rate"], entry["meets_target"], entry["mean_s"]) == (0, 1, "no", None)
    assert entry["delays_grow_without_limit"]
    assert (
        sum(observation.missed[0] for observation in recorder.observations)
        == recorder.observations[-3].backlog_tasks[0]
    )


def test_greedy_gives_all_to_the_longest_queue():
    result = vecsim.run(URBAN, "greedy", duration=2.5, changes={"warmup": "0 s"})
    slots = result.timeline[result.timeline.time_s < 2.5].groupby("time_s")
    assert (slots.backlog_bits.idxmax() == slots.cpu_share.idxmax()).all()
    assert result.summary["cost"]["energy"] == pytest.approx(640)
    assert result.summary["allocation"]["basis"] == "time average"
    assert result.flows.bounds_s_paper.notna().all() and result.flows.bounds_s_mgf.isna().all()


def test_a_class_in_a_file_takes_options_and_is_recorded_by_name_only(cli):
    Path("mine.py").write_text(
        "class Half:\n"
        "    def __init__(self, share=0.1): self.share = share\n"
        "    def decide(self, seen):\n"
        "        if not seen.time: print('hello')\n"
        "        return [self.share] * 3, [0.5, 0.25, 0.25]\n"
    )
    options = "--controller", "mine.py:Half", "--duration", "2s", "--replications", 2, "--set", "controller.share=0.3"
    cli("run", URBAN, *options, "--out", "a", "--json")
    assert vecsim.open_run("a").summary["allocation"]["cpu"]["vr"] == pytest.approx(0.3)
    with pytest.raises(vecsim.InputError, match=r"never runs\. Add `--controller mine.py:Half`"):
        vecsim.run("a/scenario.yaml")
    assert vecsim.run("a/scenario.yaml", "mine.py:Half", jobs=1).summary == vecsim.open_run("a").summary


@pytest.mark.parametrize(
    ("controller", "message"),
    [("gredy", "Did you mean 'greedy'"), ("absent.py:A", "no file"), ("mine.py", "names no class"), (dict, "decide")],
)
def test_an_unknown_controller_is_explained(controller, message):
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.run(URBAN, controller)


def assert_decides_in_each_slot(base, **options):
    times = []

    class Alternating(base):
        def decide(self, observation):
            times.append(observation.time)
            return [0.6 if len(times) % 2 else 1.0], [1]

    summary = vecsim.run(make_one_queue(0.5, slot="10 ms"), Alternating(**options), duration=2, replications=1).summary
    assert times[:200] == pytest.approx(np.arange(200) / 100)
    assert summary["allocation"]["basis"] == "time average"
    assert summary["allocation"]["cpu"]["a"] == pytest.approx(0.8, abs=0.01)
    assert summary["flows"][0]["bounds_s"]["martingale"] is None
    return Alternating


@pytest.mark.parametrize(("base", "options"), [(Fixed, {"cpu": {"a": 1}}), (Eaeo, {}), (Greedy, {})])
def test_a_subclass_with_its_own_decide_inherits_no_fixed_flag(base, options):
    subclass = assert_decides_in_each_slot(base, **options)
    assert not subclass.fixed_cpu and not subclass.fixed_split


def test_a_subclass_of_a_plain_fixed_class_inherits_no_fixed_flag():
    class Plain:
        fixed_cpu = fixed_split = True

        def decide(self, observation):
            return [1], [1]

    assert_decides_in_each_slot(Plain)


def test_a_fixed_flag_holds_for_an_inherited_decide_or_where_it_is_restated():
    class Renamed(Eaeo):
        pass

    class Abstract(vecsim.Controller):
        fixed_cpu = fixed_split = True

    class Concrete(Abstract):
        def decide(self, observation):
            return [1], [1]

    class Restated(Eaeo):
        fixed_cpu = fixed_split = True
        decide = Concrete.decide

    for controller in Renamed, Concrete, Restated:
        assert vecsim.bound(make_one_queue(0.5), controller).summary["flows"][0]["bounds_s"]["martingale"] > 0


def test_a_subclass_with_its_own_offload_replaces_an_inherited_rule():
    class AllLocal(Nearest):
        def offload(self, situation):
            return 0, 0, 1

    options = {"duration": 0.5, "replications": 1, "changes": {"warmup": "0 s"}}
    assert vecsim.run(MULTIHOP, AllLocal, **options).types.equals(vecsim.run(MULTIHOP, "local", **options).types)


def test_a_rule_that_raises_is_a_controller_error_with_its_cause(capfd):
    class Raising:
        @staticmethod
        def rule(task, targets, constants, u):
            if u > 0.9 and task.time > 0.1:
                raise ValueError("no plan for this task")
            return 0, 0.0, 1.0

    with pytest.raises(
        vecsim.ControllerError, match=r"ValueError in its `rule` at 0\.[1-9]\d* s: no plan for"
    ) as caught:
        vecsim.run(MULTIHOP, Raising, replications=1)
    assert "ValueError: no plan for this task\n" in traceback.format_exception(caught.value)
    assert "Exception ignored" not in capfd.readouterr().err


@pytest.fixture
def controller_files():
    Path("x.py").write_text(
        "class A:\n    def __init__(self, fallback=None): pass\n    def decide(self, _): return [0.6], [1]"
    )
    Path("y.py").write_text("class B:\n    def decide(self, _): return [0.9], [1]")
    Path("trained").mkdir()


@pytest.mark.parametrize(
    "expected",
    [
        ["a=x.py:A", "b=y.py:B"],
        ["a=fixed", "b=eaeo", "c=trained", "d=lyapunov,aim=0.2", "greedy"],
        ["a=x.py:A,fallback=greedy", "b=greedy"],
        ["sac,weights=trained", "lysac,bound=mgf,training.updates=5"],
        ["fixed,cpu={a: 0.5, b: 0.5}", "b=fixed,cpu.a=0"],
        ["lyapunov,misspelled=0.2"],
    ],
)
def test_a_comma_separates_controllers_and_options(expected, controller_files):
    assert split_controllers([",".join(expected)]) == expected


def test_a_sweep_takes_labelled_user_controllers_in_one_option(controller_files):
    Path("queue.yaml").write_text(json.dumps(make_one_queue(0.3, duration="2 s", replications=1)))
    arguments = ["sweep", "queue.yaml", "--controller", "a=x.py:A,b=y.py:B", "--jobs", "1", "--out", "out"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    delays = vecsim.open_run("out").points.set_index("controller").mean_s
    assert list(delays.index) == ["a", "b"] and delays["a"] > delays["b"]
