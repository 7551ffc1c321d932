"""The models that a scenario can select, and the base classes of plug-in models."""

from vecsim.core.fields import Count, NonNegative, Period, Positive
from vecsim.models.arrivals.base import ArrivalModel
from vecsim.models.base import Model, register_model
from vecsim.models.capabilities import Capability
from vecsim.models.channel.base import ChannelModel
from vecsim.models.field_types import (
    BitRate,
    Boolean,
    Distance,
    Frequency,
    Power,
    Probability,
    Ratio,
    Real,
    Size,
    Speed,
    TaskRate,
    Time,
)
from vecsim.models.links.base import LinkModel
from vecsim.models.metrics.base import MetricModel
from vecsim.models.queues.base import QueueDiscipline
from vecsim.models.streams import create_stream, draw_exponential, draw_normal, draw_uniform

__all__ = [
    "ArrivalModel",
    "BitRate",
    "Boolean",
    "Capability",
    "ChannelModel",
    "Count",
    "Distance",
    "Frequency",
    "LinkModel",
    "MetricModel",
    "Model",
    "NonNegative",
    "Period",
    "Positive",
    "Power",
    "Probability",
    "QueueDiscipline",
    "Ratio",
    "Real",
    "Size",
    "Speed",
    "TaskRate",
    "Time",
    "create_stream",
    "draw_exponential",
    "draw_normal",
    "draw_uniform",
    "register_model",
]
