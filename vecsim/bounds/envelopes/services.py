"""The service curve of a link, for vehicles at one distance or at several."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammainc, gammaincinv

from vecsim.bounds.envelopes.doob import compute_fading_drifts
from vecsim.bounds.envelopes.queues import Service
from vecsim.bounds.exponents import compute_block_decay, compute_service_decay
from vecsim.core.arrays import Floats
from vecsim.models import LinkModel
from vecsim.models.links.shannon import ShannonLink

_LARGEST_GAMMA_SHAPE, _UPPER_LEVELS = 1e5, 100
_UPPER_TAILS = (1e-6, 0.03)  # of the gain, above which it is not used: with one mean SINR, and with several


class LinkService(NamedTuple):
    """A link that serves each vehicle at no less than its `speedups[group]` times the capacity of `service`."""

    service: Service
    speedups: Floats
    peak_rates: Floats  # [group], in bit/s


def compute_link_service(link: LinkModel, type_name: str, sinrs: list[float], thetas: Floats) -> LinkService:
    """Return the service of the queue that the type of this name joins.

    Args:
        link: Its vehicles share one fading gain.
        type_name: Selects the queue, where each type has its own rate.
        sinrs: The mean SINR of each group of vehicles.
        thetas: Exponents, per bit.
    """
    mean_sinrs, peak_rates = np.array(sinrs), link.compute_block_rates(np.full(len(sinrs), np.inf), type_name)
    if not link.nakagami_m:
        rates = link.compute_block_rates(mean_sinrs, type_name)
        return LinkService(Service(thetas * rates.min()), rates / rates.min(), peak_rates)
    if isinstance(link, ShannonLink) and set(sinrs) == {link.mean_sinr}:  # its quadrature keeps the exact load
        decays, speedups = compute_service_decay(link, type_name, thetas), np.ones(len(sinrs))
    else:
        gains, probabilities = _discretize_gain(link.nakagami_m, _UPPER_TAILS[len(set(sinrs)) > 1])
        rates = link.compute_block_rates(np.outer(mean_sinrs, gains), type_name)
        slowest = rates.min(axis=0)
        decays = compute_block_decay(slowest, np.log(probabilities), link.coherence, thetas)
        speedups = (rates[:, 1:] / slowest[1:]).min(axis=1)
    upper_gains = gammaincinv(link.nakagami_m, np.arange(1, _UPPER_LEVELS + 1) / _UPPER_LEVELS) / link.nakagami_m
    capacities = link.compute_block_rates(mean_sinrs.min() * upper_gains, type_name)
    drifts = compute_fading_drifts(decays, thetas, link.coherence, capacities)
    return LinkService(Service(decays, link.coherence, drifts), speedups, peak_rates)


def _discretize_gain(shape: float, upper_tail: float) -> tuple[Floats, Floats]:
    """Round a Gamma(shape, 1 / shape) gain down. Returns ascending gains from 0, and their probabilities."""
    levels = np.concatenate([np.geomspace(1e-30, 1e-3, 500), np.linspace(1e-3, 1 - upper_tail, 1500)[1:]])
    if shape > _LARGEST_GAMMA_SHAPE:  # the Chernoff bound P(gain < 1 - x) <= exp(-shape x^2 / 2)
        return np.append(0, 1 - np.sqrt(-2 * np.log(levels) / shape)), np.diff(levels, prepend=0, append=1)
    gains = gammaincinv(shape, levels) / shape
    return np.append(0, gains), np.diff(gammainc(shape, shape * gains), prepend=0, append=1)
