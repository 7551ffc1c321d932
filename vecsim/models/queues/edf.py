"""Earliest deadline first."""

from typing import ClassVar

from vecsim.core.arrays import Record
from vecsim.models.base import register_model
from vecsim.models.capabilities import Capability
from vecsim.models.queues.base import QueueDiscipline


@register_model("edf")
class EarliestDeadlineFirst(QueueDiscipline):
    """The task with the earliest arrival time plus `deadline` is served first, even if late."""

    kernel_capabilities: ClassVar[Capability] = Capability.HAS_ONLY_MGF_BOUND

    def compute_priority(self, task: Record) -> float:
        return task.due_time
