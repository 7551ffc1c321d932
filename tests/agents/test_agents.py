"""The controllers that come with vecsim, and `compare`."""

import json

import numpy as np
import pytest

import vecsim
from tests.scenarios import ROOT, URBAN, make_one_queue, make_random_scenario
from vecsim.control import create_setup
from vecsim.results.verdicts import compute_worst_miss_ratio
from vecsim_agents.lysac.objective import Objective, ObjectiveOptions
from vecsim_agents.lysac.trajectory import record_trajectory


@pytest.mark.parametrize(("scenario", "controller"), [(URBAN, "lyapunov"), (ROOT / "scenarios/urban-sac.yaml", None)])
def test_lyapunov_and_sac_meet_every_target_near_the_lower_bound_on_cost(scenario, controller):
    summary = vecsim.run(scenario, controller, duration=300, seed=31).summary
    assert 101.8 < summary["cost"]["total"] <= 125 and compute_worst_miss_ratio(summary) < 1


def test_lyapunovs_virtual_queues_hold_the_target_miss_rates():
    result = vecsim.run(URBAN, "lyapunov", duration=600, changes={"controller.aim": 0.4, "warmup": "100 s"})
    assert result.types.miss_rate.tolist() == pytest.approx([0.004] * 3, rel=0.1)


def test_lyapunov_avoids_a_failed_link():
    simulation = vecsim.Simulation(URBAN, "lyapunov", duration=200)
    simulation.env.run(until=0.5)
    simulation.links["mmwave"].cut()
    summary = simulation.run().summary
    assert compute_worst_miss_ratio(summary) < 1 and summary["cost"]["data"] > 400


@pytest.mark.parametrize("name", ["lyapunov", "pso", "hgra", "hgga"])
def test_decisions_are_legal_in_any_scenario(name):
    edge_cases = [
        {"vehicles.count": 0},
        {"vehicles.count": 300},
        {"cost.energy": 0, "cost.data": 0},
        {"slot": "100 ms"},
    ]
    edge_cases += [{"tasks.vr.rate": "0/s", "tasks.ar.return_delay": "1 s"}]
    for scenario in [*map(make_random_scenario, range(8)), *(vecsim.load(URBAN, changes) for changes in edge_cases)]:
        counts = vecsim.run(scenario, name, duration=0.5, replications=1, changes={"warmup": "0 s"}).summary["tasks"]
        assert counts["generated"] == counts["completed"] + counts["in_flight"]


def test_deadline_bands_show_what_the_queue_needs():
    simulation = vecsim.Simulation(make_one_queue(0, cores=2, warmup="0 s"))
    for kilobits in 4, 1, 2:  # on two cores they end after 4, 1 and 3 ms, and are due after 10
        simulation.fleet.submit("a", size=kilobits * 1000)
    simulation.env.run(until=0.002)
    observation = simulation.observe()
    assert observation.due_work[0] == pytest.approx([0, 0, 0, 0, 0, 0, 0.002, 0]) and observation.due_in[
        0, 6
    ] == pytest.approx(0.008)
    assert observation.backlog_bits[0] == pytest.approx(3000)


@pytest.mark.parametrize("bound", ["paper", "mgf"])
def test_lysacs_reward_is_equation_33_on_the_published_bounds(bound):
    run = record_trajectory(create_setup(URBAN, changes={"duration": "2 s"}), 0)
    rewards, bounds = run.compute_rewards(Objective(urban := vecsim.load(URBAN), ObjectiveOptions(V=50, bound=bound)))
    q, a, (cpu, split) = run.observations.backlog_bits, run.observations.arrived_bits, urban.fixed_allocation
    rate, unit = cpu * 40e9 / urban.per_type("cycles_per_bit"), urban.bit_rates * 0.005
    published = vecsim.bound(urban).flows.groupby("type", sort=False)[f"bounds_s_{bound}"].max().to_numpy()
    np.testing.assert_allclose(bounds - q / rate, np.tile(published, (400, 1)), rtol=0.01 if bound == "paper" else 0.2)
    excess = bounds / 0.03 - 1
    penalty = np.where(excess > 1, 2 - 1 / excess, excess).sum(axis=1)
    cost = (640 * cpu.sum() ** 3 + 10 * a @ split[:, 2] / 0.005e6) / 101.7888
    np.testing.assert_allclose(
        rewards, 2 * (q * (rate * 0.005 - a) / unit**2).mean(axis=1) - cost - 20 * penalty, rtol=1e-4
    )


def score_controller(name, weight):
    options = {} if name in ("eaeo", "greedy") else {"controller.V": weight}
    run = record_trajectory(create_setup(URBAN, name, {"duration": "20 s", "seed": 41} | options), 0)
    return run, *run.compute_rewards(Objective(vecsim.load(URBAN), ObjectiveOptions(V=weight)))


def test_lysac_keeps_its_bound_and_a_larger_v_gives_shorter_queues():
    runs = [score_controller("lysac", weight) for weight in (0, 200)]
    assert all((bounds.mean(axis=0) < 0.03).all() for _, _, bounds in runs)
    assert runs[0][0].observations.backlog_bits.mean() > runs[1][0].observations.backlog_bits.mean()


@pytest.mark.parametrize("name", ["lysac", "pso", "hgra", "hgga"])
def test_those_that_optimise_the_objective_beat_eaeo_on_it(name):
    assert score_controller(name, 25)[1].mean() > score_controller("eaeo", 25)[1].mean() / 2


def test_compare_pairs_workloads_and_ranks_by_targets_first(cli):
    starved = "starved=fixed,cpu={game: 0.2, vr: 0.15, ar: 0.1}"
    arguments = "eaeo", starved, "lyapunov", "again=eaeo", "--duration", "30s", "--replications", 6
    summary = json.loads(cli("compare", URBAN, *arguments, "--out", "a", "--json").stdout)
    ranked = {entry["controller"]: entry for entry in summary["controllers"]}
    assert list(ranked)[-1] == "starved" and ranked["starved"]["cost"] < ranked["eaeo"]["cost"]
    differences = vecsim.open_run("a").differences.set_index(["controller", "minus"])
    assert (differences.loc["again", "eaeo"] == 0).all()
    alone = vecsim.run(URBAN, "lyapunov", duration=30, replications=6, jobs=1).summary
    assert ranked["lyapunov"]["cost"] == pytest.approx(alone["cost"]["total"])
    assert ranked["lyapunov"]["types"]["vr"]["miss_rate_ci"] == alone["types"]["vr"]["miss_rate_ci"]


def test_compare_takes_labelled_variants_in_python():
    variants = {"bold": ("lyapunov", {"aim": 0.8}), "shy": ("lyapunov", {"aim": 0.1})}
    (row,) = vecsim.compare(URBAN, variants, duration=60, replications=4, jobs=1).summary["differences"]
    assert row["cost_ci"][0] * row["cost_ci"][1] > 0 > row["cost"] * row["miss_rate"]
    with pytest.raises(vecsim.InputError, match="label of its own"):
        vecsim.compare(URBAN, ["eaeo", "eaeo"])
