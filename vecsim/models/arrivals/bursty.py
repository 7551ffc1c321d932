"""On-off arrivals: the interrupted Poisson process."""

import math
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from vecsim.core.arrays import Floats
from vecsim.core.fields import KeyPathError, Period, Section
from vecsim.models.arrivals.base import ArrivalModel
from vecsim.models.base import register_model
from vecsim.models.capabilities import PER_VEHICLE_WITH_MGF, Capability
from vecsim.models.disturbance import Disturbance
lazy from vecsim.models.arrivals.envelope import LOG_WEIGHTS, EntryOffset, Envelope

_ENVELOPE_CELLS = 600


class Bursts(Section):
    """Each vehicle's source is on and off for exponential times, and keeps its mean rate."""

    on: Period = Field(0.1, description="The mean length of a burst.")
    off: Period = Field(0.9, description="The mean time between bursts.")

    @model_validator(mode="after")
    def _check_duty_cycle(self) -> Self:
        if self.off > 1000 * self.on:
            raise KeyPathError(("off",), "this is over the limit of 1,000 times `on`. Shorten it.")
        return self


@register_model("bursty")
class Bursty(ArrivalModel):
    """Poisson arrivals at `rate` * (1 + off / on) during bursts, and none between. The task's `bursts` sets both."""

    capabilities: ClassVar[Capability] = PER_VEHICLE_WITH_MGF
    has_timer: ClassVar[bool] = False

    _bursts: Bursts = PrivateAttr(default_factory=Bursts)

    def copy_with_bursts(self, bursts: Bursts) -> Self:
        """Return a copy that uses the `bursts` key of a task type."""
        model = self.model_copy()
        model._bursts = bursts
        return model

    @property
    def peak_factor(self) -> float:
        return 1 + self._bursts.off / self._bursts.on

    def list_disturbances(self, rate: float, utilisation: float, vehicle_count: float) -> Iterator[Disturbance]:
        # One source's burst lasts `on` seconds, and holds its tasks of a whole cycle.
        on, off = self._bursts.on, self._bursts.off
        variance = 2 * utilisation**2 * off**2 / (on + off) / vehicle_count
        yield Disturbance("bursty sources", on + utilisation * (on + off) / vehicle_count, variance)

    def compute_envelope(self, rate: float, offset: EntryOffset) -> Envelope:
        # From the on state, E exp(s N) after t seconds is a sum of two exponentials, whose rates are the eigenvalues
        # of the chain's generator with the weighted arrival rate added. Offsets only smooth the intensity.
        on, off = self._bursts.on, self._bursts.off
        growth = rate * self.peak_factor * np.expm1(LOG_WEIGHTS)
        trace = growth - 1 / on - 1 / off
        distance = np.sqrt(trace**2 + 4 * growth / off)  # between the eigenvalues
        slope = np.where(trace > 0, (trace + distance) / 2, 2 * growth / off / (distance + abs(trace)))
        excess = np.maximum(growth - slope, 0) / distance + 1e-15 * growth / distance
        excess = np.minimum(excess, 1 / on / distance * (1 + 1e-12))

        def bound_from_on_state(seconds: Floats) -> Floats:
            return np.outer(seconds, slope) + np.log1p(-excess * np.expm1(-np.outer(seconds, distance)))

        shortest, longest = min(on, 1 / (rate * self.peak_factor)) / 1000, 20 * (on + off)
        edges = np.append(0, np.geomspace(shortest, longest, _ENVELOPE_CELLS))
        lines = Envelope(slope, 0 * slope, 2 * np.log1p(excess), is_cox=True)
        if (offset_s := offset.get_range()) < math.inf:
            # The eigenvector is 1 in the off state, and 1 + slope * off in the on state.
            stationary = np.log1p(slope * off / self.peak_factor) + slope * offset_s
            anywhere = stationary + math.log(self.peak_factor)
            inside = np.minimum(np.log1p(excess) + np.log1p(slope * off) + slope * offset_s, anywhere)
            lines = lines._replace(martingale_intercepts=np.array([stationary, inside, anywhere]))
        return lines.add_tables(rate, edges, bound_from_on_state(edges[1:]), 2 * bound_from_on_state(edges[1:] / 2))
