"""Moving vehicles, sites, handovers and events."""

import numpy as np
import pandas as pd
import pytest

import vecsim
from tests.networks import load_urban_with, make_sites, write_trace
from tests.scenarios import ROOT, URBAN
from vecsim.engine.core import Engine

TIMES = ["born_s", "queued_s", "uploaded_s", "started_s", "finished_s"]


@pytest.mark.parametrize("controller", [None, "greedy"])
@pytest.mark.parametrize(
    "changes", [{}, {"arrivals": "slotted"}, {"links.dsrc.queue_limit": 2, "server.queue_limit": 12}]
)
def test_stationary_vehicles_give_the_one_site_results(controller, changes):
    one = vecsim.run(URBAN, controller, changes=changes | {"duration": "4 s", "warmup": "0 s"}, log_tasks=True)
    standing = write_trace({str(number): [(0, 60)] * 4 for number in range(60)})
    many = vecsim.run(load_urban_with(standing, make_sites((0, 0)), **changes), controller, log_tasks=True)
    assert many.summary["tasks"] == one.summary["tasks"]
    assert many.summary["cost"] == pytest.approx(one.summary["cost"])
    assert many.summary["vehicles"] == pytest.approx(one.summary["vehicles"])
    # The trace's vehicles leave at 4 s, so only the tasks that ended by then meet the same traffic.
    np.testing.assert_allclose(*(run.tasks.query("finished_s <= 4")[TIMES] for run in (many, one)), rtol=0, atol=1e-9)
    expected = ["mgf"] if controller is None and "server.queue_limit" not in changes else []
    assert all(
        [name for name, bound in flow["bounds_s"].items() if bound] == expected for flow in many.summary["flows"]
    )


def make_random_network(seed):
    rng = np.random.default_rng(seed)
    paths = {}
    for name in range(25):
        walk = rng.uniform(0, 900, 2) + np.cumsum(rng.normal(0, 12, (40, 2)), axis=0)
        paths[name] = [tuple(point) if rng.random() > 0.1 else None for point in walk]
    dsrc = {"rate": "6 Mbit/s", "range": "250 m"}
    dsrc |= {"model": "csma", "nakagami_m": 1} if seed % 2 else {"access_delay": "40 ms", "path_loss": "v2v_urban"}
    events = [
        {"at": f"{rng.uniform(0, 8):.3f} s", "duration": f"{rng.uniform(0.1, 3):.3f} s", **what}
        for what in (
            {"fail": {"site": 1}},
            {"fail": {"link": "dsrc"}},
            {"fail": {"site": 2, "link": "cv2i"}},
            {"demand": {"factor": 3, "site": 3}},
        )
    ]
    changes = {"links.dsrc": dsrc, "links.cv2i.range": "300 m", "links.cv2i.rate": "1 Mbit/s", "events": events}
    changes |= {"links.mmwave.blockage.share": 0.3, "tasks.vr.source": "bursty", "tasks.ar.source": "periodic"}
    changes |= {"arrivals": "slotted"} if seed % 3 == 0 else {}
    changes |= {f"{key}.queue_limit": 9 for key in ("server", "links.dsrc", "links.mmwave")} if seed % 4 > 1 else {}
    return load_urban_with(write_trace(paths, step=0.25), make_sites(*rng.uniform(0, 900, (5, 2)).round()), **changes)


@pytest.mark.parametrize("seed", range(12))
def test_task_counts_are_conserved(seed):
    result = vecsim.run(make_random_network(seed), "lyapunov" if seed % 5 == 0 else None, log_tasks=True)
    counts, log, misses = result.summary["tasks"], result.tasks, result.summary["misses"]
    assert counts["generated"] == counts["completed"] + counts["dropped"] + counts["in_flight"]
    ended = log[log.finished_s <= result.scenario.duration]
    assert len(log) + result.types.unfinished.sum() == counts["generated"] and log.missed.sum() <= misses["missed"]
    assert (len(ended), ended.dropped.sum(), log.task.nunique()) == (
        counts["completed"] + counts["dropped"],
        counts["dropped"],
        len(log),
    )
    assert (np.diff(log[~log.dropped][TIMES]) >= -1e-9).all()
    assert (
        sum(misses["causes"].values())
        == result.types.missed.sum()
        == result.sites.missed.sum()
        == result.cells.missed.sum()
    )
    assert result.site_timeline.tasks.sum() == misses["tasks"] == result.cells.tasks.sum()
    is_missed_later = log.missed & (log.finished_s > result.scenario.duration)
    is_missed_later &= log.born_s + 0.03 >= result.scenario.duration - 1e-10
    assert result.timeline.missed.sum() + is_missed_later.sum() == misses["missed"]
    assert min(result.summary["handovers"], misses["causes"]["coverage"]) > 0


@pytest.mark.parametrize("seed", range(4))
def test_windows_and_drained_queues(seed):
    """Cutting time differently changes no task, and after the last vehicle has left, no queue holds anything."""
    scenario, logs = make_random_network(seed).replace({"duration": "60 s"}), []
    for stops in [60], np.append(np.sort(np.random.default_rng(seed).uniform(0, 11, 900)), 60):
        engine = Engine(scenario, [0], log_tasks=True)
        engine.cpu_share[...], engine.link_split[...] = scenario.fixed_allocation
        engine.allocate("the test")
        for stop in stops:
            engine.advance(stop)
        logs.append(
            pd.DataFrame(np.concatenate([*engine.get_task_log(0).read_batches()]))
            .sort_values("serial")[["serial", "site", "link", "finished"]]
            .to_numpy()
        )
        replicas = engine.replicas
        assert not (
            replicas.state["allocated_count"].any()
            or replicas.link_queues["length"].any()
            or replicas.flows["uploading"].any()
        )
    np.testing.assert_allclose(*logs, rtol=0, atol=1e-9)


def test_a_handover_waits_for_the_hysteresis_and_interrupts():
    drive = write_trace({"a": [(20 * second, 10) for second in range(16)]})
    result = vecsim.run(
        load_urban_with(drive, make_sites((0, 0), (300, 0)), **{"handover.interruption": "500 ms"}), log_tasks=True
    )
    log = result.tasks
    switch = 8.1  # the first step at which the second site is over 20 m nearer
    assert (log[log.born_s < switch - 0.05].site == "1").all()
    assert (log[log.born_s > switch].site == "2").all()
    assert log[log.born_s.between(switch, switch + 0.5)].queued_s.min() >= switch + 0.5 - 1e-9
    assert result.summary["handovers"] == 1
    assert result.summary["misses"]["causes"]["handover"] == pytest.approx(58 * 0.48, rel=0.5)


def test_a_vehicle_out_of_reach_stalls_no_other():
    vehicles = write_trace({"near": [(20, 0)] * 20, "leaving": [(20 + 60 * second, 0) for second in range(20)]})
    only = {"links.dsrc": None, "links.cv2i": None, "controller.split": {"mmwave": 1}}
    result = vecsim.run(load_urban_with(vehicles, make_sites((0, 0)), **only), log_tasks=True)
    near, far = (result.tasks.query(f"vehicle == '{name}' and born_s > 4") for name in ("near", "leaving"))
    assert not near.missed.any()
    assert far.dropped.all()
    assert result.summary["misses"]["beyond_cpu"] == pytest.approx(0.43, abs=0.04)


def test_blocked_fraction_equals_the_blockage_probability():
    changes = {"links.mmwave.blockage": {"share": 0.2}, "controller.split": {"mmwave": 1}, "vehicles.count": 10}
    flows = vecsim.run(URBAN, duration=600, replications=1, changes=changes).flows.groupby("link")["count"].sum()
    assert flows["dsrc"] / flows.sum() == pytest.approx(0.2, abs=0.02)


def test_a_failed_site_hands_over_and_draws_no_power():
    events = [{"at": "2 s", "duration": "3 s", "fail": {"site": 1}}]
    result = vecsim.run(
        load_urban_with(write_trace({"a": [(10, 0)] * 10}), make_sites((0, 0), (100, 0)), events=events), log_tasks=True
    )
    assert set(result.tasks.query("2 < born_s < 4.9").site) == {"2"} != set(result.tasks.query("born_s > 5").site)
    data = result.tasks.query("link == 'cv2i'").groupby("site").bits.sum().to_numpy() / 1e6
    assert result.sites.cost.to_numpy() - data == pytest.approx(640 * 0.69**3 * np.array([0.7, 1]), rel=1e-3)


def test_sites_override_the_server_and_the_links():
    sites = make_sites((0, 0), (5000, 0))
    sites[1] |= {"server": {"core_frequency": "8 GHz"}, "links": {"mmwave": None, "cv2i": {"rate": "1 Mbit/s"}}}
    vehicles = write_trace({"a": [(10, 0)] * 9, "b": [(5010, 0)] * 9})
    result = vecsim.run(load_urban_with(vehicles, sites), log_tasks=True, out="first")
    log = result.tasks.query("type == 'game'")
    assert log.eval("finished_s - started_s").groupby(log.site).max().tolist() == pytest.approx(
        [4.92e6 / 0.26 / hz for hz in (4e9, 8e9)]
    )
    assert set(log.query("site == '2'").link) == {"dsrc", "cv2i"}
    assert log.query("site == '2' and link == 'cv2i'").eval("uploaded_s - queued_s").min() == pytest.approx(0.012)
    assert vecsim.run("first/scenario.yaml").summary["sites"] == result.summary["sites"]


def test_sources_and_demand():
    changes = {"tasks.game.source": "periodic", "tasks.vr.source": "bursty", "vehicles.count": 10, "warmup": "0 s"}
    changes["events"] = [{"at": "100 s", "duration": "100 s", "demand": {"factor": 2.5, "type": "ar"}}]
    log = vecsim.run(URBAN, duration=400, changes=changes, log_tasks=True).tasks
    game, vr, ar = (log[log["type"] == name] for name in ("game", "vr", "ar"))
    assert game.groupby("vehicle").born_s.diff().dropna().to_numpy() == pytest.approx(1 / 30)
    assert np.histogram(ar.born_s, 4, (0, 400))[0] == pytest.approx([18_000, 45_000, 18_000, 18_000], rel=0.03)
    counts = np.histogram(vr.born_s, 400, (0, 400))[0]
    # The index of dispersion of an interrupted Poisson process, over 1 s.
    assert counts.mean() == pytest.approx(100, rel=0.06)
    assert counts.var() / counts.mean() == pytest.approx(1 + 2 * 90 * 0.09 * (1 - 0.09), rel=0.2)


@pytest.mark.parametrize("road", [{"highway": {"length": "1200 m"}}, {"grid": {"blocks": 3, "block": "200 m"}}])
def test_built_in_traffic_is_steady_and_stays_on_the_road(road):
    scenario = load_urban_with(
        {"count": 4000, **road}, {"spacing": "200 m"}, duration="200 s", **{"tasks.*.rate": "0/s"}
    )
    engine, grid = Engine(scenario, [0]), "grid" in road
    for time in 0, 200:
        engine.advance(time)
        x, y = (engine.topology.vehicles[key][0] for key in "xy")
        off_street = np.minimum(*(np.abs((each + 100) % 200 - 100) for each in (x, y)))
        assert off_street.max() <= (2.001 if grid else 6.001)
        assert np.histogram(x, [-9, 150, 300, 450, 609] if grid else 4)[0] / 4000 == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("name", ["eaeo", "greedy", "lyapunov", "sac", "lysac", "pso", "hgra", "hgga"])
def test_every_controller_runs_at_each_site(name):
    summary = vecsim.run(ROOT / "scenarios/city.yaml", name, duration=2, replications=1).summary
    assert min(site["tasks"] for site in summary["sites"]) > 100


def test_each_site_has_its_own_controller():
    class Counting:
        def reset(self, scenario, rng):
            self.bits = 0
            seen.append((self, scenario.server.cores))

        def decide(self, observation):
            self.bits += observation.arrived_bits.sum()
            return np.full(3, 0.3), np.full(3, 1 / 3)

    seen = []
    result = vecsim.run(ROOT / "scenarios/city.yaml", Counting(), duration=5, changes={"warmup": "0 s"})
    assert [cores for _, cores in seen] == [8, 3, 8, 8, 8, 8]
    assert [each.bits for each, _ in seen] == pytest.approx(result.sites.tasks * 1120e3 / 58, rel=0.06)


def test_a_process_submits_tasks_and_cuts_a_link_at_one_site():
    simulation = vecsim.Simulation(ROOT / "scenarios/highway.yaml", duration=3, changes={"events": []}, log_tasks=True)
    env, outcomes = simulation.env, []

    def vehicle():
        simulation.links["dsrc"].cut("2")
        while env.now < 2:
            outcomes.append((yield simulation.fleet.submit("perception", vehicle=5)))
            assert env.now == pytest.approx(outcomes[-1].ended, abs=1e-9)
        simulation.links["dsrc"].restore("2")

    env.process(vehicle())
    uploads = simulation.run().tasks.query("link == 'dsrc' and uploaded_s < 2")
    assert len(outcomes) > 50
    assert set(uploads.site) == {str(site) for site in range(1, 13)} - {"2"}


def test_validate_decides_each_site():
    summary = vecsim.validate(ROOT / "scenarios/city.yaml", budget=600).summary
    assert [site["meets_targets"] for site in summary["sites"]] == ["yes", "no", "yes", "yes", "yes", "yes"]


def test_plan_finds_each_sites_cores():
    vehicles = write_trace({str(k): [(5000 * (k < 8) + 20, 0)] * 30 for k in range(48)} | {"lost": [(9000, 0)] * 30})
    sites = make_sites((0, 0), (5000, 0), (12_000, 0))
    plan = vecsim.plan(load_urban_with(vehicles, sites, **{"server.execution": "pooled"}), minimise="server.cores")
    # Forty vehicles need 3.6 cores on average, and eight need 0.72.
    assert list(plan.summary["sized"]["server.cores"].values())[:2] == [5, 2]
    assert {(each["site"], each["stage"]) for each in plan.summary["obstacles"]} == {("3", "coverage")}
    assert vecsim.run(plan.scenario, seed=99, replications=8).sites.miss_rate[:2].max() < 0.01
