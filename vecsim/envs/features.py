"""The default observation of an agent: readings without units, of about the same size in any scenario."""

import math
from typing import NamedTuple

import numpy as np

from vecsim.control import Observation
from vecsim.control.flat import ObservationReader, Offsets
from vecsim.control.interface import BANDS
from vecsim.control.link_rates import has_block_rates
from vecsim.core.arrays import Floats
from vecsim.core.jit import compile_entry_point, inlined, kernel
from vecsim.scenario import Scenario

MAXIMUM_FEATURE = 10.0


class Scales(NamedTuple):
    """The divisors that make readings dimensionless."""

    offsets: Offsets
    backlog_bits: Floats  # [type]: a third of what arrives in a deadline
    arrived_bits: Floats
    deadlines: Floats
    link_rates: Floats  # [type, link]
    shared_link_mask: int  # a bit for each link on which all types use one queue; an array would slow each call
    lanes: int
    load: float
    coherence: float


class Features:
    """Numbers from 0 to 10.

    For each type: its backlog, running tasks, arrivals and slack; the share that each band of deadlines needs; and
    for each link the queue's wait and present rate. Last comes the phase of the fastest fading link's block.
    """

    low, high = 0.0, MAXIMUM_FEATURE

    def __init__(self, scenario: Scenario) -> None:
        deadlines, links = scenario.per_type("deadline"), scenario.links.values()
        blocks = [
            (link.get_mean_rate(scenario.type_names[0]), link.coherence) for link in links if has_block_rates(link)
        ]
        self.scales = Scales(
            Offsets.from_scenario(scenario),
            np.maximum(scenario.bit_rates * deadlines / 3, scenario.mean_sizes),
            np.maximum(scenario.bit_rates * scenario.slot, scenario.mean_sizes),
            deadlines,
            scenario.mean_link_rates,
            sum(1 << index for index, link in enumerate(links) if not link.has_queue_per_type),
            scenario.server.lanes,
            max(float(scenario.cpu_needs.sum()), 1e-9),
            max(blocks)[1] if blocks else math.inf,
        )
        self.size = len(scenario.tasks) * (4 + BANDS + 2 * len(scenario.link_names)) + 1
        self._reader = ObservationReader(scenario)
        self._fill = compile_entry_point(fill_features, self.scales, np.zeros((1, 1)), np.zeros((1, 1), np.float32))

    def __call__(self, observation: Observation) -> Floats:
        values = self._reader.read_batch(observation)
        features = np.empty((*observation.values.shape[:-1], self.size), np.float32)
        self._fill(self.scales, values, features.reshape(-1, self.size))
        return features


@kernel
def fill_features(scales: Scales, observations: Floats, features: Floats) -> None:
    """Fill `features[batch, feature]` from the flat `observations[batch, value]`."""
    type_count, link_count = scales.link_rates.shape
    stride = (features.shape[1] - 1) // type_count
    for batch_index in range(len(observations)):
        readings, output = observations[batch_index], features[batch_index]
        for type_index in range(type_count):
            _fill_server_features(scales, readings, type_index, output[type_index * stride :])
        for link_index in range(link_count):
            _fill_link_features(scales, readings, link_index, stride, output[4 + BANDS + 2 * link_index :])
        output[-1] = (readings[scales.offsets.time] / scales.coherence + 1e-6) % 1
        for index in range(len(output)):
            output[index] = min(output[index], MAXIMUM_FEATURE)


@inlined
def _fill_server_features(scales: Scales, readings: Floats, type_index: int, features: Floats) -> None:
    offsets = scales.offsets
    features[0] = max(readings[offsets.backlog_bits + type_index], 0.0) / scales.backlog_bits[type_index]
    features[1] = min(readings[offsets.backlog_tasks + type_index] / scales.lanes, 2.0)
    features[2] = readings[offsets.arrived_bits + type_index] / scales.arrived_bits[type_index]
    features[3] = readings[offsets.slack + type_index] / scales.deadlines[type_index]
    for band in range(BANDS):
        index = type_index * BANDS + band
        features[4 + band] = readings[offsets.due_work + index] / readings[offsets.due_in + index] / scales.load


@inlined
def _fill_link_features(scales: Scales, readings: Floats, link_index: int, stride: int, features: Floats) -> None:
    """Write each type's wait and rate on one link, `stride` entries apart."""
    offsets, (type_count, link_count), total_bits = scales.offsets, scales.link_rates.shape, 0.0
    is_shared = scales.shared_link_mask >> link_index & 1
    for type_index in range(type_count):
        total_bits += readings[offsets.link_bits + type_index * link_count + link_index]
    for type_index in range(type_count):
        flow_index, rate = type_index * link_count + link_index, scales.link_rates[type_index, link_index]
        bits = total_bits if is_shared else readings[offsets.link_bits + flow_index]
        features[type_index * stride] = 4 * bits / rate / scales.deadlines[type_index]
        features[type_index * stride + 1] = readings[offsets.link_rate + flow_index] / rate
