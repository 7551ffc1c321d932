"""The default channel model."""

from typing import ClassVar

from vecsim.models.base import register_model
from vecsim.models.channel.base import ChannelModel


@register_model("power_law")
class PowerLaw(ChannelModel):
    """The mean SINR is the link's `sinr` * distance^-`path_loss_exponent`, or `sinr` if there is no exponent."""

    uses_link_budget: ClassVar[bool] = False
