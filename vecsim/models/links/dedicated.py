"""A link with a reserved rate for each task type. It is the model of the `cv2i` preset."""

from typing import Annotated, ClassVar

from pydantic import Field

from vecsim.core.fields import Length, Number, PerType
from vecsim.core.units import BIT_RATE
from vecsim.models.base import register_model
from vecsim.models.field_types import Frequency, Ratio
from vecsim.models.links.rated import RatedLink


@register_model("dedicated")
class DedicatedLink(RatedLink):
    """One queue for each task type, at a reserved rate (Eq. 9)."""

    has_queue_per_type: ClassVar[bool] = True

    rate: Annotated[float | dict[str, float], PerType(Number(BIT_RATE))] = Field(
        description="The rate of each type's queue, or a mapping with one rate for each type."
    )
    range: Length = 1000.0
    bandwidth: Frequency = 20e6
    frequency: Frequency = 3.5e9
    antenna_gain: Ratio = 10**1.5

    def get_mean_rate(self, task_type: str) -> float:
        return self.rate[task_type] if isinstance(self.rate, dict) else self.rate
