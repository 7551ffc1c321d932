"""GAPO's actor, and its training."""

import pytest
import torch

import vecsim
from tests.scenarios import MULTIHOP
from vecsim.envs.graph import Graph
from vecsim.results.verdicts import compute_penalised_delay
from vecsim_agents.gapo.policy import Action, Policy
from vecsim_agents.gapo.settings import Settings
from vecsim_agents.gapo.trainer import Trainer

CUT = {"events.0": {"fail": {"backhaul": ["C", "D"]}}}


@pytest.fixture(scope="module")
def policy_and_rollout():
    """A policy with large random weights, and its rollout on a network that is cut in two."""
    trainer = Trainer(Settings(environments=8, steps=50), vecsim.Training(vecsim.load(MULTIHOP, CUT), seed=1))
    for head in trainer.policy.query, trainer.policy.share_head:
        torch.nn.init.normal_(head[-1].weight, std=0.3)
    return trainer.policy, trainer.collect_rollout()


def test_a_masked_target_has_probability_zero(policy_and_rollout):
    policy, rollout = policy_and_rollout
    probabilities, mask = policy(rollout.graph).target_probabilities, rollout.graph.mask.bool()
    assert (~mask).sum() >= 3 * len(mask)
    assert (probabilities[~mask] == 0).all()
    assert (probabilities[mask] > 0).all()


def test_a_local_decision(policy_and_rollout):
    policy, rollout = policy_and_rollout
    mask = torch.zeros_like(rollout.graph.mask)
    mask[:, 0] = 1
    action = policy(rollout.graph._replace(mask=mask)).action
    assert [part.unique().tolist() for part in action] == [[0], [0], [1]]
    output = policy(rollout.graph, action)
    assert torch.allclose(output.log_probability, output.target_probabilities[:, 0].log(), atol=1e-5)
    (output.log_probability + output.ratio_entropy + output.value).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in policy.parameters())


def test_rescoring_gives_a_ratio_of_one(policy_and_rollout):
    policy, rollout = policy_and_rollout
    assert 0 < (rollout.action.target == 0).sum() < len(rollout.returns)
    ratio = (policy(rollout.graph, rollout.action).log_probability - rollout.log_probability).exp()
    assert ratio.detach().numpy() == pytest.approx(1, abs=1e-3)


def test_renumbering_sites_only_permutes_the_policy(policy_and_rollout):
    policy, (graph, action, *_) = policy_and_rollout
    order = torch.tensor([0, 5, 3, 8, 1, 2, 7, 4, 6])
    permuted = Graph(graph.task, graph.nodes[:, order], graph.edges[:, order][:, :, order], graph.mask[:, order])
    before, after = policy(graph, action), policy(permuted, Action(order.argsort()[action.target], *action[1:]))
    assert torch.allclose(before.target_probabilities[:, order], after.target_probabilities, atol=1e-5)
    assert torch.allclose(before.log_probability, after.log_probability, atol=1e-3)


def test_the_log_probability_is_a_density(policy_and_rollout):
    """Over both ratios, it integrates to the target's probability."""
    graph, policy = Graph(*(part[:1].repeat_interleave(10_000, 0) for part in policy_and_rollout[1].graph)), Policy()
    share, ratio = torch.cartesian_prod(*[(torch.arange(100) + 0.5) / 100] * 2).T
    target = graph.mask[0, 1:].argmax() + 1
    output = policy(graph, Action(target.expand(10_000), share, ratio))
    assert output.log_probability.exp().mean().item() == pytest.approx(
        output.target_probabilities[0, target].item(), rel=0.01
    )


def train_gapo(iterations, steps, duration, out):
    training = {"iterations": iterations, "snapshots": 1, "environments": 16, "steps": steps, "batch": 128}
    changes = {"duration": duration, "warmup": "1 s", "controller.training": training}
    return vecsim.train(MULTIHOP, "gapo", changes=changes, jobs=1, out=out).output_directory / "weights.safetensors"


def test_training_repeats():
    assert train_gapo(2, 16, "2 s", "a").read_bytes() == train_gapo(2, 16, "2 s", "b").read_bytes()


def test_training_learns():
    train_gapo(8, 150, "8 s", "a")
    runs = [vecsim.run(MULTIHOP, name, duration=10, seed=5).summary for name in ("a", "random")]
    assert compute_penalised_delay(runs[0]) < 0.7 * compute_penalised_delay(runs[1])


def test_shipped_weights_serve_another_network():
    changes = {
        "sites": {"spacing": "400 m"},
        "vehicles.highway.length": "4800 m",
        "vehicles.count": 60,
        "events.0.demand.site": 6,
    }
    gapo, baseline = (
        vecsim.run(MULTIHOP, name, duration=15, replications=4, changes=changes).summary
        for name in ("gapo", "least-loaded")
    )
    assert compute_penalised_delay(gapo) < compute_penalised_delay(baseline)
