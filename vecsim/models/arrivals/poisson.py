"""Poisson arrivals."""

from typing import ClassVar

import numpy as np

from vecsim.models.arrivals.base import ArrivalModel
from vecsim.models.base import register_model
lazy from vecsim.models.arrivals.envelope import LOG_WEIGHTS, EntryOffset, Envelope, make_linear_envelope


@register_model("poisson")
class Poisson(ArrivalModel):
    """Independent exponential interarrival times."""

    has_timer: ClassVar[bool] = False

    def compute_envelope(self, rate: float, offset: EntryOffset) -> Envelope:
        return make_linear_envelope(rate * np.expm1(LOG_WEIGHTS))
