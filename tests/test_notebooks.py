"""The notebooks run, at small size, and are kept without outputs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import vecsim
from tests.scenarios import ROOT, URBAN

# IPython runs the cells itself. A Jupyter kernel can lose a message, and its client then waits for ever.
RUNNER = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

shell = InteractiveShell.instance()
with capture_output() as captured:
    for source in json.load(sys.stdin):
        shell.run_cell(source).raise_error()
print(sum("application/vnd.plotly.v1+json" in output.data for output in captured.outputs))
"""


@pytest.mark.parametrize("path", sorted((ROOT / "analysis").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_outputs_a_figure(path, monkeypatch):
    monkeypatch.setenv("VECSIM_SMALL", "1")
    monkeypatch.setenv("PLOTLY_RENDERER", "plotly_mimetype")
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    Path("scenarios").symlink_to(ROOT / "scenarios")
    Path("analysis").mkdir()
    vecsim.run(URBAN, duration=2).save()
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in cells)
    sources = json.dumps(["".join(cell["source"]) for cell in cells])
    process = subprocess.run(
        [sys.executable, "-c", RUNNER], input=sources, cwd="analysis", capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert int(process.stdout.split()[-1]) > 0
