"""Blockage of a vehicle's link."""

from typing import Annotated

from pydantic import Field

from vecsim.core.fields import Number, Period, Section


class Blockage(Section):
    """Each vehicle's link alternates between blocked and clear, for exponential times."""

    share: Annotated[float, Number(maximum=0.99)] = Field(0.05, description="The blocked fraction of the time.")
    duration: Period = Field(0.3, description="The mean length of a blockage.")

    @property
    def transition_rates(self) -> tuple[float, float]:
        """The rates per second at which a clear vehicle becomes blocked, and a blocked one clear."""
        return self.share / (1 - self.share) / self.duration, 1 / self.duration
