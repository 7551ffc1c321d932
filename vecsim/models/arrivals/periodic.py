"""Periodic arrivals."""

from typing import ClassVar

from vecsim.models.arrivals.base import ArrivalModel
from vecsim.models.base import register_model
from vecsim.models.capabilities import PER_VEHICLE_WITH_MGF, Capability
lazy from vecsim.models.arrivals.envelope import EntryOffset, Envelope
lazy from vecsim.models.arrivals.periodic_envelope import compute_periodic_envelope


@register_model("periodic")
class Periodic(ArrivalModel):
    """One task every 1 / `rate` seconds, at a phase that each vehicle draws once.

    The task's `jitter` displaces each.
    """

    capabilities: ClassVar[Capability] = PER_VEHICLE_WITH_MGF
    has_random_phase: ClassVar[bool] = True

    def compute_envelope(self, rate: float, offset: EntryOffset) -> Envelope:
        return compute_periodic_envelope(rate, offset)
