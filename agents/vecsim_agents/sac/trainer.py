"""Stepping a vector environment into a replay buffer, and updating SAC from it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from vecsim import Snapshot, Training
from vecsim.control.learning import Arrays
from vecsim.core.arrays import Floats
from vecsim_agents.sac.learner import Batch, SoftActorCritic
from vecsim_agents.sac.settings import Settings
from vecsim_agents.torch_tools import use_one_thread

_WARMUP_BATCHES = 20  # collected before the first update


class Trainer:
    """The replay buffer keeps a reward's `terms` apart, and weighs them with `prices` when it is sampled.

    So prices can change as learning goes on. By default the only term is the environment's reward.
    """

    def __init__(
        self,
        envs: VectorEnv,
        settings: Settings,
        training: Training,
        terms: Callable[[Floats, dict[str, Any]], Floats] = lambda rewards, info: rewards[:, None],
        prices: ArrayLike = (1.0,),
    ) -> None:
        self._envs, self._settings, self._terms, self.prices = envs, settings, terms, np.array(prices, float)
        features, actions = flatdim(envs.single_observation_space), flatdim(envs.single_action_space)
        self.learner = SoftActorCritic(features, actions, settings, training.seed, training.device)
        self._training = training
        self.steps = self._stored = 0
        if training.resumed:
            self.learner.set_state(training.resumed.state)
            self.steps, self.prices = training.resumed.steps, training.resumed.state["prices"].copy()
        self.noise_scales = torch.ones(envs.num_envs, 1, device=self.learner.device)  # 0 for a greedy environment
        self._columns = [features, actions, len(self.prices), features, 1]
        self._replay = np.empty((settings.replay, sum(self._columns)), np.float32)
        self._rng = np.random.default_rng([training.seed, self.steps])
        self._features, _ = envs.reset(seed=int(self._rng.integers(2**62)))
        self._resetting = np.zeros(envs.num_envs, bool)

    def generate_snapshots(self) -> Iterator[Snapshot]:
        """Train, and yield `settings.snapshots` evenly spaced snapshots, or one when the budget is exhausted."""
        settings, learner = self._settings, self.learner
        with use_one_thread():
            while learner.updates < settings.updates:
                update_limit = min(learner.updates + -(-settings.updates // settings.snapshots), settings.updates)
                while learner.updates < update_limit:
                    self._run_cycle(update_limit)
                    if self._training.is_over_budget():
                        break
                state: Arrays = learner.get_state() | {"prices": self.prices.copy()}
                yield Snapshot(learner.export_actor_weights(), state, self.steps, learner.updates / settings.updates)

    def _run_cycle(self, update_limit: int) -> None:
        for _ in range(self._settings.steps_per_cycle):
            self._collect_transitions()
        if self._stored >= _WARMUP_BATCHES * self._settings.batch:
            for _ in range(min(self._settings.updates_per_cycle, update_limit - self.learner.updates)):
                self.learner.update_networks(self._sample_batch())

    def _collect_transitions(self) -> None:
        with torch.no_grad():
            features = torch.as_tensor(self._features, device=self.learner.device)
            actions = self.learner.sample_actions(features, self.noise_scales)[0].cpu().numpy()
        next_features, rewards, terminated, truncated, info = self._envs.step(actions)
        if (is_transition := ~self._resetting).any():  # the step after an episode's end only resets
            rows = np.column_stack([self._features, actions, self._terms(rewards, info), next_features, ~terminated])[
                is_transition
            ]
            self._replay[(self._stored + np.arange(len(rows))) % len(self._replay)] = rows
            self._stored, self.steps = self._stored + len(rows), self.steps + len(rows)
        self._features, self._resetting = next_features, terminated | truncated

    def _sample_batch(self) -> Batch:
        rows = self._replay[self._rng.integers(min(self._stored, len(self._replay)), size=self._settings.batch)]
        features, actions, terms, next_features, continues = torch.as_tensor(rows, device=self.learner.device).split(
            self._columns, 1
        )
        return Batch(features, actions, terms @ terms.new_tensor(self.prices), next_features, continues[:, 0])
