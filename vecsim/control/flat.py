"""Observations for compiled code, which takes their one flat array: passing each reading would cost too much."""

from typing import NamedTuple

import numpy as np

from vecsim.control.interface import Observation, get_observation_layout
from vecsim.core.arrays import Floats, Integers
from vecsim.core.errors import InputError
from vecsim.scenario import Scenario


class Offsets(NamedTuple):
    """Where each reading starts in `Observation.values`. One with two axes goes type by type."""

    time: int
    cost: int
    backlog_bits: int
    backlog_tasks: int
    arrived_bits: int
    completed: int
    missed: int
    slack: int
    cpu_share: int
    link_split: int
    link_bits: int
    link_rate: int
    due_work: int
    due_in: int

    @classmethod
    def from_scenario(cls, scenario: Scenario) -> Offsets:
        """Return the offsets for the task types and flows of `scenario`."""
        layout, length = get_observation_layout(len(scenario.tasks), len(scenario.flow_names))
        positions = np.arange(length)
        return cls(**{name: int(positions[index].min()) for name, (index, _) in layout.items()})


def find_link_readings(scenario: Scenario) -> Integers:
    """Return the indices in the engine's observation of all values but those of the `local` flow."""
    layout, length = get_observation_layout(len(scenario.tasks), len(scenario.flow_names))
    is_kept = Observation(np.ones(length), layout)
    for field in is_kept.link_split, is_kept.link_bits, is_kept.link_rate:
        field[:, len(scenario.links) :] = 0
    return np.flatnonzero(is_kept.values)


class ObservationReader:
    """Validates observations for kernels, which index them by one scenario's Offsets without bounds checks."""

    def __init__(self, scenario: Scenario) -> None:
        self._split_shape = len(scenario.tasks), len(scenario.flow_names)
        self._shape = (get_observation_layout(*self._split_shape)[1],)

    def read_one(self, observation: Observation) -> Floats:
        """Return the values of a single observation, contiguous. Raises InputError if they do not fit the scenario."""
        values = np.ascontiguousarray(observation.values, float)
        if values.shape != self._shape or observation.layout["link_split"][1] != self._split_shape:
            raise self._build_error(observation)
        return values

    def read_batch(self, observation: Observation) -> Floats:
        """Like `read_one`, but any leading axes are allowed, and the result has the shape [observation, value]."""
        values = np.ascontiguousarray(observation.values, float)
        if values.shape[-1:] != self._shape or observation.layout["link_split"][1] != self._split_shape:
            raise self._build_error(observation)
        return values.reshape(-1, *self._shape)

    def _build_error(self, observation: Observation) -> InputError:
        return InputError(
            f"the observation has (task types, links) = {observation.layout['link_split'][1]} and values of shape "
            f"{np.shape(observation.values)}, but this object was built for a scenario with {self._split_shape} and "
            f"{self._shape}. Build it from the scenario that is observed."
        )
