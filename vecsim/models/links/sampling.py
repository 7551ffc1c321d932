"""Estimating the statistics of a link's rate by sampling its kernel. The samples are deterministic."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaincinv

from vecsim.core.arrays import Floats
from vecsim.models.sampling import KernelSampler, cache_by_parameters, estimate_correlation_length
lazy from vecsim.models.links.base import LinkModel

_BLOCK_COUNT = 4096
_SINR_COUNT, _BLOCKS_PER_SINR = 24, 128
_REFINEMENT = 61
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class RateStatistics(NamedTuple):
    """The long-run statistics of a link's capacity."""

    mean: float  # bit/s
    variance_rate: float  # of the bits that the link can send in a long interval, per second of it
    correlation_s: float


@cache_by_parameters
def sample_rate_statistics(link: LinkModel, duration: float) -> RateStatistics:
    """Sample the kernel at the link's `mean_sinr` over the first `duration` seconds.

    The variation from fading and random draws is independent between blocks. That from the `time` argument is
    measured separately with those held constant, at each time scale from one block to `duration`.

    Raises:
        InputError: If the kernel raises an exception, or returns a negative or non-finite rate.
    """
    rates = _sample_rates(link, link.mean_sinr, duration, _BLOCK_COUNT)
    correlation_s = _estimate_correlation_time(link, duration)
    return RateStatistics(float(rates.mean()), float(rates.var()) * correlation_s, correlation_s)


def _estimate_correlation_time(link: LinkModel, duration: float) -> float:
    """Return the correlation time of the kernel's dependence on `time`, and at least one block."""
    block_count = duration / link.coherence
    correlation_blocks, stride = 1.0, max(block_count / _BLOCK_COUNT, 1.0)
    while True:  # from coarse to fine, until a stride resolves the variation
        blocks = np.floor(np.arange(min(_BLOCK_COUNT, block_count / stride)) * stride)
        series = _sample_time_series(link, blocks * link.coherence)
        if not np.ptp(series):
            break
        correlation_blocks = (length := max(estimate_correlation_length(series), 1.0)) * stride
        if length > 2 or stride == 1:
            break
        stride = max(stride / _REFINEMENT, 1.0)
    return correlation_blocks * link.coherence


def sample_mean_rates(link: LinkModel, sinrs: Floats, duration: float) -> Floats:
    """Return the mean rate in bit/s at each mean SINR in `sinrs`, interpolated from a grid of whole decibels."""
    decibels = 10 * np.log10(np.maximum(sinrs, 1e-30))
    if not np.ptp(decibels):
        return np.full(len(sinrs), _sample_mean_rate(link, float(sinrs[0]), duration, _BLOCK_COUNT))
    grid = np.unique(np.quantile(decibels, np.linspace(0, 1, _SINR_COUNT)).round())
    rates = [_sample_mean_rate(link, 10 ** (each / 10), duration, _BLOCKS_PER_SINR) for each in grid.tolist()]
    return np.interp(decibels, grid, rates)


@cache_by_parameters
def _sample_mean_rate(link: LinkModel, sinr: float, duration: float, block_count: int) -> float:
    return float(_sample_rates(link, sinr, duration, block_count).mean())


def _sample_rates(link: LinkModel, sinr: float, duration: float, block_count: int) -> Floats:
    """Return the rates of blocks with stratified gains, at quasi-random times."""
    indices, shape = np.arange(block_count), link.nakagami_m
    gains = gammaincinv(shape, (indices + 0.5) / block_count) / shape if shape else np.ones(block_count)
    times = np.floor(indices * _GOLDEN_RATIO % 1 * duration / link.coherence) * link.coherence
    sampler = KernelSampler(link)
    return np.array(
        [
            sampler.call(link.compute_rate, sinr * gain, time, sampler.reset_stream(index))
            for index, (gain, time) in enumerate(zip(gains.tolist(), times.tolist(), strict=True))
        ]
    )


def _sample_time_series(link: LinkModel, times: Floats) -> Floats:
    """Return the rate at each of `times`, summed over a few random streams that are the same at all times."""
    sampler = KernelSampler(link)
    return np.array(
        [
            sum(sampler.call(link.compute_rate, link.mean_sinr, time, sampler.reset_stream(key)) for key in range(3))
            for time in times.tolist()
        ]
    )
