"""Soft actor-critic with two critics and a learned temperature (Haarnoja et al., 2018)."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vecsim.control.learning import Arrays
from vecsim_agents.sac.settings import Settings
from vecsim_agents.torch_tools import resolve_device, to_array

_LOG_STD_RANGE = (-5.0, 1.0)


class Batch(NamedTuple):
    features: Tensor
    actions: Tensor
    rewards: Tensor
    next_features: Tensor
    continues: Tensor  # 0 only where the episode truly ended; a time limit is not an end


class Perceptrons(nn.Module):
    """`copies` networks with two hidden layers, computed as one."""

    def __init__(self, sizes: list[int], copies: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in itertools.pairwise(sizes):
            self.weights.append((torch.rand(copies, inputs, outputs, generator=generator) * 2 - 1) / math.sqrt(inputs))
            self.biases.append(torch.zeros(copies, 1, outputs))
        self._layers = list(zip(self.weights, self.biases, strict=True))  # a ParameterList is slow to iterate

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs.expand(len(self._layers[0][0]), *inputs.shape)
        for weight, bias in self._layers[:-1]:
            values = torch.baddbmm(bias, values, weight).relu_()
        return torch.baddbmm(self._layers[-1][1], values, self._layers[-1][0])


class SoftActorCritic:
    """Actions lie between -1 and 1."""

    def __init__(self, features: int, actions: int, settings: Settings, seed: int, device: str = "cpu") -> None:
        self.settings, self.device, self.updates = settings, resolve_device(device), 0
        generator, hidden = torch.Generator().manual_seed(seed), [settings.width] * 2
        self.actor = Perceptrons([features, *hidden, 2 * actions], 1, generator).to(self.device)
        self.critics = Perceptrons([features + actions, *hidden, 1], 2, generator).to(self.device)
        with torch.no_grad():  # start near the middle action
            self.actor.weights[-1] *= 0.1
            self.actor.biases[-1][..., actions:] = settings.first_log_spread
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = torch.tensor(
            math.log(settings.first_temperature), device=self.device, requires_grad=True
        )
        self.noise = torch.Generator(self.device).manual_seed(seed)
        self._actor_parameters = [*self.actor.parameters(), self.log_temperature]
        self._critic_parameters, self._target_parameters = (
            list(self.critics.parameters()),
            list(self.targets.parameters()),
        )
        self._actor_optimiser = torch.optim.Adam(self._actor_parameters, settings.actor_rate, fused=True)
        self._critic_optimiser = torch.optim.Adam(self._critic_parameters, settings.critic_rate, fused=True)

    def sample_actions(self, features: Tensor, noise_scale: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
        """Actions and their log-densities. A `noise_scale` of 0 gives the mean action."""
        mean, log_std = self.actor(features)[0].chunk(2, dim=1)
        log_std = log_std.clamp(*_LOG_STD_RANGE)
        noise = torch.randn(mean.shape, generator=self.noise, device=self.device) * noise_scale
        unsquashed = torch.addcmul(mean, log_std.exp(), noise)
        log_slope = 2 * (math.log(2) - unsquashed - functional.softplus(-2 * unsquashed))
        return unsquashed.tanh(), -(0.5 * noise.square() + 0.5 * math.log(2 * math.pi) + log_std + log_slope).sum(dim=1)

    def compute_values(self, critics: Perceptrons, features: Tensor, actions: Tensor) -> Tensor:
        """Both critics' values, by [critic, sample]."""
        return critics(torch.cat([features, actions], dim=1)).squeeze(2)

    def update_networks(self, batch: Batch) -> None:
        """Take one gradient step each on the critics, the actor and the temperature, and update the target critics."""
        settings, temperature = self.settings, self.log_temperature.detach().exp()
        rate_factor = 1 - (1 - settings.last_rate) * self.updates / settings.updates
        with torch.no_grad():
            actions, log_density = self.sample_actions(batch.next_features)
            future = (
                self.compute_values(self.targets, batch.next_features, actions).amin(dim=0) - temperature * log_density
            )
            target = batch.rewards + settings.discount * batch.continues * future
        critic_loss = (self.compute_values(self.critics, batch.features, batch.actions) - target).square().mean()
        _apply_gradient_step(
            critic_loss, self._critic_parameters, self._critic_optimiser, settings.critic_rate * rate_factor
        )

        actions, log_density = self.sample_actions(batch.features)
        actor_loss = (
            temperature * log_density - self.compute_values(self.critics, batch.features, actions).amin(dim=0)
        ).mean()
        temperature_loss = self.log_temperature * (-settings.entropy * actions.shape[1] - log_density.detach().mean())
        _apply_gradient_step(
            actor_loss + temperature_loss,
            self._actor_parameters,
            self._actor_optimiser,
            settings.actor_rate * rate_factor,
        )

        with torch.no_grad():
            for target_parameter, parameter in zip(self._target_parameters, self._critic_parameters, strict=True):
                target_parameter.lerp_(parameter, settings.target_rate)
        self.updates += 1

    def export_actor_weights(self) -> Arrays:
        """In the form that MeanActor takes."""
        weights = {f"weight{n}": to_array(weight[0]) for n, weight in enumerate(self.actor.weights)}
        return weights | {f"bias{n}": to_array(bias[0, 0]) for n, bias in enumerate(self.actor.biases)}

    def get_state(self) -> Arrays:
        """Return all parameters and optimiser moments, for `set_state`."""
        state = {f"tensor{n}": to_array(tensor) for n, tensor in enumerate(self._list_tensors())}
        for name, optimiser in self._get_optimisers().items():
            for index, moments in optimiser.state_dict()["state"].items():
                state |= {f"{name}.{index}.{key}": to_array(value) for key, value in moments.items()}
        return state | {"updates": to_array(torch.tensor(self.updates))}

    def set_state(self, state: Arrays) -> None:
        """Resume from the result of `get_state`."""
        with torch.no_grad():
            for n, tensor in enumerate(self._list_tensors()):
                tensor.copy_(torch.tensor(state[f"tensor{n}"]))
        for name, optimiser in self._get_optimisers().items():
            moments: dict[int, dict[str, Tensor]] = {}
            for _, index, key in (entry.split(".") for entry in state if entry.startswith(f"{name}.")):
                moments.setdefault(int(index), {})[key] = torch.tensor(state[f"{name}.{index}.{key}"])
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        self.updates = int(state["updates"])
        self.noise.manual_seed(self.noise.initial_seed() + self.updates)

    def _list_tensors(self) -> list[Tensor]:
        return [*self._actor_parameters, *self._critic_parameters, *self._target_parameters]

    def _get_optimisers(self) -> dict[str, torch.optim.Adam]:
        return {"actor": self._actor_optimiser, "critics": self._critic_optimiser}


def _apply_gradient_step(loss: Tensor, parameters: Sequence[Tensor], optimiser: torch.optim.Adam, rate: float) -> None:
    for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        parameter.grad = gradient
    optimiser.param_groups[0]["lr"] = rate
    optimiser.step()
