"""Every kind of report, in a real browser."""

from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import vecsim
from tests.conftest import BROWSER
from tests.scenarios import MULTIHOP, ROOT, URBAN
from tests.tail_estimates import make_mm1_scenario, replace_estimator
from vecsim_agents.lysac.figures import figures

BOLD, FORMULA = "<b>x</b>", "=1+1"
TASK = {"rate": "20/s", "size": "12 kbit", "cycles_per_bit": 400, "deadline": "30 ms", "epsilon": 0.05}
MARKUP_NAMES = {
    "tasks": {BOLD: TASK, FORMULA: TASK},
    "controller": "eaeo",
    "duration": "3 s",
    "name": "</title><i>y</i>",
}
SITES = [{"name": name, "x": f"{x} m", "y": "0 m"} for name, x in ((BOLD, 500), (FORMULA, 1500))]
MANY_LINKS = {f"link{index}": {"model": "queue", "rate": "5 Mbit/s"} for index in range(16)}
FIVE_G_MARKUP_NAMES = MARKUP_NAMES | {"sites": SITES, "links": {"cv2i": {"model": "nr"}}, "vehicles.count": 8}
TRAINING = {"controller.training": {"updates": 20, "snapshots": 2}}


def estimate_marked_up_tail():
    scenario = make_mm1_scenario(1e-9, 1e-8, controller={"name": "fixed", "cpu": {BOLD: 1}})
    with pytest.MonkeyPatch.context() as monkeypatch:
        replace_estimator(monkeypatch, modes={BOLD: 1.0})
        return vecsim.estimate_tail(scenario | {"tasks": {BOLD: scenario["tasks"]["a"]}}, budget=0.1)


RESULTS = {
    "run": lambda: vecsim.run(URBAN, changes=MARKUP_NAMES),
    "bound": lambda: vecsim.bound(URBAN, changes=MARKUP_NAMES),
    "validate": lambda: vecsim.validate(URBAN, changes=MARKUP_NAMES, budget=1),
    "estimate-tail": estimate_marked_up_tail,
    "plan": lambda: vecsim.plan(URBAN, changes=MARKUP_NAMES, by="bound"),
    "compare": lambda: vecsim.compare(vecsim.load(URBAN, MARKUP_NAMES), {BOLD: "eaeo", FORMULA: "greedy"}, jobs=1),
    "sweep": lambda: vecsim.sweep(
        URBAN, {"name": [BOLD, FORMULA], "slot": ["2 ms", "5 ms"]}, changes=MARKUP_NAMES, bounds=True, jobs=1
    ),
    "train": lambda: vecsim.train(vecsim.load(URBAN, MARKUP_NAMES), "sac", changes=TRAINING, jobs=1),
    "city": lambda: vecsim.run(ROOT / "scenarios/city.yaml", changes=MARKUP_NAMES),
    "offloading": lambda: vecsim.run(
        MULTIHOP, changes={"sites": SITES, "events": [], "backhaul.cloud.frequency": "9 GHz"}
    ),
    "5g": lambda: vecsim.run(ROOT / "scenarios/5g.yaml", changes=FIVE_G_MARKUP_NAMES, replications=2),
    "links": lambda: vecsim.run(URBAN, changes=MARKUP_NAMES | {"links": MANY_LINKS}),
    "paper": lambda: figures("paper", runs=2, slots=50, jobs=1),
}


def test_sixteen_links_have_distinct_colours_and_legend_entries():
    traces = vecsim.plots.link_backlogs(RESULTS["links"]()).data
    assert len({trace.line.color for trace in traces}) == len({trace.name for trace in traces}) == 16


@pytest.mark.parametrize("kind", RESULTS)
def test_a_report_draws_offline(kind, short_evaluations):
    result = RESULTS[kind]()
    report = (result.output_directory or result.save()) / "report.html"
    assert report.stat().st_size < 10e6
    assert vecsim.open_run(report.parent).report_html() == report.read_text(encoding="utf-8")
    assert not any(
        f',"{FORMULA}' in "," + line for file in report.parent.glob("*.csv") for line in file.read_text().splitlines()
    )
    if not BROWSER:
        pytest.skip("no Chromium is installed")
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=BROWSER).new_page(), []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: request.url.startswith("http") and errors.append(request.url))
        page.set_default_timeout(600_000)  # milliseconds; a loaded machine draws for over the default 30 s
        page.goto(Path(report).absolute().as_uri())
        plots = page.locator(".js-plotly-plot").all()
        assert len(plots) == report.read_text(encoding="utf-8").count('class="plotly-graph-div"') > 0
        assert all(plot.locator(".trace, .hm").count() for plot in plots)
        assert not page.locator("body b, body i, tspan[style*=bold]").count()
        assert kind == "paper" or BOLD in page.locator("body").text_content()
    assert not errors
