"""The size and the error rates of an `nr` transport block, for each number of resource blocks (PRBs)."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.models.links.cellular import P0_BANDWIDTH
from vecsim.models.links.nr import NrLink
from vecsim.models.nr import build_block_table, compute_block_error_rate

_SINR_MARGIN = 1e-9  # relative; it covers the rounding of the engine's SINR
_UNIFORM_RESOLUTION = 2.0**-52  # of the engine's random numbers


class BlockFormats(NamedTuple):
    """The blocks of one task type, by [PRB count - 1]. It is hashable."""

    bits: tuple[float, ...]
    failures: tuple[tuple[float, ...], ...]  # [PRB count - 1][j]: bounds the probability that j + 1 attempts all fail


def compute_block_formats(link: NrLink, type_name: str, sinr: float) -> BlockFormats:
    """Return the blocks of a type, for vehicles whose mean SNR at full power over the band is at least `sinr`."""
    bearer, prb_count = link.get_bearer(type_name), link.resource_block_count
    table = build_block_table(bearer.mcs_table, prb_count, link.layers, link.dmrs_elements, bearer.bler_target)
    blocks, sinrs = table[1:, bearer.mcs], _compute_block_sinrs(link, sinr) * (1 - _SINR_MARGIN)
    error_rates = [
        [_compute_error_rate(block, attempt * block_sinr) for attempt in range(1, bearer.attempts + 1)]
        for block, block_sinr in zip(blocks, sinrs.tolist(), strict=True)
    ]
    failures = np.minimum(np.array(error_rates) + _UNIFORM_RESOLUTION, 1).cumprod(axis=1)
    return BlockFormats(tuple(blocks["bits"].astype(float).tolist()), tuple(map(tuple, failures.tolist())))


def bound_slot_failures(formats: Collection[BlockFormats], vehicle_count: int) -> Floats:
    """Bound by [j] the probability that any block that is first sent in one slot needs more than j + 1 attempts."""
    tails = np.zeros((len(next(iter(formats)).bits), max(len(each.failures[0]) for each in formats) - 1))
    for each in formats:
        retries = np.array(each.failures)[:, :-1]
        tails[:, : retries.shape[1]] = np.maximum(tails[:, : retries.shape[1]], retries)
    shares = np.arange(1, len(tails) + 1)[:, None] / len(tails)
    return np.minimum(np.minimum(vehicle_count * tails.max(axis=0), (tails / shares).max(axis=0)), 1)


def _compute_block_sinrs(link: NrLink, sinr: float) -> Floats:
    """Return the SINR of one attempt and layer by [PRB count - 1], after power control."""
    gain = sinr * link.noise_density * link.bandwidth / link.power
    density = link.p0 / P0_BANDWIDTH * gain**-link.alpha if link.power_control == "open_loop" else math.inf
    bandwidths = np.arange(1, link.resource_block_count + 1) * link.resource_block_bandwidth
    return np.minimum(link.power / bandwidths, density) * gain / (link.noise_density * link.layers)


def _compute_error_rate(block: np.void, combined_sinr: float) -> float:
    rate = compute_block_error_rate(
        combined_sinr, block["code_block_bits"], block["modulation_order"], block["code_rate"]
    )
    return -math.expm1(block["code_block_count"] * math.log1p(-rate)) if rate < 1 else 1.0
