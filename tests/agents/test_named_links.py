"""Controllers and features on any number of named links."""

import numpy as np
import pytest

import vecsim
from tests.scenarios import URBAN
from vecsim.control import create_setup
from vecsim.envs import Actions, Features
from vecsim.models import LinkModel, draw_uniform, register_model
from vecsim.results.verdicts import compute_worst_miss_ratio
from vecsim_agents.lysac.objective import Objective, ObjectiveOptions
from vecsim_agents.lysac.trajectory import record_trajectory

FADING = {"model": "shannon", "bandwidth": "10 MHz", "sinr": "51 dB", "distance": "60 m", "path_loss_exponent": 2.45}
EXTRA_LINKS = {
    "satellite": {"model": "dedicated", "rate": "9 Mbit/s", "price": 30},
    "terahertz": FADING | {"price": 1, "coherence": "7 ms"},
    "wifi": {"model": "queue", "rate": "12 Mbit/s"},
}


@register_model("flickering")
class Flickering(LinkModel):
    def compute_rate(self, sinr, time, stream):
        return 4e7 * draw_uniform(stream)


def load_urban(links, **options):
    changes = {f"links.{name}": link for name, link in links.items()}
    return vecsim.load(URBAN, changes | {"controller": "lyapunov", "warmup": "0 s", "duration": "0.3 s"}, **options)


def measure_routing(price):
    """The cost, worst miss ratio, and tasks by link of `lyapunov`, with a copy of cv2i at another price."""
    scenario = load_urban({} if price is None else {"lte": {"model": "dedicated", "rate": "27 Mbit/s", "price": price}})
    result = vecsim.run(scenario, duration=30, replications=1, changes={"vehicles.count": 70}, log_tasks=True)
    return result.summary["cost"], compute_worst_miss_ratio(result.summary), result.tasks.link.value_counts()


def test_lyapunov_prefers_the_cheaper_of_two_equal_links():
    (cost, _, _), cheap, expensive = map(measure_routing, (None, 2, 50))
    assert cheap[2]["lte"] > 20 * cheap[2].get("cv2i", 0) and cheap[0]["total"] < cost["total"] and cheap[1] < 1
    assert expensive[2]["cv2i"] > 20 * expensive[2].get("lte", 0) and expensive[1] < 1
    assert expensive[0]["total"] == pytest.approx(cost["total"], rel=0.03)


@pytest.mark.parametrize("name", ["eaeo", "greedy", "lyapunov", "pso", "hgra", "hgga"])
def test_controller_runs_with_a_plugin_link_among_seven(name):
    scenario = load_urban(EXTRA_LINKS | {"optical": {"model": "flickering", "price": 0.5}}, plugins=[Flickering])
    counts = vecsim.run(scenario, name, replications=1).summary["tasks"]
    assert counts["completed"] > 0.5 * counts["generated"] > 0


def test_mgf_objective_refuses_a_plugin_link():
    scenario = load_urban({"optical": {"model": "flickering"}}, plugins=[Flickering])
    with pytest.raises(vecsim.InputError, match=r"controller\.bound.*`links\.optical\.model`"):
        vecsim.run(scenario, "pso", changes={"controller.bound": "mgf"})


@pytest.mark.parametrize("name", ["sac", "lysac"])
def test_shipped_weights_refuse_other_links(name):
    with pytest.raises(vecsim.InputError, match="for the links mmwave, dsrc, cv2i, not mmwave, dsrc, cv2i, satellite"):
        create_setup(load_urban(EXTRA_LINKS), name)


def test_link_order_only_permutes_features_and_actions():
    scenario, reordered = load_urban(EXTRA_LINKS), load_urban(dict(reversed(EXTRA_LINKS.items())))
    order = [scenario.link_names.index(name) for name in reordered.link_names]
    simulation = vecsim.Simulation(scenario, "eaeo")
    simulation.env.run(until=0.203)
    observation = simulation.observe()
    expected = Features(scenario)(observation)
    link_features = expected[:-1].reshape(3, -1)[:, 12:].reshape(3, 6, 2)
    queued_bits = np.where([0, 0, 1, 1, 0, 0], observation.link_bits, observation.link_bits.sum(axis=0))
    np.testing.assert_allclose(link_features[..., 0], 4 * queued_bits / scenario.mean_link_rates / 0.03, rtol=1e-6)
    for field in observation.link_bits, observation.link_rate:
        field[...] = field[:, order]
    features = Features(reordered)(observation)
    assert (features[:-1].reshape(3, -1)[:, 12:].reshape(3, 6, 2) == link_features[:, order]).all()
    assert features[-1] == expected[-1]
    splits = [Actions(variant)(np.zeros(22)).link_split for variant in (scenario, reordered)]
    np.testing.assert_allclose(splits[0][:, order], splits[1])


def test_objective_charges_each_links_price():
    scenario = load_urban(EXTRA_LINKS).replace({"cost.energy": 0})
    trajectory = record_trajectory(create_setup(scenario, "eaeo"), 0)
    rewards, _ = trajectory.compute_rewards(Objective(scenario, ObjectiveOptions(V=0, penalty_weight=0)))
    data_costs = trajectory.observations.arrived_bits.sum(axis=1) / 6 * (10 + 30 + 1) / 1e6 / scenario.slot
    np.testing.assert_allclose(-rewards * vecsim.scenario.loads.compute_cost_scale(scenario), data_costs)


@pytest.mark.parametrize("name", ["sac", "lysac"])
def test_learner_trains_with_a_plugin_link_and_its_directory_runs(name, short_evaluations):
    scenario = load_urban({"optical": {"model": "flickering", "price": 1}}, plugins=[Flickering])
    training = {"updates": 2, "snapshots": 1, "batch": 8, "environments": 4}
    vecsim.train(scenario, name, changes={"controller.training": training}, jobs=1, out="trained")
    assert vecsim.run(scenario, "trained", replications=1).summary["tasks"]["completed"] > 0
