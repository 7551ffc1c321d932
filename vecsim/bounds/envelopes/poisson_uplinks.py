"""The nearly exact link tails of the `martingale` bound, for a FIFO link at a site with only Poisson arrivals."""

import math

import numpy as np

from vecsim.bounds.envelopes.traffic import SiteTraffic
from vecsim.bounds.stages import TAIL_FLOOR_RATIO
from vecsim.bounds.traffic import Traffic
from vecsim.bounds.uploads import UploadBound, bound_upload_time
from vecsim.bounds.work import Charge
from vecsim.core.arrays import Floats
from vecsim.core.distributions import Distribution
from vecsim.models import LinkModel
from vecsim.models.arrivals.poisson import Poisson
from vecsim.models.links.shannon import ShannonLink

_GRID_POINTS = 3000


def has_poisson_queue(traffic: SiteTraffic, link_index: int) -> bool:
    """Whether the link is a queue of the `martingale` bound, and no tagged task is tied to the phase of its fading."""
    link = traffic.links[link_index]
    if traffic.scenario.vehicles.moving or link.is_cellular or link.discipline.model != "fifo":
        return False
    if isinstance(link, ShannonLink):
        is_covered = bool(link.nakagami_m) and all(
            group.sinrs[link_index] == link.mean_sinr for group in traffic.site.groups
        )
    else:
        is_covered = not link.nakagami_m
    return is_covered and all(
        isinstance(traffic.tasks[each.type_index].arrival_model, Poisson) for each in traffic.sources
    )


def bound_poisson_upload(
    link: LinkModel, streams: list[tuple[Distribution, float, Floats]], thetas: Floats, decays: Floats, epsilon: float
) -> UploadBound | None:
    """Bound the upload time, or return None if the queue is unstable.

    Args:
        link: One for which `has_poisson_queue` holds.
        streams: Each has its size, its tasks per second, and by [theta] E exp(theta size) - 1.
        thetas: Exponents, per bit.
        decays: Of the link's capacity, by [theta].
        epsilon: The lowest of any task type.
    """
    growth = np.fmin(np.sum([rate * excess for _, rate, excess in streams], axis=0), 1e200)
    log_scales = np.full(len(thetas), math.inf)
    is_stable = growth < decays
    log_scales[is_stable] = 1 - np.log1p(-growth[is_stable] / decays[is_stable])  # the union's factor is under this
    if not log_scales[0] < math.inf:
        return None
    traffic = Traffic([(Charge(size), rate) for size, rate, _ in streams], thetas, growth)
    return bound_upload_time(link, traffic, decays, log_scales, epsilon * TAIL_FLOOR_RATIO, at_any_phase=False)


def tighten_delays(
    upload: UploadBound, sizes: list[Distribution], slot: float, levels: Floats, delays: Floats
) -> Floats:
    """Lower the finite `delays` that a task with any of `sizes` exceeds with at most the probabilities `levels`.

    The result also bounds the oldest task's age. Slotted arrivals add a `slot` for their coupling with continuous
    ones, and another that makes the time of a reading uniform.
    """
    times = np.geomspace(delays[-1] * 1e-4, delays[-1], _GRID_POINTS)
    tails = np.minimum.accumulate(np.max([upload.add_run_time(size, 0.0)(times) for size in sizes], axis=0))
    return np.minimum(delays, np.append(times + 2 * slot, math.inf)[np.searchsorted(-tails, -levels)])
