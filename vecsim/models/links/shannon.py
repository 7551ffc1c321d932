"""A link that sends at the Shannon capacity. It is the model of the `mmwave` preset."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from vecsim.core.arrays import Floats
from vecsim.core.fields import KeyPathError, Length
from vecsim.models.base import register_model
from vecsim.models.disturbance import Disturbance
from vecsim.models.field_types import Frequency, Ratio
from vecsim.models.links.base import LinkModel, Nakagami


@register_model("shannon")
class ShannonLink(LinkModel):
    """One queue for all types, at `bandwidth` * log2(1 + gain * SINR), with Nakagami block fading (Eq. 4)."""

    has_shannon_rate: ClassVar[bool] = True

    range: Length = 300.0
    sinr: Ratio | None = Field(None, description="The mean at 1 m under `power_law`, in dB or marked `linear`.")
    bandwidth: Frequency = Field(description="The channel's width.")
    frequency: Frequency = 28e9
    antenna_gain: Ratio = 1000.0
    nakagami_m: Nakagami = Field(3.0, description="The fading gain is Gamma(m, 1/m).")

    @model_validator(mode="after")
    def _check_power_law_keys(self) -> Self:
        if self.channel_model.uses_link_budget and self.sinr is not None:
            raise KeyPathError(("sinr",), f"`path_loss: {self.path_loss}` takes no `sinr`. Remove it.")
        if not self.channel_model.uses_link_budget and self.path_loss_exponent is None:
            raise KeyPathError(("path_loss_exponent",), "this key is missing. Add it, or choose a `path_loss` model.")
        return self

    def capacity(self, gain: Any) -> Any:
        """Return the rate in bit/s at a power gain, or at each of an array of them."""
        return self.bandwidth * np.log1p(gain * self.mean_sinr) / math.log(2)

    def get_mean_rate(self, task_type: str) -> float:
        return self.capacity_moments[0]

    @cached_property
    def capacity_moments(self) -> tuple[float, float]:
        """The mean and the standard deviation of a block's capacity, in bit/s."""
        # The density of ln(gain) is smooth and falls fast, so the trapezoid rule is exact to rounding.
        m = self.nakagami_m
        log_gain = np.linspace(-40 / m - 9 / math.sqrt(m), math.log1p(40 / m + 9 / math.sqrt(m)), 2000)
        density = np.exp(m * (log_gain - np.expm1(log_gain)))
        capacities = self.capacity(np.exp(log_gain))
        mean = float(np.average(capacities, weights=density))
        return mean, math.sqrt(np.average((capacities - mean) ** 2, weights=density))

    def compute_block_rates(self, sinrs: Floats, task_type: str) -> Floats:
        return self.capacity(sinrs / self.mean_sinr)

    def compute_relative_rates(self, sinrs: Floats, nominal_link: Self) -> Floats:
        gains = self.list_fading_gains()
        return np.log1p(np.outer(sinrs, gains)).mean(axis=1) / np.log1p(nominal_link.mean_sinr * gains).mean()

    def list_disturbances(self, utilisation: float, vehicle_count: float, largest_bits: float) -> Iterator[Disturbance]:
        rates = self.capacity(self.list_fading_gains())
        yield Disturbance("fading", self.coherence, self.coherence * float(rates.var() / rates.mean() ** 2))
