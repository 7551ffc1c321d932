"""How a link's rate varies in a one-site scenario, for controllers that plan with it."""

import math

from vecsim.models import LinkModel
from vecsim.models.links.shannon import ShannonLink
lazy from vecsim.models.links.sampling import sample_rate_statistics


def has_block_rates(link: LinkModel) -> bool:
    """Whether `link` has a new rate in each block of `coherence` seconds."""
    return link.has_shannon_rate or link.has_kernel


def compute_rate_deviation(link: LinkModel, duration: float) -> float:
    """Return the standard deviation of a block's rate in bit/s. A plug-in is sampled over `duration` seconds."""
    if isinstance(link, ShannonLink):
        return link.capacity_moments[1]
    if not link.has_kernel:
        return 0.0
    statistics = sample_rate_statistics(link, duration)
    return math.sqrt(statistics.variance_rate / statistics.correlation_s)
