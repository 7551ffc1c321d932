"""How a model reports the dependence that it causes between the outcomes of tasks."""

from typing import NamedTuple


class Disturbance(NamedTuple):
    """A random process that congests a queue. Confidence intervals and warm-up times are derived from it."""

    cause: str  # for messages
    seconds: float  # the correlation time, or the duration of one episode
    variance: float = 0.0  # that it adds to the net work of one second, in s^2 / s
    is_self_sustaining: bool = False  # whether the congestion prolongs it, so it lasts until the queue has recovered
