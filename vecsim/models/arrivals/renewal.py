"""Renewal arrivals: independent interarrival times from any distribution, or a cycle of them."""

import functools
import math
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from pydantic import PrivateAttr

from vecsim.core.arrays import Floats
from vecsim.core.distributions import Constant, Cycle, Discrete, Distribution
from vecsim.models.arrivals.base import REGULAR_DISPERSION, ArrivalModel
from vecsim.models.base import register_model
from vecsim.models.capabilities import PER_VEHICLE_WITH_MGF, Capability
from vecsim.models.disturbance import Disturbance
lazy from vecsim.models.arrivals.envelope import EntryOffset, Envelope
lazy from vecsim.models.arrivals.periodic_envelope import compute_periodic_envelope
lazy from vecsim.models.arrivals.renewal_envelope import compute_renewal_envelope

_LONGEST_RESOLVED_GAP = 1e9  # seconds; longer than any run
_UNRESOLVED_GAP = 1e18  # stands for every longer gap
_FINEST_LATTICE = 1e-3  # of the mean gap


@register_model("renewal")
class Renewal(ArrivalModel):
    """Each vehicle draws the time to its next task from the type's `interarrival`. It starts in equilibrium."""

    capabilities: ClassVar[Capability] = PER_VEHICLE_WITH_MGF

    _interarrival: Distribution = PrivateAttr(Constant(1.0))

    def copy_with_interarrival(self, interarrival: Distribution) -> Self:
        """Return a copy that uses the `interarrival` key of a task type."""
        model = self.model_copy()
        model._interarrival = interarrival
        return model

    def compute_idle_fraction(self, seconds: float) -> float:
        """Return the probability that a vehicle has no task in an interval of `seconds`."""
        gaps, probabilities = compute_length_biased_gaps(self._interarrival)
        return float(probabilities @ (1 - seconds / np.maximum(gaps, seconds)))

    def list_disturbances(
        self, rate: float, utilisation: float, vehicle_count: float, idle_fraction: float = 0.0
    ) -> Iterator[Disturbance]:
        """As for any arrival process, after capping the gaps in which vehicles spend `idle_fraction` of their time."""
        if isinstance(self._interarrival, Cycle):
            excess_s, long_gap_count = self._interarrival.find_largest_excursion()
            excess_count = excess_s * rate  # the short gaps make up for the long ones
            correlation_s = (len(self._interarrival.values) - long_gap_count) / rate - excess_s
        else:
            excess_count, correlation_s = self._describe_long_gaps(rate, idle_fraction)
        if excess_count > 1e-3:
            burst_s = excess_count / rate / vehicle_count  # the tasks of one burst, in seconds of all traffic
            yield Disturbance("renewal arrivals", correlation_s + utilisation * burst_s, utilisation**2 * burst_s)

    def compute_envelope(self, rate: float, offset: EntryOffset) -> Envelope:
        if self._interarrival.smallest == self._interarrival.largest:
            return compute_periodic_envelope(rate, offset)
        return compute_renewal_envelope(self._interarrival, offset)

    def get_phase_memory(self, rate: float) -> float:
        if _is_lattice(self._interarrival):
            return math.inf
        gaps, probabilities = compute_length_biased_gaps(self._interarrival)
        # The index of dispersion is Var[X] / E[X]^2, and it is also the variance that each gap adds to the phase.
        dispersion = float(probabilities @ gaps) * rate - 1
        if dispersion >= REGULAR_DISPERSION:
            return 0.0
        return 1 / (rate * dispersion) if dispersion > 1e-9 else math.inf

    def _describe_long_gaps(self, rate: float, idle_fraction: float) -> tuple[float, float]:
        """Return the index of dispersion minus 1, and the seconds in which it reaches half of its value."""
        gaps, probabilities = compute_length_biased_gaps(self._interarrival)
        cap = gaps[np.searchsorted(np.cumsum(probabilities[:-1]), 1 - idle_fraction)]
        gaps = np.minimum(gaps, cap)
        second_moments = np.cumsum(probabilities * gaps) * rate  # E[X^2] / E[X]^2, up to each gap
        return float(second_moments[-1]) - 2, float(gaps[np.searchsorted(second_moments, second_moments[-1] / 2)])


@functools.lru_cache(maxsize=256)
def compute_length_biased_gaps(interarrival: Distribution) -> tuple[Floats, Floats]:
    """Return the values and probabilities of the gap that covers a random instant. They must not be modified.

    A uniform fraction of that gap is the time to the first task in equilibrium. The values ascend, except that a cycle
    keeps its order. A continuous distribution is discretized so that this time has the exact distribution function at
    about 4,000 points, and a linear one between them.
    """
    mean = interarrival.average
    match interarrival:
        case Constant():
            return np.array([mean]), np.ones(1)
        case Cycle():
            return interarrival.capped_values, interarrival.capped_values / (mean * len(interarrival.values))
        case Discrete():
            return interarrival.atoms[0], np.prod(interarrival.atoms, axis=0) / mean
    largest, distances = min(interarrival.largest, _LONGEST_RESOLVED_GAP), mean * np.geomspace(1e-6, 1, 200)
    grids = np.linspace(0, 4 * mean, 1000), np.geomspace(mean / 1000, largest, 2600), mean - distances, mean + distances
    gaps, probabilities = interarrival.compute_atoms_on_grid(np.unique(np.minimum(np.concatenate(grids), largest)))
    probabilities = probabilities * gaps / mean
    if (remainder := 1 - probabilities.sum()) > 1e-9 and largest < interarrival.largest:
        return np.append(gaps, _UNRESOLVED_GAP), np.append(probabilities, remainder)
    return gaps, probabilities


def _is_lattice(interarrival: Distribution) -> bool:
    """Return whether a vehicle's arrivals stay on a grid, and so keep their phase on it."""
    if isinstance(interarrival, Constant | Cycle):
        return True
    if not isinstance(interarrival, Discrete):
        return False
    span_ns = math.gcd(*(round(gap * 1e9) for gap in interarrival.atoms[0].tolist()))
    return span_ns / 1e9 >= _FINEST_LATTICE * interarrival.average
