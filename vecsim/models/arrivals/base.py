"""The base class of arrival processes."""

import math
from collections.abc import Iterator
from typing import ClassVar

from vecsim.core.arrays import Floats, Record
from vecsim.models.base import Model
from vecsim.models.disturbance import Disturbance
lazy from vecsim.models.arrivals.envelope import EntryOffset, Envelope
lazy from vecsim.models.arrivals.sampling import sample_arrival_statistics

REGULAR_DISPERSION = 0.25  # below this index of dispersion, the phase of a source persists for several periods


class ArrivalModel(Model):
    """When each vehicle generates the tasks of one type. `tasks.NAME.source` selects it.

    Attributes:
        state_size: The length of the `state` array of each vehicle and type.
    """

    kind: ClassVar[str] = "arrival process"
    kernel_name: ClassVar[str] = "draw_interarrival"
    state_size: ClassVar[int] = 0
    has_timer: ClassVar[bool] = True  # False if its arrivals are thinned from the shared Poisson stream
    has_random_phase: ClassVar[bool] = False  # whether each vehicle keeps one random phase for a whole replication

    def draw_interarrival(self, rate: float, state: Floats, stream: Record) -> float:
        """Kernel: return the seconds from one task of a vehicle to its next, with a long-run mean of 1 / `rate`.

        Args:
            rate: The task type's mean rate for one vehicle, per second.
            state: `state_size` floats, initially zero, that the kernel may modify.
            stream: The random stream, for `draw_uniform` and the other draw functions.
        """
        raise NotImplementedError

    def draw_first_arrival(self, rate: float, state: Floats, stream: Record) -> float:
        """Optional kernel: return the seconds until a vehicle's first task. The default is `draw_interarrival`."""
        return self.draw_interarrival(rate, state, stream)

    @property
    def peak_factor(self) -> float:
        """The rate of the Poisson stream that is thinned to this process, over the mean rate. Zero with a timer."""
        return 0.0 if self.has_timer else 1.0

    def list_disturbances(self, rate: float, utilisation: float, vehicle_count: float) -> Iterator[Disturbance]:
        """Yield what this process adds to the variability of Poisson arrivals at one queue.

        By default the kernel is sampled. Override this if its bursts are too rare to occur in 4 million arrivals.

        Args:
            rate: The mean rate of one vehicle, per second.
            utilisation: The fraction of the queue's capacity that this task type uses.
            vehicle_count: The number of vehicles that share the queue.
        """
        if self.has_kernel and rate:
            _, dispersion, correlation_s, _ = sample_arrival_statistics(self, rate)
            burst_s = (dispersion - 1) / rate / vehicle_count  # the tasks of one burst, in seconds of all traffic
            yield Disturbance(f"{self.model} arrivals", correlation_s + utilisation * burst_s, utilisation**2 * burst_s)

    def compute_envelope(self, rate: float, offset: EntryOffset) -> Envelope:
        """Return the envelope of one vehicle with this mean `rate`. A model that has delay bounds defines it."""
        raise NotImplementedError

    def get_phase_memory(self, rate: float) -> float:
        """Return the seconds for which a vehicle with this mean `rate` keeps the phase of near-periodic arrivals.

        It is zero for irregular arrivals, and infinite for periodic ones. By default the kernel is sampled, unless
        the class defines `list_disturbances`.
        """
        if self.has_random_phase:
            return math.inf
        is_sampled = self.has_kernel and type(self).list_disturbances is ArrivalModel.list_disturbances
        return sample_arrival_statistics(self, rate).phase_memory_s if is_sampled and rate else 0.0
