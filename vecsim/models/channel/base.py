"""The base class of channel models."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.models.base import Model
from vecsim.models.capabilities import PER_VEHICLE, Capability
from vecsim.models.channel import path_loss
from vecsim.models.sampling import KernelSampler


class Propagation(NamedTuple):
    """The keys of a link that a channel model may read."""

    frequency: float  # Hz
    heights: tuple[float, float]  # of the site's and the vehicle's antennas, in metres
    line_of_sight: str
    shadowing: bool


class ChannelModel(Model):
    """The path loss between a vehicle and a site. `links.NAME.path_loss` selects it.

    The mean SINR is the link budget less this loss. A plug-in model has no shadowing and no line-of-sight state.
    """

    kind: ClassVar[str] = "channel model"
    kernel_name: ClassVar[str] = "compute_path_loss"
    kernel_capabilities: ClassVar[Capability] = PER_VEHICLE
    uses_link_budget: ClassVar[bool] = True  # False if the link's `sinr` key gives the SINR
    formula_index: ClassVar[int] = path_loss.POWER_LAW  # of the engine's 3GPP formula; zero if there is none

    def compute_path_loss(self, distance: float, frequency: float) -> float:
        """Kernel: return the loss in decibels.

        Args:
            distance: The ground distance in metres.
            frequency: The carrier frequency in hertz.
        """
        raise NotImplementedError

    def compute_median_loss(self, distance: float, propagation: Propagation) -> float:
        """Return the loss in decibels at `distance` metres, without shadowing."""
        return KernelSampler(self).call(self.compute_path_loss, distance, propagation.frequency, minimum=-math.inf)

    def sample_losses(self, distances: Floats, propagation: Propagation, sight: Floats, shadow: Floats) -> Floats:
        """Return the loss in decibels at each of `distances`, given uniform draws for line of sight and shadowing."""
        unique_distances, indices = np.unique(distances, return_inverse=True)
        return np.array([self.compute_median_loss(each, propagation) for each in unique_distances.tolist()])[indices]

    def get_correlation_distance(self, propagation: Propagation) -> float:
        """Return the correlation distance in metres of the random fields of one replication. Zero if it has none."""
        return 0.0
