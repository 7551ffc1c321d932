"""The default reward: cost and measured misses."""

import numpy as np
from numpy.typing import ArrayLike

from vecsim.control import Observation
from vecsim.core.arrays import Floats
from vecsim.scenario import Scenario
from vecsim.scenario.loads import compute_cost_scale


class MissReward:
    """Minus the slot's cost, over the lower bound on a slot's cost, and minus a price for each miss.

    `price` is what the types lose together when each misses exactly its epsilon.
    """

    def __init__(self, scenario: Scenario, price: ArrayLike = 0.3) -> None:
        self.cost_unit = compute_cost_scale(scenario) * scenario.slot
        self.allowed_misses = np.maximum(scenario.task_rates * scenario.per_type("epsilon") * scenario.slot, 1e-30)
        self.miss_prices = np.asarray(price) / len(scenario.tasks) / self.allowed_misses

    def __call__(self, observation: Observation) -> Floats:
        return -observation.cost / self.cost_unit - observation.missed @ self.miss_prices
