from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import vecsim
from tests.scenarios import URBAN
from vecsim.control.checkpoints import read_checkpoint, write_checkpoint
from vecsim_agents.sac.actor import MeanActor
from vecsim_agents.sac.settings import Settings
from vecsim_agents.sac.trainer import Trainer

QUICK = {"width": 32, "batch": 64, "snapshots": 1, "actor_rate": 3e-3, "critic_rate": 3e-3, "target_rate": 0.1}


class Toy(gymnasium.Env):
    """Episodes of one step. With `has_target`, the best action is the observation; otherwise every reward is 1."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, has_target, terminates=False):
        self.has_target, self.terminates = has_target, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self.state, {}

    def step(self, action):
        reward = -abs(action - self.state).item() if self.has_target else 1.0
        return self.state, reward, self.terminates, not self.terminates, {}


def train_on_toy(seed=1, has_target=True, terminates=False, **settings):
    envs = gymnasium.vector.SyncVectorEnv([lambda: Toy(has_target, terminates)] * 8)
    trainer = Trainer(envs, Settings(**QUICK | settings), vecsim.Training(None, seed))
    return trainer, list(trainer.generate_snapshots())[-1]


def test_it_learns_a_toy_task_and_the_compiled_actor_acts_as_torch_does():
    trainer, snapshot = train_on_toy(updates=600, discount=0.1)
    states = np.linspace(-0.7, 0.7, 15, dtype=np.float32)[:, None]
    actions = MeanActor(snapshot.weights)(states)
    assert abs(actions - states).max() < 0.1
    np.testing.assert_allclose(
        actions, trainer.learner.sample_actions(torch.tensor(states), 0.0)[0].detach(), atol=1e-5
    )


def test_it_repeats_under_a_seed():
    first, again, other = (train_on_toy(seed, updates=20)[1].weights["weight2"] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize(("terminates", "value"), [(False, 2), (True, 1)])
def test_it_bootstraps_at_a_time_limit_only(terminates, value):
    learner = train_on_toy(has_target=False, terminates=terminates, updates=400, discount=0.5, first_temperature=1e-4)[
        0
    ].learner
    assert learner.compute_values(learner.critics, torch.zeros(1, 1), torch.zeros(1, 1)).mean().item() == pytest.approx(
        value, abs=0.05
    )


def test_the_log_density_is_that_of_a_squashed_normal():
    learner = train_on_toy(updates=1)[0].learner
    actions, log_density = learner.sample_actions(states := torch.linspace(-1, 1, 50)[:, None])
    mean, log_std = learner.actor(states)[0].chunk(2, dim=1)
    distribution = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(mean, log_std.exp()), torch.distributions.TanhTransform()
    )
    torch.testing.assert_close(log_density, distribution.log_prob(actions).sum(dim=1), atol=1e-3, rtol=0)


def test_a_restored_learner_makes_the_same_update():
    (first, snapshot), (second, _) = train_on_toy(updates=20), train_on_toy(seed=2, updates=20)
    second.learner.set_state(snapshot.state)
    batch = first._sample_batch()
    for trainer in first, second:
        trainer.learner.noise.manual_seed(0)
        trainer.learner.update_networks(batch)
    assert all((first.learner.get_state()[name] == array).all() for name, array in second.learner.get_state().items())


def test_the_controller_decides_as_the_environments_parts_do():
    ours = vecsim.run(URBAN, "sac", duration=3)
    policy = vecsim.envs.Policy(MeanActor(read_checkpoint(ours.scenario.weights_file).arrays))
    assert vecsim.run(URBAN, policy, duration=3).summary["types"] == ours.summary["types"]


@pytest.mark.parametrize("changed", ["weight0", "weight1", "bias2"])
def test_weights_of_the_wrong_shape_are_refused(changed):
    scenario = vecsim.run(URBAN, "sac", duration=2).scenario
    arrays = read_checkpoint(scenario.weights_file).arrays
    write_checkpoint(Path("w.safetensors"), arrays | {changed: arrays[changed][1:]}, scenario)
    with pytest.raises(vecsim.InputError, match="weights"):
        vecsim.run(URBAN, "sac", changes={"controller.weights": "w.safetensors"})
