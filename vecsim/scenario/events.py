"""The `events` section of a scenario."""

import math
from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator

from vecsim.core.fields import Delay, KeyPathError, Length, Name, Number, Period, Section, require_one_of
from vecsim.scenario.sites import Pair

MAX_EVENTS = 1000
DEFAULT_RADIUS = 200.0  # m


class Failure(Section):
    """A site; a link, at one site or at all; or a backhaul link."""

    site: Name | None = Field(None, description="The site that fails, or with `link`, the site where the link does.")
    link: Name | None = Field(None, description="The name of the link that fails.")
    backhaul: Pair | None = Field(None, description="The names of its two ends.")
    reroute: StrictBool = Field(
        True,
        description="Only with `link`. If false, the link stops sending, while its tasks stay queued and new ones "
        "still join.",
    )

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        require_one_of(self, "site" if self.site else "link", "backhaul")
        if not (self.reroute or self.link):
            raise KeyPathError(("reroute",), "`reroute: false` needs `link`. Add that key, or remove this one.")
        return self


class Demand(Section):
    """Multiplies the rate of tasks. It does not apply to periodic or plug-in sources."""

    factor: Annotated[float, Number(minimum=0, maximum=1000)] = Field(description="The multiplier of the task rate.")
    type: Name | None = Field(None, description="By default every type.")
    site: Name | None = Field(None, description="If given, only vehicles within `radius` of it.")
    radius: Length | None = Field(None, description="By default 200 m.")

    @model_validator(mode="after")
    def _check_radius(self) -> Self:
        if self.radius and not self.site:
            raise KeyPathError(("radius",), "a radius needs a `site` for its centre. Add one.")
        return self


class Event(Section):
    """One failure or one change in demand."""

    at: Delay = Field(0.0, description="The start time.")
    duration: Period | None = Field(None, description="By default it lasts to the end.")
    fail: Failure | None = Field(None, description="What fails.")
    demand: Demand | None = Field(None, description="The change in the task rate.")

    @property
    def is_permanent(self) -> bool:
        """Whether it lasts the whole run."""
        return not (self.at or self.duration)

    @property
    def end(self) -> float:
        """The end time in seconds. Infinite if the event has no `duration`."""
        return round(self.at + self.duration, 9) if self.duration else math.inf

    @model_validator(mode="after")
    def _check_action(self) -> Self:
        require_one_of(self, "fail", "demand")
        return self
