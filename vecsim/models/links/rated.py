"""What the links with a nominal `rate` share."""

from collections.abc import Iterator, Mapping
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from vecsim.core.arrays import Floats
from vecsim.models.capabilities import PER_VEHICLE_WITH_MGF, Capability
from vecsim.models.disturbance import Disturbance
from vecsim.models.field_types import Ratio
from vecsim.models.links.base import LinkModel


class RatedLink(LinkModel):
    """A link that sends at its `rate` while the SINR is at least `required_sinr`."""

    key_capabilities: ClassVar[Mapping[str, Capability]] = {
        **LinkModel.key_capabilities,
        **dict.fromkeys(["bandwidth", "nakagami_m", "coherence", "sinr", "required_sinr"], PER_VEHICLE_WITH_MGF),
    }
    # Declaring these as class variables removes the inherited keys.
    distance: ClassVar[None] = None  # type: ignore[misc]
    path_loss_exponent: ClassVar[None] = None  # type: ignore[misc]

    sinr: Ratio = Field(100.0, description="The mean at any distance, unless there is a `path_loss` model.")
    required_sinr: Ratio = Field(10.0, description="Below this, the rate falls in proportion to log(1 + SINR).")

    def compute_relative_rates(self, sinrs: Floats, nominal_link: Self) -> Floats:
        return self._compute_faded_rates(sinrs).mean(axis=1)

    def compute_block_rates(self, sinrs: Floats, task_type: str) -> Floats:
        return self.get_mean_rate(task_type) * self._compute_rate_fractions(sinrs)

    def list_disturbances(self, utilisation: float, vehicle_count: float, largest_bits: float) -> Iterator[Disturbance]:
        if self.nakagami_m:
            rates = self._compute_faded_rates(np.array([self.sinr]))
            yield Disturbance("fading", self.coherence, self.coherence * float(rates.var() / rates.mean() ** 2))

    def _compute_faded_rates(self, sinrs: Floats) -> Floats:
        """Return the fraction of `rate` by [mean SINR, equally likely fading gain]."""
        return self._compute_rate_fractions(np.outer(sinrs, self.list_fading_gains()))

    def _compute_rate_fractions(self, sinrs: Floats) -> Floats:
        return np.minimum(np.log1p(sinrs) / np.log1p(self.required_sinr), 1)
