"""Every example in the docs runs, page by page, and the generated files are current."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import vecsim
from docs.generators import GENERATED
from tests.conftest import BROWSER
from tests.scenarios import ROOT
from vecsim.cli.commands import app
from vecsim.scenario.files import copy_example
from vecsim.studies import estimate_tail, tail_sampling, validate
from vecsim.studies.options import parse_seconds
from vecsim.studies.planning import sampling, site_planner, site_search, verifiers
from vecsim.studies.planning.confirmation import Schedule

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"```(python|console|yaml(?=\n# \w+\.yaml))\n(.*?)```", re.DOTALL)


@pytest.fixture
def reduced_effort(short_searches, short_evaluations, monkeypatch):
    """Shorten plans, validations and tail estimates. Their own tests check their accuracy."""
    for study in validate, estimate_tail, tail_sampling:
        monkeypatch.setattr(study, "parse_seconds", lambda *option: min(parse_seconds(*option), 0.5))
    monkeypatch.setattr(verifiers, "_USUAL_TASKS", 1e7)
    monkeypatch.setattr(site_search, "_TRIAL_TASKS", 1)
    monkeypatch.setattr(sampling, "_SEARCH_REPLICATIONS", 1)
    monkeypatch.setattr(site_planner, "_SCHEDULE", Schedule(1, 1))
    monkeypatch.setattr(site_planner, "_MAXIMUM_ATTEMPTS", 2)
    if not BROWSER:
        monkeypatch.setattr(vecsim.plots.style.Figure, "write_image", vecsim.plots.style.Figure.write_json)


def run_examples(page):
    """Run a page's examples in order, in the working directory. A block that starts with `# FILE` is saved as FILE."""
    if "vecsim init urban" not in page.read_text():
        copy_example("urban", Path())
    for language, text in EXAMPLE.findall(page.read_text()):
        if language == "console":
            for line in re.findall(r"^\$ vecsim (.*)", text, re.MULTILINE):
                result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
                is_only_undecided = "Not confirmed:" in result.output and "does not serve" not in result.output
                assert (result.exit_code == 0 or is_only_undecided) and result.output, f"{line}\n{result.output}"
        elif file_comment := re.match(r"# (\w+\.\w+)\n", text):
            Path(file_comment[1]).write_text(text)
        else:
            exec(text, {"__name__": "example"})


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.stem
)
def test_examples_run(page, reduced_effort, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    run_examples(page)


def test_link_targets_exist():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, target)


@pytest.mark.parametrize("name", GENERATED)
def test_generated_file_is_current(name):
    assert (ROOT / name).read_text() == GENERATED[name](), "run `make docs`"
