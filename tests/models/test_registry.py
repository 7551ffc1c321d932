"""Registering plug-in models, selecting them in scenarios, and carrying them to other processes."""

import copy
import pickle
import shutil
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

import vecsim
from tests.models import examples
from tests.scenarios import MULTIHOP, URBAN
from vecsim import models
from vecsim.models import Capability, registry
from vecsim.models.links.queue import QueueLink
from vecsim.scenario.files import list_missing_models, load_saved_scenario, save_scenario

TABLE = {"model": "table", "distances": ["0 m", "0.1 km"], "losses": [60, 110]}
ALL_KINDS = {
    "tasks.vr.source": {"model": "on_off", "off": "0.2 s"},
    "links.dsrc.path_loss": TABLE,
    "links.wifi": {"model": "outage", "probability": 0.2, "discipline": "shortest"},
    "server.discipline": "SHORTEST",
    "metrics": ["bits"],
}


@pytest.fixture
def plugin_file():
    return Path(shutil.copy(examples.__file__, "plugin.py"))


def test_options_are_converted_to_si_units():
    scenario = vecsim.load(URBAN, ALL_KINDS, plugins=[examples])
    assert scenario.tasks["vr"].source == "on_off"
    assert scenario.tasks["vr"].arrival_model.get_kernel_parameters() == {"on": 0.1, "off": 0.2}
    parameters = scenario.links.dsrc.channel_model.get_kernel_parameters()
    assert {name: array.tolist() for name, array in parameters.items()} == {"distances": [0, 100], "losses": [60, 110]}
    assert list(scenario.metric_models) == ["bits"]


def test_capabilities_name_their_keys():
    scenario = vecsim.load(URBAN, ALL_KINDS, plugins=[examples])
    assert scenario.find_keys(Capability.NEEDS_VEHICLE_STATE) == ["links.dsrc.path_loss"]
    assert scenario.find_keys(Capability.NEEDS_TASK_DECISIONS) == []
    assert sorted(scenario.find_keys(Capability.HAS_NO_BOUND)) == [
        "links.dsrc.path_loss",
        "links.wifi.discipline",
        "links.wifi.model",
        "server.discipline",
        "tasks.vr.source",
    ]
    expected = ["backhaul", "server.execution", "vehicles.cpu"]
    assert sorted(vecsim.load(MULTIHOP).find_keys(Capability.NEEDS_TASK_DECISIONS)) == expected


def test_option_can_be_set_below_a_bare_name():
    scenario = vecsim.load(URBAN, {"tasks.vr.source": "on_off", "metrics": ["bits"]}, plugins=examples)
    scenario = scenario.replace({"tasks.vr.source.on": "1 s", "metrics.0.label": "size"})
    assert (scenario.tasks["vr"].arrival_model.on, list(scenario.metric_models)) == (1, ["size"])


def test_plugins_do_not_leak_to_other_scenarios():
    vecsim.load(URBAN, ALL_KINDS, plugins=[examples])
    with pytest.raises(vecsim.InputError, match=r"server\.discipline.*no queue discipline 'shortest'.*--plugin"):
        vecsim.load(URBAN, {"server.discipline": "shortest"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks.vr.source": "on_of"}, r"tasks\.vr\.source .*Did you mean 'on_off'"),
        ({"tasks.vr.source": "shortest"}, r"no arrival process 'shortest'"),
        ({"tasks.vr.source": {"on": "1 s"}}, r"tasks\.vr\.source\.model .*missing"),
        ({"tasks.vr.source": {"model": "on_off", "on": 1}}, r"tasks\.vr\.source\.on .*no unit"),
        ({"tasks.vr.source": {"model": "poisson", "on": "1 s"}}, r"tasks\.vr\.source\.on .*no key 'on'"),
        ({"links.dsrc.path_loss": "table"}, r"links\.dsrc\.path_loss\.distances .*missing"),
        ({"links.dsrc.path_loss": TABLE, "links.dsrc.shadowing": False}, r"dsrc\.shadowing .*no effect"),
        ({"metrics": ["bits", "bits"]}, r"metrics\.1 .*`metrics\.0`"),
        ({"metrics": ["bits", {"model": "bits", "label": "bits_low"}]}, r"metrics\.1 .*`metrics\.0`"),
    ],
)
def test_invalid_selection_is_located(changes, message):
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.load(URBAN, changes, plugins=[examples])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("x = 1", "registers no model"),
        ("@register_model('a')\nclass A(MetricModel): pass", "does not define the method `measure_task`"),
        ("@register_model('a')\nclass A: pass", "must derive from ArrivalModel"),
        ("@register_model\nclass A(MetricModel): pass", "`name` is"),
        ("@register_model('fifo')\nclass A(QueueDiscipline):\n def compute_priority(s, t): pass", "already exists"),
        ("class A(MetricModel):\n aggregation = 'max'", "Use 'mean' or 'rate'"),
    ],
)
def test_invalid_plugin_file_is_refused(source, message):
    Path("plugin.py").write_text(f"from vecsim.models import *\n{source}\n")
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.load(URBAN, plugins=["plugin.py"])


def test_plugin_cannot_derive_from_a_builtin_model():
    class Derived(QueueLink):
        def compute_rate(self, sinr, time, stream):
            return 1.0

    with pytest.raises(vecsim.InputError, match="built-in QueueLink"):
        models.register_model("derived")(Derived)


def test_entry_point_is_searched(monkeypatch, caplog):
    targets = {"broken": "no_such_module", "shortest": "tests.models.examples:Shortest"}
    entry_points = [EntryPoint(name, target, registry.ENTRY_POINT_GROUP) for name, target in targets.items()]
    monkeypatch.setattr(registry, "entry_points", lambda group: entry_points)
    monkeypatch.setattr(registry, "list_installed_models", registry.list_installed_models.__wrapped__)
    assert isinstance(vecsim.load(URBAN, {"server.discipline": "shortest"}).server.discipline, examples.Shortest)
    assert "'broken'" in caplog.text


def test_pickled_scenario_needs_no_plugin_file(plugin_file):
    scenario = vecsim.load(URBAN, ALL_KINDS, plugins=[plugin_file])
    payload = pickle.dumps(scenario)
    plugin_file.unlink()
    assert pickle.loads(payload) == copy.deepcopy(scenario) == scenario
    assert type(pickle.loads(payload).server.discipline) is type(scenario.server.discipline)
    code = (
        "import pickle, sys;"
        "scenario = pickle.load(sys.stdin.buffer).replace({'links.dsrc.path_loss.losses': [0, 50]});"
        "print(scenario.links.dsrc.channel_model.compute_path_loss(50, 1e9), 'numba' in sys.modules)"
    )
    worker = subprocess.run([sys.executable, "-c", code], input=payload, capture_output=True, check=True)
    assert worker.stdout.split() == [b"25.0", b"False"]


def test_saved_scenario_opens_without_its_plugins(plugin_file, caplog):
    save_scenario(scenario := vecsim.load(URBAN, ALL_KINDS, plugins=[plugin_file]), Path())
    opened = load_saved_scenario(Path("scenario.yaml"))
    assert sorted(list_missing_models(opened)) == ["bits", "on_off", "outage", "shortest", "table"]
    assert "--plugin" in caplog.text
    assert opened.written() == scenario.written()
    assert opened.find_keys(Capability.HAS_NO_BOUND) == scenario.find_keys(Capability.HAS_NO_BOUND)
    with pytest.raises(vecsim.InputError, match="--plugin"):
        vecsim.load(opened)
    assert vecsim.load(opened, plugins=[plugin_file]) == scenario


def test_site_view_keeps_the_plugins_that_need_no_vehicle_state():
    scenario = vecsim.load(URBAN, ALL_KINDS | {"links.wifi.path_loss": TABLE}, plugins=[examples])
    view = scenario.at_site(0)
    assert view is scenario.at_site("1")
    assert view.find_keys(Capability.NEEDS_VEHICLE_STATE) == []
    assert (view.tasks["vr"].source, view.links.wifi.model, view.server.discipline.model) == (
        "on_off",
        "outage",
        "shortest",
    )
    # 23 dBm, less the table's 90 dB at 60 m, over the noise of -174 + 70 + 7 dBm.
    assert view.links.wifi.mean_sinr == pytest.approx(10 ** ((23 - 90 + 97) / 10))


def test_site_overrides_one_option_of_a_plugin():
    Path("sites.csv").write_text("x,y,server.discipline.weight,links.wifi.rate\n0,0,,\n900,0,3,1 Mbit/s\n")
    changes = {
        "sites": {"file": "sites.csv", "overrides": {"1": {"server": {"discipline": {"model": "fifo"}}}}},
        "backhaul": None,
        "events": None,
        "server.discipline": {"model": "shortest", "exponent": 2},
        "links.wifi": {"model": "outage", "probability": 0.5},
    }
    first, second = vecsim.load(MULTIHOP, changes, plugins=[examples]).layout.site_configs
    assert first.server.discipline.model == "fifo"
    assert second.server.discipline.get_kernel_parameters() == {"weight": 3, "exponent": 2}
    assert [(site.links.wifi.rate, site.links.wifi.probability) for site in (first, second)] == [(1e7, 0.5), (1e6, 0.5)]


def test_a_file_runs_once_for_each_load():
    """So it reads its data files again, and may be listed twice."""
    lines = [
        "from pathlib import Path",
        "from vecsim.models import MetricModel, register_model",
        "@register_model('constant')",
        "class Constant(MetricModel):",
        "    value: float = float(Path('value.txt').read_text())",
        "    def measure_task(self, task): return self.value",
    ]
    Path("constant.py").write_text("\n".join(lines))
    for value in 1.0, 2.0:
        Path("value.txt").write_text(str(value))
        scenario = vecsim.load(URBAN, {"metrics": ["constant"]}, plugins=["constant.py", "./constant.py"])
        assert scenario.metrics[0].value == value
