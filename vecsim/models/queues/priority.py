"""Static priority."""

from typing import ClassVar

from vecsim.core.arrays import Record
from vecsim.models.base import register_model
from vecsim.models.capabilities import Capability
from vecsim.models.queues.base import QueueDiscipline


@register_model("priority")
class StaticPriority(QueueDiscipline):
    """The task whose type has the lowest `priority` value is served first."""

    kernel_capabilities: ClassVar[Capability] = Capability.HAS_ONLY_MGF_BOUND

    def compute_priority(self, task: Record) -> float:
        return task.priority
