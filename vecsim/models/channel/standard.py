"""What the channel models of 3GPP TR 38.901 and TR 37.885 share. `path_loss` has their formulas."""

import functools
from typing import ClassVar

import numpy as np
lazy from scipy.special import ndtri

from vecsim.core.arrays import Floats
from vecsim.models.capabilities import PER_VEHICLE_WITH_MGF, Capability
from vecsim.models.channel import path_loss
from vecsim.models.channel.base import ChannelModel, Propagation

_TABLE_DISTANCES = np.geomspace(1, 1e5, 120)


class StandardChannel(ChannelModel):
    """A path loss with and without a line of sight, and log-normal shadowing."""

    capabilities: ClassVar[Capability] = PER_VEHICLE_WITH_MGF

    def compute_median_loss(self, distance: float, propagation: Propagation) -> float:
        """Return the loss without shadowing, with the decibels weighted by the probability of a line of sight."""
        probability, los_loss, nlos_loss = _compute_states(self.formula_index, distance, propagation)
        return probability * los_loss + (1 - probability) * nlos_loss

    def sample_losses(self, distances: Floats, propagation: Propagation, sight: Floats, shadow: Floats) -> Floats:
        probability, los_loss, nlos_loss = (
            np.interp(np.log(distances), np.log(_TABLE_DISTANCES), column)
            for column in _tabulate_states(self.formula_index, propagation)
        )
        los_deviation, nlos_deviation = path_loss.SHADOW_DECIBELS[self.formula_index]
        deviates = ndtri(shadow) * propagation.shadowing
        return np.where(sight < probability, los_loss + los_deviation * deviates, nlos_loss + nlos_deviation * deviates)

    def get_correlation_distance(self, propagation: Propagation) -> float:
        shadow_m = max(path_loss.SHADOW_METRES[self.formula_index]) * propagation.shadowing
        return max(shadow_m, path_loss.SIGHT_METRES * (propagation.line_of_sight == "random"))


def _compute_states(formula_index: int, distance: float, propagation: Propagation) -> tuple[float, float, float]:
    """Return the probability of a line of sight, and the loss in decibels with and without one."""
    frequency, heights, line_of_sight, _ = propagation
    los_loss, nlos_loss = (
        path_loss.compute_path_loss(formula_index, has_los, distance, frequency / 1e9, *heights)
        for has_los in (True, False)
    )
    if line_of_sight != "random":
        return float(line_of_sight == "always"), los_loss, nlos_loss
    if formula_index >= path_loss.V2V_URBAN:
        nlos_loss = los_loss + path_loss.compute_blocker_loss(distance, *heights, 0.0)
    return path_loss.compute_los_probability(formula_index, distance), los_loss, nlos_loss


@functools.cache
def _tabulate_states(formula_index: int, propagation: Propagation) -> Floats:
    return np.transpose([_compute_states(formula_index, each, propagation) for each in _TABLE_DISTANCES.tolist()])
