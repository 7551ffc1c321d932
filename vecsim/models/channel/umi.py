"""The `umi` channel model."""

from typing import ClassVar

from vecsim.models.base import register_model
from vecsim.models.channel import path_loss
from vecsim.models.channel.standard import StandardChannel


@register_model("umi")
class UrbanMicrocell(StandardChannel):
    """The urban microcell (street canyon) of 3GPP TR 38.901, clause 7.4."""

    formula_index: ClassVar[int] = path_loss.UMI
