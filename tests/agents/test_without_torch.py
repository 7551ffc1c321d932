"""Commands in a process that cannot import torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.scenarios import MULTIHOP, URBAN

_DRIVER = """
import json, sys
from typer.testing import CliRunner
from vecsim.cli.commands import app
from vecsim.control.registry import get_registered_controllers

for entry_point in get_registered_controllers().values():
    entry_point.load()
results = [CliRunner().invoke(app, arguments) for arguments in json.loads(sys.argv[1])]
print(json.dumps([[type(result.exception).__name__, str(result.exception)] for result in results]))
"""


def run_without_torch(*commands):
    """Return each command's exception type and message. Through `sitecustomize`, workers lack torch too."""
    Path("blocked").mkdir()
    Path("blocked/sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    search_path = os.pathsep.join([str(Path("blocked").resolve()), os.environ.get("PYTHONPATH", "")])
    arguments = json.dumps([list(map(str, command)) for command in commands])
    process = subprocess.run(
        [sys.executable, "-c", _DRIVER, arguments],
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def test_only_training_and_gapo_require_torch():
    short = "--duration", "1.1s", "--jobs", 1
    sac, lysac, *refusals = run_without_torch(
        ["run", URBAN, "--controller", "sac", "--replications", 1, *short, "--out", "sac"],
        ["run", URBAN, "--controller", "lysac", "--replications", 1, *short, "--out", "lysac"],
        ["run", MULTIHOP, "--controller", "ppo-mlp", "--out", "refused"],
        ["compare", MULTIHOP, "nearest", "gapo", "--out", "refused"],
        ["sweep", MULTIHOP, "--controller", "nearest,gapo", "--out", "refused"],
        ["sweep", URBAN, "--controller", "sac", "--vary", "vehicles.count=50,60", "--train", "--out", "refused"],
        ["train", URBAN, "--controller", "lysac"],
    )
    assert sac == lysac == ["NoneType", "None"]
    for exception_type, message in refusals:
        assert exception_type == "InputError" and message.endswith('pip install "vecsim[train]"'), message
        assert "\n" not in message
    assert sorted(path.name for path in Path().iterdir()) == ["blocked", "lysac", "sac"]
