"""The SINR of each block of an `nr` slot, from the blocks that other sites' vehicles send on the same PRBs."""

import math

import numpy as np

from vecsim.core.arrays import Floats, Record
from vecsim.core.jit import inlined, outlined
from vecsim.core.rng import derive_key
from vecsim.engine.cellular.channel import get_fading_position
from vecsim.engine.cellular.fading import draw_fading_gain, fill_fading_gains, fill_serving_gains
from vecsim.engine.cellular.state import NO_INDEX, VECTOR_LENGTH, Cellular
from vecsim.engine.cellular.timeline import get_slot_start
from vecsim.engine.cellular.usage import add_usage, get_consumed_power, get_sinr_bin, get_time_batch
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_vehicle_uniform
from vecsim.models import nr

_compute_block_error_rate = inlined(nr.compute_block_error_rate)
_LARGEST_PRODUCT = 1e150  # of the terms 1 + SINR, before its logarithm is taken


@inlined
def receive_blocks(settings: Record, cellular: Cellular, cellular_index: int, first_block: int, slot: int) -> None:
    """Decide whether each block of `slot` fails. They form the list from `first_block`, which may be NO_INDEX."""
    link, cells, blocks = (
        cellular.links[cellular_index],
        cellular.cells[cellular_index],
        cellular.blocks[cellular_index],
    )
    for site_index in range(0 if first_block == NO_INDEX else len(cells)):
        cell = cells[site_index]
        row = cellular.prb_interference[site_index][cell.first_prb : cell.end_prb]
        for position in range(len(row)):
            row[position] = 0.0
        cell.flat_noise = cell.noise_density * link.prb_bandwidth
    start_time, block_index = get_slot_start(link, slot), first_block
    while block_index != NO_INDEX:
        _add_interference(cellular, cellular_index, blocks[block_index], start_time)
        block_index = blocks[block_index].next
    batch, seconds, block_index = get_time_batch(settings, start_time), link.slot_ns / 1e9, first_block
    while block_index != NO_INDEX:
        block = blocks[block_index]
        sinr, block_index = _compute_sinr(cellular, cellular_index, block, start_time), block.next
        block.combined_sinr += sinr
        block.attempt_count += 1
        table_index = cellular.bearers[cellular_index, block.type].table_index
        probability = _compute_failure_probability(
            cellular.block_formats[table_index, block.prb_count, block.mcs], block
        )
        terminal = cellular.terminals[cellular_index, block.vehicle]
        tape, key = cellular.fading[cellular_index].tape, derive_key(terminal.key, -1)
        u = draw_vehicle_uniform(tape, labels.BLOCK_ERROR, link.link_index, block.vehicle, start_time, key, slot)
        block.has_failed = u < probability
        joules = get_consumed_power(link, block.power) * seconds
        used_seconds = seconds * block.prb_count / (link.prb_count * link.uplink_fraction)
        add_usage(cellular, cellular_index, block.site, batch, joules, used_seconds)
        if batch != NO_INDEX:
            cellular.cell_statistics[cellular_index, block.site].sinr_histogram[get_sinr_bin(sinr)] += 1


@inlined
def _add_interference(cellular: Cellular, cellular_index: int, block: Record, time: float) -> None:
    link, terminal = cellular.links[cellular_index], cellular.terminals[cellular_index, block.vehicle]
    neighbours, gains = (
        cellular.neighbours[cellular_index, block.site],
        cellular.cross_gains[cellular_index, block.vehicle],
    )
    position, fading = get_fading_position(link, terminal, time), cellular.fading[cellular_index]
    averaged_power, prb_power = block.power * (1 - link.decay) / link.uplink_fraction, block.power / block.prb_count
    for rank in range(len(neighbours)):
        site_index = neighbours[rank]
        if site_index == NO_INDEX:
            return
        cell = cellular.cells[cellular_index, site_index]
        cell.interference += averaged_power * gains[rank]
        start, end = max(block.first_prb, cell.first_prb), min(block.first_prb + block.prb_count, cell.end_prb)
        if start < end:
            row, level = cellular.prb_interference[site_index][start:end], prb_power * gains[rank]
            if rank < link.faded_count:
                key = derive_key(terminal.key, site_index)
                _add_faded_power(link, fading, key, position, start, level, row, cellular.prb_scratch[0])
            elif end - start == cell.end_prb - cell.first_prb:
                cell.flat_noise += level
            else:
                _add_power(row, level)


@inlined
def _compute_sinr(cellular: Cellular, cellular_index: int, block: Record, time: float) -> float:
    """Return the constant SINR at which the block's PRBs would have the same Shannon capacity."""
    link, terminal = cellular.links[cellular_index], cellular.terminals[cellular_index, block.vehicle]
    fading, position = cellular.fading[cellular_index], get_fading_position(link, terminal, time)
    sinrs, scratch, start = cellular.prb_scratch[1][: block.prb_count], cellular.prb_scratch[0], block.first_prb
    if fading.draws_mean_first:
        fill_serving_gains(fading, terminal.serving_key, position, scratch[: _pad_length(fading.subband_count)])
        for index in range(len(sinrs)):
            prb = np.uint32(start + index)
            sinrs[index] = scratch[prb if link.subband_width == 1 else prb // np.uint32(link.subband_width)]
    else:
        for index in range(len(sinrs)):
            sinrs[index] = 0.0
        _add_faded_power(link, fading, terminal.serving_key, position, start, 1.0, sinrs, scratch)
    level = block.power / block.prb_count * terminal.gain / link.layer_count
    noise, interference = (
        cellular.cells[cellular_index, block.site].flat_noise,
        cellular.prb_interference[block.site][start:],
    )
    for index in range(len(sinrs)):
        sinrs[index] *= level / (noise + interference[index])
    product, nats = 1.0, 0.0
    for index in range(len(sinrs)):
        product *= 1 + sinrs[index]
        if product > _LARGEST_PRODUCT:
            product, nats = 1.0, nats + math.log(product)
    return math.expm1((nats + math.log(product)) / len(sinrs))


@outlined
def _add_faded_power(
    link: Record,
    fading: Record,
    key: np.uint64,
    position: float,
    start: int,
    level: float,
    row: Floats,
    scratch: Floats,
) -> None:
    """Add `level` times the fading gain to `row`, whose first element is the PRB `start`."""
    width = link.subband_width
    if fading.subband_count == 1:
        _add_power(row, level * draw_fading_gain(fading, key, position, 0))
    elif width == 1:
        fill_fading_gains(fading, key, position, start, scratch[: _pad_length(len(row))])
        for index in range(len(row)):
            row[index] += level * scratch[index]
    else:
        for subband in range(start // width, (start + len(row) - 1) // width + 1):
            part = row[max(subband * width - start, 0) : (subband + 1) * width - start]
            _add_power(part, level * draw_fading_gain(fading, key, position, subband))


@inlined
def _pad_length(length: int) -> int:
    return (length + VECTOR_LENGTH - 1) & -VECTOR_LENGTH


@inlined
def _add_power(row: Floats, power: float) -> None:
    for index in range(len(row)):
        row[index] += power


@inlined
def _compute_failure_probability(block_format: Record, block: Record) -> float:
    """Chase combining: the SINRs of all attempts add. The block fails if any of its code blocks does."""
    error_rate = _compute_block_error_rate(
        block.combined_sinr, block_format.code_block_bits, block_format.modulation_order, block_format.code_rate
    )
    if block_format.code_block_count == 1:
        return error_rate
    return -math.expm1(block_format.code_block_count * math.log1p(-error_rate))
