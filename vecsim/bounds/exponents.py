"""The exponents theta at which bounds are tried, and the log moment generating functions at them."""

import math

import numpy as np
lazy from scipy.special import gammainc, gammaincc, gammainccinv, gammaincinv, logsumexp, ndtr

from vecsim.core.arrays import Floats
from vecsim.models import LinkModel
from vecsim.models.links.shannon import ShannonLink
from vecsim.scenario import Scenario

CAPACITY_OVERFLOW = 1e-40
_QUADRATURE_MARGIN = 1e-11  # relative
_MAX_GAMMAINC_SHAPE = 1e6  # beyond it SciPy underestimates the lower tail, by a factor of 4 at 1e9


def get_block_durations(scenario: Scenario) -> Floats:
    """Return the seconds between redraws of each link's capacity, by [link]. It is 0 for a link that does not fade."""
    return np.array([link.coherence if link.nakagami_m else 0.0 for link in scenario.links.values()])


def make_exponent_grid(scenario: Scenario, ratio: float, extra_count: int = 0) -> Floats:
    """Return a geometric grid of exponents, per bit.

    The smallest suits a nearly full link with slow fading, and the largest an almost idle one.

    Args:
        scenario: Its sizes and rates set the range.
        ratio: Between consecutive exponents.
        extra_count: The number of smaller exponents to prepend, for loads very near 1.
    """
    sizes = scenario.mean_sizes
    burst = max(sizes.max() * scenario.server.lanes, scenario.bit_rates.sum() * get_block_durations(scenario).max())
    # A flow's upload and run share one rate of decay, so a very fast link needs exponents slow enough for the server.
    slowest = np.min(scenario.bit_rates, initial=np.inf, where=scenario.bit_rates > 0) / scenario.mean_link_rates.max()
    smallest, largest = np.clip(slowest / 100, 1e-25, 1e-5) / burst, 40 / sizes.min()
    return smallest * ratio ** np.arange(-extra_count, math.ceil(math.log(largest / smallest, ratio)))


def compute_service_decay(link: LinkModel, type_name: str, thetas: Floats) -> Floats:
    """Return a(theta) per second, such that E exp(-theta C) <= exp(-a t) for the bits C sent in any t seconds.

    The bound holds at every phase of the fading blocks.

    Args:
        link: A link of constant rate, or a fading `shannon` link.
        type_name: Selects the queue, where each type has its own rate.
        thetas: Exponents, per bit.
    """
    if not isinstance(link, ShannonLink):
        return thetas * link.get_mean_rate(type_name)
    return compute_block_decay(*_make_capacity_quadrature(link), link.coherence, thetas)


def compute_block_decay(capacities: Floats, log_weights: Floats, coherence: float, thetas: Floats) -> Floats:
    """Return the `compute_service_decay` of `capacities` in bit/s, which are redrawn every `coherence` seconds."""
    exponents = -np.outer(thetas * coherence, capacities)
    mgf_excess = np.expm1(exponents) @ np.exp(log_weights)  # the precise form when theta is small
    log_mgf, is_large = np.log1p(np.maximum(mgf_excess, -0.5)), mgf_excess <= -0.5
    log_mgf[is_large] = logsumexp(exponents[is_large] + log_weights, axis=1)
    return -log_mgf / coherence * (1 - _QUADRATURE_MARGIN)


def _make_capacity_quadrature(link: ShannonLink) -> tuple[Floats, Floats]:
    """Return nodes in bit/s and log weights, for the expectation of a smooth, decreasing function of the capacity.

    The trapezoid rule in ln(gain) converges geometrically, so unlike rounding the capacity down it preserves the
    link's load. Gains below the first node count as zero capacity, with a Chernoff bound on their probability.
    """
    m = link.nakagami_m
    lowest, highest = max(-700 / m - 38 / math.sqrt(m), -100), math.log1p(40 / m + 9 / math.sqrt(m))
    log_gains = np.linspace(lowest, highest, math.ceil((highest - lowest) * math.sqrt(max(m, 1)) / 0.15))
    log_densities = m * (log_gains - np.expm1(log_gains))  # at a gain under 1, also ln of that Chernoff bound
    log_weights = np.append(log_densities[0], log_densities - logsumexp(log_densities))
    return np.append(0.0, link.capacity(np.exp(log_gains))), log_weights


def discretize_capacity(link: ShannonLink, count: int) -> tuple[Floats, Floats]:
    """Round the capacity down to at most `count` levels. Returns the levels in bit/s, and their probabilities."""
    lowest, highest = link.capacity(gammaincinv(link.nakagami_m, np.array([1e-18, 0.97])) / link.nakagami_m)
    deep_fades = np.geomspace(max(lowest, highest * 1e-12), highest, count // 8)
    capacities = np.unique(np.concatenate([[0.0], deep_fades, np.linspace(lowest, highest, count - count // 8)]))
    return capacities, np.diff(compute_capacity_cdf(link, capacities), append=1.0)


def bound_capacity_log_mgf(link: ShannonLink, exponents: Floats) -> Floats:
    """Bound ln E exp(u c) at each u in `exponents`, for a block's capacity c in bit/s.

    The capacity is rounded up, and capped at a level that it exceeds with a probability under CAPACITY_OVERFLOW.
    """
    if (m := link.nakagami_m) > _MAX_GAMMAINC_SHAPE:  # Chernoff's bound on the gain is exp(-m x^2 / 3) at 1 + x
        return exponents * link.capacity(1 + math.sqrt(-3 * math.log(CAPACITY_OVERFLOW) / m))
    scaled_gains = np.geomspace(gammaincinv(m, 1e-4), gammainccinv(m, CAPACITY_OVERFLOW / 2), 512)
    probabilities = -np.diff(gammaincc(m, scaled_gains[:-1]), prepend=1.0, append=0.0)
    capacities = link.capacity(scaled_gains / m)
    log_terms = np.outer(exponents, capacities) + np.log(np.maximum(probabilities, 1e-300))
    largest = log_terms.max(axis=1)
    return largest + np.log(np.exp(log_terms - largest[:, None]).sum(axis=1))


def compute_capacity_cdf(link: ShannonLink, capacities: Floats) -> Floats:
    """Return the probability that a block's capacity is below each of `capacities`, in bit/s."""
    with np.errstate(over="ignore"):
        gains = np.minimum(np.expm1(capacities / link.bandwidth * math.log(2)) / link.mean_sinr, 1e100)
    if (m := link.nakagami_m) > _MAX_GAMMAINC_SHAPE:
        return ndtr((np.cbrt(gains) - 1 + 1 / (9 * m)) * 3 * math.sqrt(m))  # Wilson and Hilferty's approximation
    return gammainc(m, m * gains)
