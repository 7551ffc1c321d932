"""The `mgf` bound beyond Poisson arrivals and FIFO queues, through each command and in the reports."""

import numpy as np
import pytest
from typer.testing import CliRunner

import vecsim
from tests.cell_scenarios import CONSTANT_NR, make_cell_scenario
from tests.networks import make_sites, write_trace
from tests.results.test_summary_types import validate_summary
from tests.scenarios import ROOT, make_one_queue
from vecsim.bounds import delay_bounds
from vecsim.bounds.envelopes import flows
from vecsim.bounds.envelopes.sites import MAXIMUM_GROUPS, list_sites
from vecsim.cli.commands import app
from vecsim.results.summary_types import BoundSummary, RunSummary
from vecsim.scenario.roads.positions import find_fixed_positions
from vecsim.studies import setup_bounds
from vecsim.studies.setup_bounds import _DEFECTS

PLATOON = ROOT / "scenarios" / "platoon.yaml"
RADIO = {"model": "shannon", "bandwidth": "1 MHz", "sinr": "50 dB", "path_loss_exponent": 2.5, "nakagami_m": 20}
TWO_QUEUES = {name: {"model": "queue", "rate": "1 Mbit/s"} for name in ("north", "south")}
PERIODIC = {"vehicles.count": 4, "tasks.a.rate": "100/s", "tasks.a.source": "periodic"}


def load_periodic(**changes):
    """Four periodic sources load a link and a server to 0.4."""
    document = make_one_queue(0.1, duration="20 s", replications=8, links={"wifi": TWO_QUEUES["north"]})
    return vecsim.load(document, PERIODIC | changes)


def load_duplicated(**changes):
    controller = {"name": "fixed", "cpu": {"a": 1}, "split": {"north": 0.5, "south": 0.5}}
    document = make_one_queue(0.3, duration="20 s", links=TWO_QUEUES, controller=controller)
    return vecsim.load(document, {"tasks.a.duplicate": ["north", "south"]} | changes)


def load_stationary(positions, sites, **changes):
    """Vehicles at `positions` along the x axis, each with 100 tasks a second, and sites 10 m beside it."""
    vehicles = write_trace({f"car{index}": [(x, 0)] * 21 for index, x in enumerate(positions)})
    document = make_one_queue(0.1, duration="20 s", links={"radio": RADIO}, vehicles=vehicles)
    return vecsim.load(document | {"sites": make_sites(*((x, 10) for x in sites))}, changes)


def invoke_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_each_platoon_type_has_a_bound_above_its_measured_quantile():
    summary = vecsim.run(PLATOON, duration=1000, jobs=1).summary
    validate_summary(RunSummary, summary)
    for name, entry in vecsim.bound(PLATOON).summary["types"].items():
        assert summary["types"][name]["quantile_s"] < entry["bounds_s"]["mgf"] < 2 * entry["deadline_s"]
        assert summary["types"][name]["bounds_s"] == entry["bounds_s"]
        assert summary["types"][name]["bound_verdict"] == "holds"
        assert "only `mgf` covers" in entry["bound_reasons"]["martingale"]


def test_plan_by_bound_certifies_platoon_and_simulation_agrees():
    plan = vecsim.plan(PLATOON, by="bound", jobs=1)
    assert plan.summary["feasible"] and plan.summary["types"] == vecsim.bound(plan.scenario).summary["types"]
    measured = vecsim.run(plan.scenario, duration=1000, jobs=1).summary["types"]
    for name, entry in plan.summary["types"].items():
        assert measured[name]["quantile_s"] < entry["bounds_s"]["mgf"] <= entry["deadline_s"]
        assert measured[name]["meets_target"] == "yes"


def test_plan_by_bound_finds_the_most_periodic_sources():
    plan = vecsim.plan(load_periodic(), by="bound", maximise="vehicles.count", jobs=1)
    count = plan.summary["sized"]["vehicles.count"]
    assert plan.summary["feasible"] and 4 <= count < 10
    assert not vecsim.bound(load_periodic(**{"vehicles.count": count + 1})).summary["types"]["a"]["certified"]


@pytest.mark.parametrize(("queue", "stage"), [("server", "cpu"), ("links.wifi", "wifi")])
def test_plan_by_bound_names_the_queue_limit_that_rules_out_the_bound(queue, stage):
    (obstacle,) = vecsim.plan(load_periodic(**{f"{queue}.queue_limit": 1}), by="bound", jobs=1).summary["obstacles"]
    assert obstacle["stage"] == stage and f"`{queue}.queue_limit`" in obstacle["message"]


def test_plan_by_bound_with_an_nr_link_meets_its_target_in_simulation():
    plan = vecsim.plan(make_cell_scenario(CONSTANT_NR, deadline="10 ms"), by="bound", maximise="vehicles.count", jobs=1)
    measured = vecsim.run(plan.scenario, replications=4, jobs=1).summary["types"]["a"]
    assert plan.summary["feasible"] and plan.summary["sized"]["vehicles.count"] > 10
    assert measured["meets_target"] == "yes" and measured["bound_verdict"] == "holds"


def test_plan_by_bound_uses_a_free_link_with_blockage():
    changes = {"links.north.blockage": {"share": 0.05}, "links.south.price": 10, "tasks.a.deadline": "40 ms"}
    changes["cost.energy"] = 0  # so that the search need not lower the CPU share
    plan = vecsim.plan(load_duplicated(**changes, **{"tasks.a.duplicate": None}), by="bound", jobs=1)
    measured = vecsim.run(plan.scenario, duration=200, jobs=1).summary["types"]["a"]
    assert plan.summary["feasible"] and plan.summary["allocation"]["split"]["a"]["north"] > 0.9
    assert measured["meets_target"] == "yes" and measured["bound_verdict"] == "holds"


def test_duplicated_type_has_a_verdict_and_its_links_have_none():
    result = vecsim.validate(load_duplicated(), jobs=1)
    entry = result.summary["types"]["a"]
    assert entry["bound_verdict"] == "holds" and entry["share_over_bound"] < entry["epsilon"] and not result.failed
    for flow in result.summary["flows"]:
        assert flow["verdict"] is None and flow["bound_reasons"]["mgf"].startswith("`tasks.a.duplicate` is set")


@pytest.mark.parametrize("load_scenario", [load_duplicated, load_periodic])
def test_too_low_a_bound_is_violated_and_fails_the_run(load_scenario, monkeypatch):
    def combine_routes(routes, *arguments):
        bound = flows.combine_routes(routes, *arguments)
        return type(bound).from_curve(bound.delays / 10, bound.tails, 0.01)

    monkeypatch.setattr("vecsim.bounds.envelopes.network.combine_routes", combine_routes)
    result = vecsim.run(load_scenario(), jobs=1)
    assert result.summary["types"]["a"]["bound_verdict"] == "violated" and result.failed


def test_fraction_over_a_types_bound_matches_the_task_log():
    scenario = load_duplicated(**{"tasks.a.epsilon": 0.5, "controller.duplication": 0.5})
    result = vecsim.run(scenario, log_tasks=True)
    entry, tasks = result.summary["types"]["a"], result.tasks[result.tasks.born_s >= scenario.warmup]
    expected = (tasks.delay_s > entry["bounds_s"]["mgf"]).mean()
    assert expected > 0 and entry["share_over_bound"] == pytest.approx(expected, rel=0.02)


def test_sweep_has_the_bound_at_each_point():
    result = vecsim.sweep(load_periodic(), {"vehicles.count": [2, 6]}, bounds=True, jobs=1)
    expected = [delay_bounds(load_periodic(**{"vehicles.count": count})).types["a"]["mgf"].delay_s for count in (2, 6)]
    assert result.types.bounds_s_mgf.tolist() == expected and (result.types.quantile_s < expected).all()
    names = [trace.name for trace in vecsim.plots.sweep_lines(result, "quantile_s", task_type="a").data]
    assert any("mgf bound" in str(name) for name in names)


def test_each_site_has_the_bound_that_it_has_alone():
    summary = vecsim.bound(load_stationary([0, 20, 1000, 1030, 1060, 1080], [0, 1000, 5000])).summary
    validate_summary(BoundSummary, summary)
    first, second, empty = summary["site_bounds"]
    for entry, positions in (first, [0, 20]), (second, [0, 30, 60, 80]):
        alone = delay_bounds(load_stationary(positions, [0])).types["a"]["mgf"]
        assert entry["bounds_s"]["mgf"] == pytest.approx(alone.delay_s)
    assert first["bounds_s"]["mgf"] < summary["types"]["a"]["bounds_s"]["mgf"] < second["bounds_s"]["mgf"]
    assert empty["certified"] is None and "serves no vehicle" in empty["bound_reasons"]["mgf"]


def test_sites_own_allocation_changes_only_its_bound():
    sites = make_sites((0, 10), (1000, 10))
    sites[1]["controller"] = {"cpu": {"a": 0.5}}
    scenario = load_stationary([0, 1000], [0, 1000])
    equal, unequal = (delay_bounds(each).sites for each in (scenario, scenario.replace({"sites": sites})))
    assert unequal["1"]["a"]["mgf"].delay_s == equal["1"]["a"]["mgf"].delay_s == equal["2"]["a"]["mgf"].delay_s
    assert unequal["2"]["a"]["mgf"].delay_s > 1.5 * equal["2"]["a"]["mgf"].delay_s
    assert vecsim.run(scenario.replace({"sites": sites}), jobs=1).summary["types"]["a"]["bound_verdict"] == "holds"


def test_each_distance_has_a_bound_above_its_vehicles_quantile():
    scenario = load_stationary([0, 60, 130], [0], **{"tasks.a.rate": "60/s"})
    groups = vecsim.bound(scenario).distance_bounds.sort_values("nearest_m")
    assert groups.nearest_m.tolist() == groups.farthest_m.tolist() == pytest.approx(np.hypot([0, 60, 130], 10))
    assert groups.bounds_s_mgf.is_monotonic_increasing and groups.bounds_s_mgf.is_unique
    quantiles = vecsim.run(scenario, log_tasks=True).tasks.groupby("vehicle").delay_s.quantile(0.99)
    assert (quantiles.to_numpy() < groups.bounds_s_mgf.to_numpy()).all()


@pytest.mark.parametrize("road", [{"highway": {"length": "600 m"}}, {"grid": {"blocks": 3, "block": "150 m"}}])
def test_sites_serve_the_same_vehicles_as_in_the_engine(road):
    vehicles = {"count": 40} | {key: keys | {"speed": "0 m/s"} for key, keys in road.items()}
    document = make_one_queue(0.01, duration="5 s", links={"radio": RADIO}, vehicles=vehicles, environment_seed=3)
    scenario = vecsim.load(document | {"sites": make_sites((100, 20), (300, 200), (450, 20))})
    assert len(find_fixed_positions(scenario)) == 40
    tasks = vecsim.run(scenario, log_tasks=True).tasks.query("delay_s.notna()")
    for site in list_sites(scenario):
        expected = sorted(int(index) for group in site.groups for index in group.vehicle_indices)
        assert len(site.groups) <= MAXIMUM_GROUPS
        assert sorted(tasks.vehicle[tasks.site == site.name].astype(int).unique()) == expected


@pytest.mark.parametrize(
    ("load_scenario", "key"),
    [
        (lambda: load_periodic(**{"links.wifi.rate": "0.3 Mbit/s"}), "`links.wifi` is overloaded"),
        (lambda: load_periodic(**{"controller.cpu.a": 0.3}), "`controller.cpu`"),
        (lambda: load_periodic(**{"links.wifi.queue_limit": 1}), "`links.wifi.queue_limit`"),
        (lambda: load_periodic(**{"server.queue_limit": 1}), "`server.queue_limit`"),
        (lambda: load_periodic(**{"tasks.a.drop_late": True, "tasks.a.deadline": "3 ms"}), "`tasks.a.drop_late`"),
        (lambda: load_periodic(**{"server.discipline": "processor_sharing"}), "`server.discipline`"),
        (
            lambda: load_periodic(**{"tasks.a.size": {"distribution": "pareto", "mean": "1 kbit", "shape": 3}}),
            "`tasks.a.size` has a heavy tail",
        ),
        (
            lambda: load_periodic(**{"tasks.a.size": {"distribution": "cycle", "values": ["3 kbit", "0.1 kbit"]}}),
            "`tasks.a.size` would then overload `links.wifi`",
        ),
        (lambda: load_stationary([0, 900], [0], **{"links.radio.range": "200 m"}), "`range`"),
        (lambda: load_stationary([0], [0], **{"links.radio.fading": "per_vehicle"}), "`links.radio.fading`"),
        (
            lambda: load_stationary([0], [0], vehicles={"count": 2, "highway": {"speed": "0 m/s"}}),
            "`environment_seed` is not set",
        ),
        (
            lambda: load_stationary(
                [0], [0], vehicles=write_trace({"car": [(0, 0)] * 2 + [(1, 0)] * 19}, "moving.xml")
            ),
            "`vehicles.trace`",
        ),
    ],
)
def test_reason_for_a_missing_bound_names_its_key(load_scenario, key):
    scenario = load_scenario()
    for summary in vecsim.bound(scenario).summary, vecsim.run(scenario, duration=3, jobs=1).summary:
        entry = summary["types"]["a"]
        assert entry["bounds_s"]["mgf"] is None and key in entry["bound_reasons"]["mgf"]


def test_plan_by_bound_refuses_vehicles_with_positions():
    with pytest.raises(vecsim.InputError, match=r"`vehicles\.trace` is set.*check the plan with `bound`"):
        vecsim.plan(load_stationary([0], [0]), by="bound")


def test_short_run_omits_the_bounds_of_many_routes_and_validate_does_not(monkeypatch):
    monkeypatch.setattr(setup_bounds, "_FREE_ROUTES", 2)
    scenario = load_stationary([0, 30, 60], [0])
    entry = vecsim.run(scenario, replications=1).summary["types"]["a"]
    assert entry["bounds_s"]["mgf"] is None and "with 3 combinations" in entry["bound_reasons"]["mgf"]
    assert vecsim.validate(scenario, jobs=1).summary["types"]["a"]["bound_verdict"] == "holds"
    assert vecsim.run(scenario, replications=20, jobs=1).summary["types"]["a"]["bound_verdict"] == "holds"


def test_failure_in_the_bounds_does_not_stop_a_run(monkeypatch, caplog):
    monkeypatch.setattr(setup_bounds, "_DEFECTS", _DEFECTS)
    monkeypatch.setattr(flows.SiteBounds, "bound_routes", lambda *arguments: 1 / 0)
    entry = vecsim.run(load_periodic(), jobs=1).summary["types"]["a"]
    assert entry["count"] and "ZeroDivisionError" in entry["bound_reasons"]["mgf"] and "no delay bounds" in caplog.text


@pytest.mark.parametrize("command", ["bound", "run", "validate"])
@pytest.mark.parametrize("load_scenario", [load_duplicated, lambda: load_stationary([0, 40, 1000], [0, 1000])])
def test_commands_print_the_bound_and_plot_it(command, load_scenario):
    vecsim.bound(load_scenario()).save("first")
    output = invoke_command(command, "first/scenario.yaml", "--out", "second")
    result = vecsim.open_run("second")
    assert f"{result.summary['types']['a']['bounds_s']['mgf'] * 1e3:.3g}" in output
    assert (result.output_directory / "report.html").exists()
    assert any("mgf" in str(trace.name) for trace in vecsim.plots.delay_tail(result, "a").data)
    if command == "bound":
        assert ("distance (m)" in output) == ("site_bounds" in result.table_names)
        total_ms = sum(trace.x[0] for trace in vecsim.plots.bound_by_stage(result).data)
        assert total_ms == pytest.approx(result.summary["types"]["a"]["bounds_s"]["mgf"] * 1e3)
