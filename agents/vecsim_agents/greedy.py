"""Longest queue first, a baseline of Wu et al. (section V-B)."""

import numpy as np

from vecsim import Controller, Decision, Observation, Scenario
from vecsim_agents.eaeo import make_equal_split


class Greedy(Controller):
    """Gives the whole CPU to the type with the most bits at the server, the first on a tie. Links share equally."""

    fixed_split = True

    def reset(self, scenario: Scenario, rng: np.random.Generator) -> None:
        split = make_equal_split(scenario)
        self._decision_by_type = [Decision(cpu_share, split) for cpu_share in np.eye(len(scenario.tasks))]

    def decide(self, observation: Observation) -> Decision:
        return self._decision_by_type[observation.backlog_bits.argmax()]
