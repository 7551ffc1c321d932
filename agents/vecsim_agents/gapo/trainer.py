"""PPO (Schulman et al., 2017) on the vector environment."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vecsim import Snapshot, Training
from vecsim.envs.graph import Graph, GraphFeatures, estimate_finishes
from vecsim.envs.offloading import OffloadingVectorEnv
from vecsim.scenario.roads.backhaul import list_target_names
from vecsim_agents.gapo.congestion_penalty import compute_queue_growth
from vecsim_agents.gapo.policy import Action, Policy
from vecsim_agents.gapo.settings import Settings
from vecsim_agents.torch_tools import export_state, resolve_device, to_tensors, use_one_thread

_MINIMUM_SCALE = 0.3  # in units of a mean task's time on its vehicle
_KNEE = 2.0
_VALUE_WEIGHT, _MAXIMUM_GRADIENT_NORM = 0.25, 1.0


class Rollout(NamedTuple):
    graph: Graph[Tensor]
    action: Action
    log_probability: Tensor
    value: Tensor
    returns: Tensor


class Trainer:
    def __init__(self, settings: Settings, training: Training) -> None:
        self._settings, self._training, self._device = settings, training, resolve_device(training.device)
        self._envs = OffloadingVectorEnv(training.scenario, settings.environments)
        self._unit = GraphFeatures(training.scenario).unit
        torch.manual_seed(training.seed)
        self.policy = Policy(settings.encoder, settings.partial, len(list_target_names(training.scenario))).to(
            self._device
        )
        self._optimiser = torch.optim.Adam(self.policy.parameters(), settings.rate, fused=True)
        self._completed_iterations = 0
        if resumed := training.resumed:
            self.policy.load_state_dict(to_tensors(resumed.state))
            self._completed_iterations = round(resumed.share_done * settings.iterations)
        self._observation, _ = self._envs.reset(seed=training.seed + self._completed_iterations * 2**32)

    def generate_snapshots(self) -> Iterator[Snapshot]:
        settings = self._settings
        with use_one_thread():
            for iteration in range(self._completed_iterations + 1, settings.iterations + 1):
                self._optimiser.param_groups[0]["lr"] = settings.rate * (1.02 - iteration / settings.iterations)
                self._update_policy(self.collect_rollout())
                is_due = iteration * settings.snapshots % settings.iterations < settings.snapshots
                if is_due or self._training.is_over_budget():
                    weights, steps = export_state(self.policy), iteration * settings.steps * settings.environments
                    yield Snapshot(weights, weights, steps, iteration / settings.iterations)

    @torch.no_grad()
    def collect_rollout(self) -> Rollout:
        """A decision's return is its task's delay, plus a penalty for the later tasks that it delays.

        Each is relative to the earliest estimated finish, so that rare long queues do not dominate the gradient.
        """
        settings, unit = self._settings, self._unit
        steps: list[tuple[Any, ...]] = []
        baselines, is_over = [], False
        while len(steps) < settings.steps and not is_over:
            graph, situations = Graph(**to_tensors(self._observation, self._device)), self._envs.situations
            output = self.policy(graph)
            steps.append((*graph, *output.action, output.log_probability, output.value))
            target, share, ratio = (part.cpu().numpy() for part in output.action)
            on_route, at_site = compute_queue_growth(situations, target, share)
            penalty = (settings.backhaul_toll * on_route + settings.site_toll * at_site) / unit
            baselines.append((penalty, estimate_finishes(situations)[1].min(axis=1)))
            self._observation, _, _, truncated, _ = self._envs.step(
                {"target": target, "ratios": np.stack([share, ratio], axis=1)}
            )
            is_over = truncated[0]
        (penalties, earliest_finish), delays = np.stack(baselines, axis=1), self._envs.final_delays(len(steps))
        excess = (delays + penalties - earliest_finish) / (earliest_finish + _MINIMUM_SCALE * unit)
        returns = torch.tensor(-_KNEE * np.arcsinh(excess.ravel() / _KNEE), dtype=torch.float32, device=self._device)
        if is_over or np.median(delays) > unit:  # the backlog of a policy slower than local execution diverges
            self._observation, _ = self._envs.reset()
        columns = [torch.cat(column) for column in zip(*steps, strict=True)]
        return Rollout(Graph(*columns[:4]), Action(*columns[4:7]), columns[7], columns[8], returns)

    def _update_policy(self, rollout: Rollout) -> None:
        settings, advantages = self._settings, rollout.returns - rollout.value
        advantage_std = advantages.std().nan_to_num(1.0) + 1e-6
        advantages = (advantages - advantages.mean()) / advantage_std
        for _ in range(settings.epochs):
            for indices in torch.randperm(len(advantages)).split(settings.batch):
                graph, action = (
                    Graph(*(part[indices] for part in rollout.graph)),
                    Action(*(part[indices] for part in rollout.action)),
                )
                output = self.policy(graph, action)
                ratio = (output.log_probability - rollout.log_probability[indices]).exp()
                clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
                objective = torch.min(ratio * advantages[indices], clipped * advantages[indices])
                probabilities = output.target_probabilities
                # A Beta's entropy is never positive, so one joint bonus would favour running locally.
                objective += settings.target_entropy_bonus * -(
                    probabilities * probabilities.clamp(min=1e-12).log()
                ).sum(dim=-1)
                objective += settings.ratio_entropy_bonus * output.ratio_entropy
                error = (output.value - rollout.returns[indices]) / advantage_std
                self._optimiser.zero_grad()
                (_VALUE_WEIGHT * error.square() - objective).mean().backward()
                torch.nn.utils.clip_grad_norm_(self.policy.parameters(), _MAXIMUM_GRADIENT_NORM)
                self._optimiser.step()
