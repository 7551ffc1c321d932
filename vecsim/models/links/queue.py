"""A link with one shared queue. It is the model of the `dsrc` preset."""

from typing import Any

from pydantic import Field

from vecsim.core.distributions import Constant
from vecsim.core.fields import Number, normalize_keys, prefix_error_keys
from vecsim.core.units import BIT_RATE, TIME
from vecsim.models.base import register_model
from vecsim.models.field_types import BitRate
from vecsim.models.links.base import AccessDelay
from vecsim.models.links.rated import RatedLink


@register_model("queue")
class QueueLink(RatedLink):
    """One queue for all types, at a constant rate, after a random access delay (Eq. 7). It ignores contention."""

    rate: BitRate = Field(description="The rate that all vehicles and task types share.")
    access_delay: AccessDelay = Field(
        Constant(0.0),
        description="Each task waits its own, and blocks no other. Its `mean` may be `{u: TIME, exponent: X}`, for "
        "u * (rate in Mbit/s)^-X.",
    )

    @classmethod
    def _prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        delay = data.get("access_delay")
        if "rate" not in data or not isinstance(delay, dict) or not isinstance(delay.get("mean"), dict):
            return data
        with prefix_error_keys("rate"):
            megabits = Number(BIT_RATE).parse(data["rate"]) / 1e6
        with prefix_error_keys("access_delay", "mean"):
            law = normalize_keys(delay["mean"], ["u", "exponent"])
            with prefix_error_keys("u"):
                u = Number(TIME).parse(law.get("u"))
            with prefix_error_keys("exponent"):
                exponent = Number(minimum=0, maximum=4).parse(law.get("exponent"))
        mean = TIME.write(u * megabits**-exponent)
        return data | {"access_delay": mean if len(delay) == 1 else delay | {"mean": mean}}

    def get_mean_rate(self, task_type: str) -> float:
        return self.rate
