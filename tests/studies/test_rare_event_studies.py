"""`estimate-tail`, and the use of rare-event estimates by `validate`, `compare` and `sweep`."""

import json
import math
from pathlib import Path

import pytest
from typer.testing import CliRunner

import vecsim
from tests.results.test_summary_types import validate_summary
from tests.scenarios import MULTIHOP
from tests.tail_estimates import DECAY_PER_S, make_mm1_scenario, replace_estimator
from vecsim.cli.commands import app
from vecsim.results import summary_types
from vecsim.studies import tail_sampling, validate

DEEP = make_mm1_scenario(1e-9, 1e-8)


@pytest.fixture(autouse=True)
def _use_small_plain_samples(monkeypatch):
    monkeypatch.setattr(tail_sampling, "_MAXIMUM_PLAIN_WORK", 3e5)


@pytest.fixture
def estimator_calls(monkeypatch):
    return replace_estimator(monkeypatch)


def invoke(*arguments):
    Path("deep.yaml").write_text(json.dumps(DEEP))
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_command_explains_the_tail_and_its_directory_reopens(estimator_calls):
    outcome = invoke("estimate-tail", "deep.yaml", "--budget", "600s", "--precision", "0.2", "--out", "a")
    assert outcome.exit_code == 0 and "Every type meets" in outcome.stdout
    assert "Tails: P(delay > d)" in outcome.stdout and "starts to run at 44 ms" in outcome.stdout
    (call,) = estimator_calls
    assert 300 <= call["budget"] < 600 and call["precision"] == 0.2 and call["significance"] <= 0.04
    result = vecsim.open_run("a")
    validate_summary(summary_types.RunSummary, result.summary)
    assert 1e5 < result.summary["tasks"]["generated"] < 3e5
    assert result.failure_modes.miss_rate.sum() == pytest.approx(1e-9, rel=1e-4, abs=0)
    assert result.report_html() == Path("a/report.html").read_text(encoding="utf-8")
    figure = vecsim.plots.delay_tail(result, "a")
    assert {"plain simulation", "rare events", "martingale"} <= {trace.name for trace in figure.data}
    assert figure.layout.yaxis.range[0] <= -9
    stages = {trace.name: trace.x[0] for trace in vecsim.plots.typical_miss(result, "a").data if trace.type == "bar"}
    assert stages == pytest.approx({"upload": 1, "wait": 43, "run": 1})
    with pytest.raises(vecsim.InputError, match="no typical miss of 'b'"):
        vecsim.plots.typical_miss(result, "b")


def test_real_estimator_measures_the_mm1_tail_and_passes_the_cross_check():
    result = vecsim.estimate_tail(make_mm1_scenario(1e-7, 1e-6), budget=600, precision=0.4, jobs=1)
    validate_summary(summary_types.RunSummary, result.summary)
    entry = result.summary["types"]["a"]
    assert entry["method"]["name"] == "rare events" and entry["meets_target"] == "yes"
    assert 0.5e-7 < entry["miss_rate"] < 2e-7
    assert entry["quantile_s"] == pytest.approx(math.log(1e6) / DECAY_PER_S, rel=0.05)
    assert result.rare_tails["tail"].min() < 1e-8 and "Typical misses" in result.report_html()


def test_run_suggests_the_command_only_for_a_deep_target():
    for scenario, is_suggested in (DEEP, True), (make_mm1_scenario(1e-9, 1e-4), False):
        assert ("estimate-tail" in vecsim.run(scenario)._repr_html_()) == is_suggested


def test_resolved_scenario_gets_only_its_own_plain_run(estimator_calls):
    summary = vecsim.estimate_tail(make_mm1_scenario(0.3, 0.4), budget=600).summary
    assert summary["replications"] == 1 and summary["types"]["a"]["method"]["name"] == "plain simulation"


def test_overloaded_type_is_not_estimated(estimator_calls):
    result = vecsim.estimate_tail(DEEP, duration=5, changes={"tasks.a.rate": "1500/s"})
    assert result.types.meets_target[0] == "no" and not estimator_calls
    assert "from plain simulation, as the type is overloaded" in result.report_html()
    with pytest.raises(vecsim.InputError, match="no rare-event estimate"):
        vecsim.plots.failure_modes(result)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (lambda: vecsim.estimate_tail(DEEP, precision=0, out="a"), "precision is 0"),
        (lambda: vecsim.estimate_tail(DEEP, budget="1 m", out="a"), "budget"),
        (lambda: vecsim.estimate_tail(DEEP, engine="simpy", out="a"), "no rare-event estimate.*simpy"),
        (lambda: vecsim.compare(MULTIHOP, ["earliest-finish"], rare_events=True, out="a"), "under earliest-finish"),
        (lambda: vecsim.sweep(DEEP, engine="simpy", rare_events=True, out="a"), "no rare-event estimate.*simpy"),
        (lambda: vecsim.compare(DEEP, ["fixed"], budget=5, out="a"), "Add `--rare-events`"),
        (lambda: vecsim.sweep(DEEP, budget=5, out="a"), "Add `--rare-events`"),
    ],
)
def test_bad_input_is_refused_before_any_simulation(study, message, monkeypatch):
    monkeypatch.delattr("vecsim.studies.replicas.create_simulation")
    with pytest.raises(vecsim.InputError, match=message):
        study()
    assert not Path("a").exists()


def test_validation_decides_a_deep_target(estimator_calls):
    summary = vecsim.validate(make_mm1_scenario(1e-12, 1e-11), "greedy", budget=600).summary
    validate_summary(summary_types.ValidationSummary, summary)
    assert summary["types"]["a"]["meets_target"] == "yes" and not summary["undecided"]
    (call,) = estimator_calls
    assert call["stops_at_verdict"] and call["significance"] <= 0.005 and not summary["budget_exhausted"]


@pytest.mark.parametrize(("miss_rate", "epsilon"), [(1e-9, 1e-4), (1e-2, 1.1e-2), (1e-2, 1e-12)])
def test_validation_that_plain_simulation_decides_makes_no_estimate(miss_rate, epsilon, estimator_calls):
    summary = vecsim.validate(make_mm1_scenario(miss_rate, epsilon), "greedy", budget=600, jobs=1).summary
    assert not (summary["undecided"] or estimator_calls or "method" in summary["types"]["a"])


def test_validation_names_why_it_has_no_estimate(monkeypatch):
    monkeypatch.setattr(validate, "_PREDICTION_TIME", 0)
    entry = vecsim.validate(DEEP, duration=2, engine="simpy", budget=0.1, jobs=1).summary["types"]["a"]
    assert entry["meets_target"] == "undecided"
    assert "simpy" in entry["undecided_reason"].partition("there is no rare-event estimate, as")[2]


def test_comparison_ranks_by_rare_event_verdicts(estimator_calls):
    arguments = "compare", "deep.yaml", "fixed", "slow=fixed,cpu.a=0.9", "--duration", "10s", "--jobs", "1", "--json"
    plain = json.loads(invoke(*arguments).stdout)["controllers"]
    assert [entry["controller"] for entry in plain] == ["slow", "fixed"] and not estimator_calls
    outcome = invoke(*arguments[:-1], "--rare-events", "--budget", "7s", "--out", "a")
    result = vecsim.open_run("a")
    validate_summary(summary_types.ComparisonSummary, result.summary)
    assert list(zip(result.results.controller, result.results.meets_targets, strict=True)) == [
        ("fixed", "yes"),
        ("slow", "undecided"),  # the closed form is that of the faster server
    ]
    assert "Under slow, the rare-event estimate of a is not used" in outcome.stdout
    assert [call["budget"] for call in estimator_calls] == [7, 7]


def test_sweep_uses_estimates_and_resumes(estimator_calls):
    def raise_interrupt(completed_fraction, status):
        raise KeyboardInterrupt

    options = {"vary": {"tasks.a.epsilon": [1e-10, 1e-8]}, "duration": 10, "replications": 3, "jobs": 1, "out": "a"}
    with pytest.raises(KeyboardInterrupt):
        vecsim.sweep(DEEP, rare_events=True, progress=raise_interrupt, **options)
    with pytest.raises(vecsim.InputError, match="rare-event budget was 60"):
        vecsim.sweep(DEEP, resume=True, **options)
    result = vecsim.sweep(DEEP, rare_events=True, resume=True, **options)
    assert list(result.points.meets_targets) == ["no", "yes"] and len(estimator_calls) == 2
    assert list(result.points.worst_miss_ratio) == pytest.approx([10, 0.1], rel=1e-4)
    assert set(result.types.method) == {"rare events"} and result.types.quantile_s_high.notna().all()


def test_study_file_asks_for_estimates(estimator_calls):
    Path("study.yaml").write_text("scenario: deep.yaml\nrare_events: true\nbudget: 9 s\nset: {duration: 10 s}")
    assert "1 of 1 points meet" in invoke("sweep", "study.yaml", "--jobs", "1").stdout
    assert estimator_calls[0]["budget"] == 9
