"""Equal allocation and equal offloading, a baseline of Wu et al. (section V-B)."""

import numpy as np

from vecsim import Controller, Decision, Observation, Scenario
from vecsim.core.arrays import Floats


def make_equal_split(scenario: Scenario) -> Floats:
    """Return a link split of shape [type, link] with equal entries."""
    return np.full((len(scenario.tasks), len(scenario.link_names)), 1 / len(scenario.link_names))


class Eaeo(Controller):
    """Shares the whole CPU equally among the types, and each type's tasks equally among the links."""

    fixed_cpu = fixed_split = True

    def reset(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._decision = Decision(np.full(len(scenario.tasks), 1 / len(scenario.tasks)), make_equal_split(scenario))

    def decide(self, observation: Observation) -> Decision:
        return self._decision
