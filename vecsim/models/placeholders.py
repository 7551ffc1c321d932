"""Placeholders for plug-in models that are not loaded, so that a saved result still opens."""

import math
from typing import Any, ClassVar

from vecsim.models.arrivals.base import ArrivalModel
from vecsim.models.base import Model
from vecsim.models.capabilities import Capability
from vecsim.models.channel.base import ChannelModel
from vecsim.models.links.base import LinkModel
from vecsim.models.metrics.base import MetricModel
from vecsim.models.queues.base import QueueDiscipline


class Placeholder(Model):
    """Keeps the model's name, and its options as they were written."""

    capabilities: ClassVar[Capability] = Capability.HAS_NO_BOUND


class MissingArrivalModel(Placeholder, ArrivalModel, extra="allow"):
    pass


class MissingChannelModel(Placeholder, ChannelModel, extra="allow"):
    capabilities: ClassVar[Capability] = ChannelModel.kernel_capabilities

    def compute_median_loss(self, *arguments: Any) -> float:
        return math.nan


class MissingLinkModel(Placeholder, LinkModel, extra="allow"):
    def get_mean_rate(self, task_type: str) -> float:
        return math.nan


class MissingQueueDiscipline(Placeholder, QueueDiscipline, extra="allow"):
    pass


class MissingMetricModel(Placeholder, MetricModel, extra="allow"):
    capabilities: ClassVar[Capability] = Capability.NONE


def get_placeholder_class(base: type[Model]) -> Any:
    """Return the placeholder class for the kind of model that `base` is."""
    return next(each for each in Placeholder.__subclasses__() if issubclass(each, base))
