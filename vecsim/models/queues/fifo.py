"""The default queue discipline."""

from vecsim.models.base import register_model
from vecsim.models.queues.base import QueueDiscipline


@register_model("fifo")
class Fifo(QueueDiscipline):
    """First in, first out."""

    def get_burst_factor(self, slack: float) -> float:
        return 1.0
