"""The `v2v_highway` channel model."""

from typing import ClassVar

from vecsim.models.base import register_model
from vecsim.models.channel import path_loss
from vecsim.models.channel.standard import StandardChannel


@register_model("v2v_highway")
class V2vHighway(StandardChannel):
    """The highway vehicle-to-vehicle channel of 3GPP TR 37.885."""

    formula_index: ClassVar[int] = path_loss.V2V_HIGHWAY
