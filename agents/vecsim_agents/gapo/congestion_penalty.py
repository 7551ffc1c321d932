"""The delay that a decision causes to later tasks."""

import numpy as np

from vecsim import Situation
from vecsim.control.estimates import estimate_clearing_time
from vecsim.control.offloading import LOCAL
from vecsim.core.arrays import Floats, Integers


def compute_queue_growth(situations: Situation, targets: Integers, shares: Floats) -> tuple[Floats, Floats]:
    """Return the penalty on the route and at the target by [task], in seconds squared.

    Work of s seconds behind a backlog of w delays later arrivals in proportion to s * (w + s / 2), which is the
    increase in the value function of an M/G/1 queue.

    Args:
        situations: A batch.
        targets: The chosen target indices, by [task].
        shares: The offloaded fractions, by [task].
    """
    task, target = situations.task, situations.targets[np.arange(len(targets)), targets]
    shares = shares * (targets != LOCAL)
    transmission_time = shares * task["bits"] * target["route_seconds_per_bit"]
    service_time = shares * task["cycles"] / target["frequency"]
    on_route = transmission_time / np.maximum(target["hops"], 1) * (target["route_wait"] + transmission_time / 2)
    return on_route, service_time * (estimate_clearing_time(target) + service_time / 2)
