"""Any controller's run, measured by LySAC's objective."""

from typing import NamedTuple

import numpy as np

from vecsim import Decision, Observation
from vecsim.control import Setup
from vecsim.control.interface import get_observation_layout
from vecsim.core.arrays import Floats
from vecsim.engine.measurements import Measurements
from vecsim.simulation.control_loop import count_slots
from vecsim.simulation.core import SimulationCore
from vecsim_agents.lysac.objective import Objective


class Trajectory(NamedTuple):
    """What a controller observed and decided, with a leading axis of slots."""

    observations: Observation
    cpu_shares: Floats
    splits: Floats
    measured: Measurements

    def compute_rewards(self, objective: Objective) -> tuple[Floats, Floats]:
        """Each slot's reward, and each type's bound in it."""
        return objective.evaluate_slots(self.observations.values, self.cpu_shares, self.splits)


class _Recorder:
    def __init__(self, setup: Setup, replica: int) -> None:
        self._controller = setup.start_controllers(replica)[0][0]
        self.slots: list[tuple[Floats, Floats, Floats]] = []

    def decide(self, observation: Observation) -> Decision:
        cpu_share, split = decision = self._controller.decide(observation)
        self.slots.append((observation.values, np.array(cpu_share, float), np.array(split, float, ndmin=2)))
        return decision


def record_trajectory(setup: Setup, replica: int) -> Trajectory:
    """Simulate one replica of a one-site `setup`, and return every slot's observation and decision."""
    recorder, shape = _Recorder(setup, replica), setup.scenario.mean_link_rates.shape
    measured = SimulationCore(setup.with_controller(recorder), replica, quiet=True).finish()
    values, cpu_shares, splits = map(np.array, zip(*recorder.slots[: count_slots(setup.scenario)], strict=True))
    layout, _ = get_observation_layout(*shape, batched=True)
    return Trajectory(
        Observation(values, layout), cpu_shares, np.broadcast_to(splits, (len(splits), *shape)).copy(), measured
    )
