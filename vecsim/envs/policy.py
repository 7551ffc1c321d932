"""An agent from the Gymnasium environment, as a controller."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from vecsim.control import Controller, Decision, Observation
from vecsim.core.arrays import Floats
from vecsim.envs.actions import ActionDecoder, Actions
from vecsim.envs.features import Features
from vecsim.scenario import Scenario


class Policy(Controller):
    """`act` maps the environment's observation to its action. Pass any `observation` or `actions` that it had."""

    def __init__(
        self,
        act: Callable[[Floats], ArrayLike],
        observation: Callable[[Observation], ArrayLike] | None = None,
        actions: ActionDecoder | None = None,
    ) -> None:
        self._act, self._overrides = act, (observation, actions)

    def reset(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._features, self._actions = (
            self._overrides[0] or Features(scenario),
            self._overrides[1] or Actions(scenario),
        )

    def decide(self, observation: Observation) -> Decision:
        return self._actions(self._act(np.asarray(self._features(observation), np.float32)))
