"""The compiled engine's random draws, for plain Python.

A draw depends only on its stream's key and its index, so both engines get the same values in whatever order they ask.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from vecsim.core import rng
from vecsim.core.arrays import Floats, Record, Records
from vecsim.core.distributions import Constant, Distribution
from vecsim.core.jit import kernel
from vecsim.engine.cellular import fading
from vecsim.engine.distributions import build_alias_table, build_distribution_records, build_table_record
from vecsim.engine.state import ALIAS_COLUMN
from vecsim.models.arrivals.renewal import compute_length_biased_gaps
from vecsim.models.streams import create_stream
from vecsim.scenario import Scenario
from vecsim.scenario.downlink import RESULT_SUBSTREAM
from vecsim.scenario.task_graph_template import GRAPH_SUBSTREAM
lazy from vecsim.models.links.cellular import CellularLink

_LINK_SUBSTREAMS = 2**32  # a vehicle's substream for the k-th link of a kind is offset by k times this
_WAVE_COUNT = 24  # in a random field


class RandomDraws:
    """The draws of replica number `replica_index` of `scenario`. A `serial` is a task's serial number.

    `site_index` selects the site of a cellular link's fading and placement draws.
    """

    def __init__(self, scenario: Scenario, replica_index: int, site_index: int = 0) -> None:
        self._site_index = site_index
        self._vehicle_count, self._type_count = scenario.vehicles.count or 0, len(scenario.tasks)
        self._links = list(scenario.links.values())
        replica_key = _derive_key(np.uint64(scenario.seed & (2**63 - 1)), 0, replica_index, 0)
        self._keys = [_derive_key(replica_key, stream) for stream in range(rng.TIMERS + 1)]
        self._decision_key = self._keys[rng.ROUTES]
        if scenario.vehicles.cpu:  # a task's link must be independent of a rule's draw
            self._keys[rng.ROUTES] = ~self._decision_key
        vehicle_key = int(self._keys[rng.VEHICLES])
        self._environment_seed = vehicle_key if scenario.environment_seed is None else scenario.environment_seed
        self._thinning_key, self._burst_key = _generate_key(vehicle_key, 1), _generate_key(vehicle_key, 2)
        self._blockage_key = _generate_key(vehicle_key, 4)
        self._phase_key = _derive_key(_generate_key(self._environment_seed, 2), -2)
        tables = [build_alias_table(np.zeros(self._type_count), scenario.per_type("peak_rate"))]
        self._sizes = build_distribution_records([task_type.size for task_type in scenario.tasks.values()], tables)
        self._access_delays = build_distribution_records([link.access_delay for link in self._links], tables)
        self._types, unused = list(scenario.tasks.values()), Constant(1.0)
        self._cycles = build_distribution_records([each.cycles or unused for each in self._types], tables)
        self._result_sizes = build_distribution_records([each.result_size or unused for each in self._types], tables)
        timings = [each.jitter or each.interarrival or unused for each in self._types]
        self._timings = build_distribution_records(timings, tables)
        self._first_gaps = {}  # by type index: they draw an index of `compute_length_biased_gaps`
        for type_index, task_type in enumerate(self._types):
            if task_type.interarrival:
                _, weights = compute_length_biased_gaps(task_type.interarrival)
                self._first_gaps[type_index] = build_table_record(np.arange(float(len(weights))), weights, tables)
        self._alias_tables = np.concatenate(tables, dtype=ALIAS_COLUMN)
        self._graph_tables: dict[Distribution, tuple[Records, Records]] = {}  # a record, and its alias table
        self._fading_records: dict[int, Records] = {}  # by the index of a cellular link

    def draw_gap(self, index: int) -> float:
        """Return a unit exponential draw for the time between two candidate arrivals."""
        return -math.log(_draw_uniform(self._keys[rng.GAPS], index))

    def draw_vehicle(self, serial: int) -> int:
        """Return a candidate's vehicle index, uniformly."""
        return int(_draw_uniform(self._keys[rng.VEHICLES], serial) * self._vehicle_count)

    def draw_type(self, serial: int) -> int:
        """Return a candidate's type index, in proportion to the types' peak rates."""
        return _draw_outcome(self._alias_tables, self._type_count, self._keys[rng.TYPES], serial)

    def draw_size(self, type_index: int, serial: int) -> float:
        """Return a task's size in bits."""
        return _draw_value(self._sizes, type_index, self._alias_tables, self._keys[rng.SIZES], serial)

    def draw_cycles(self, type_index: int, serial: int) -> float:
        """Return the CPU cycles of a task whose type has the key `cycles`."""
        return _draw_value(self._cycles, type_index, self._alias_tables, _derive_key(self._keys[rng.SIZES], -1), serial)

    def draw_result_size(self, type_index: int, serial: int) -> float:
        """Return the bits of the result of a wholly offloaded task."""
        key = _derive_key(self._keys[rng.SIZES], RESULT_SUBSTREAM)
        return _draw_value(self._result_sizes, type_index, self._alias_tables, key, serial)

    def draw_access_delay(self, link_index: int, serial: int, access_count: int, *, is_copy: bool) -> float:
        """Return a task's access delay on a link in seconds, independent of its `access_count` earlier ones.

        That of a copy is also independent of the other copies'.
        """
        key = _derive_key(self._keys[rng.ACCESS], -1, link_index) if is_copy else self._keys[rng.ACCESS]
        key = _derive_key(key, rng.REPEATED_ACCESS_SUBSTREAM - access_count) if access_count else key
        return _draw_value(self._access_delays, link_index, self._alias_tables, key, serial)

    def draw_duplication(self, serial: int) -> float:
        """Return the uniform draw that decides whether a task is duplicated."""
        return _draw_uniform(_derive_key(self._keys[rng.ROUTES], -2), serial)

    def draw_decision(self, decision_index: int) -> float:
        """Return the uniform draw that a per-task controller's `rule` gets."""
        return _draw_uniform(self._decision_key, decision_index)

    def draw_route(self, serial: int) -> float:
        """Return the uniform draw that selects a task's link."""
        return _draw_uniform(self._keys[rng.ROUTES], serial)

    def draw_graph_value(self, distribution: Distribution, draw_index: int, serial: int) -> float:
        """Return the cycles of a job's subtask, or the bits of its edge. `draw_index` is that of the template."""
        if distribution not in self._graph_tables:
            tables = [np.zeros(0, ALIAS_COLUMN)]
            records = build_distribution_records([distribution], tables)
            self._graph_tables[distribution] = records, np.concatenate(tables, dtype=ALIAS_COLUMN)
        records, alias_tables = self._graph_tables[distribution]
        key = _derive_key(self._keys[rng.SIZES], GRAPH_SUBSTREAM, draw_index)
        return _draw_value(records, 0, alias_tables, key, serial)

    def derive_transfer_serial(self, job_serial: int, draw_index: int) -> int:
        """Return the serial number of the transfer of a job's edge."""
        return int(_derive_key(np.uint64(job_serial % 2**64), draw_index)) >> 2

    def draw_thinning(self, serial: int) -> float:
        """Return the uniform draw that accepts or rejects a candidate under `demand` events."""
        return _draw_uniform(self._thinning_key, serial)

    def draw_burst_state(self, serial: int) -> float:
        """Return the uniform draw that decides whether a candidate's bursty source is on."""
        return _draw_uniform(self._burst_key, serial)

    def draw_phase(self, vehicle_index: int, type_index: int) -> float:
        """Return the phase of a periodic source, as a fraction of its period."""
        return _draw_uniform(_derive_key(self._phase_key, vehicle_index * self._type_count + type_index), 0)

    def draw_timing(self, vehicle_index: int, type_index: int, index: int) -> float:
        """Return a source's jitter at the grid point `index`, or its interarrival time number `index`, in seconds."""
        key = self._derive_source_key(self._keys[rng.TIMERS], vehicle_index, type_index)
        return _draw_value(self._timings, type_index, self._alias_tables, key, index)

    def draw_first_gap(self, vehicle_index: int, type_index: int) -> tuple[int, float]:
        """Return the index in `compute_length_biased_gaps` of the gap at time 0, and its remaining fraction."""
        key = self._derive_source_key(self._keys[rng.TIMERS], vehicle_index, type_index)
        return int(_draw_value(self._first_gaps[type_index], 0, self._alias_tables, key, -1)), _draw_uniform(key, -2)

    def draw_cycle_start(self, vehicle_index: int, type_index: int) -> float:
        """Return the uniform draw for a source's first position in its cycles. If periodic, it is in the phase."""
        key = self._phase_key if self._types[type_index].source == "periodic" else self._keys[rng.TIMERS]
        return _draw_uniform(self._derive_source_key(key, vehicle_index, type_index), -3)

    def create_arrival_stream(self, vehicle_index: int, type_index: int) -> Record:
        """Return the stream for the kernel of one vehicle's arrival model."""
        source_index = vehicle_index * self._type_count + type_index
        return create_stream(int(_derive_key(self._keys[rng.TIMERS], source_index)))

    def draw_gain(self, link_index: int, block_index: int, vehicle_index: int | None, nakagami_m: float) -> float:
        """Return a fading block's power gain: one vehicle's, or with None the one that all share."""
        return _draw_gain(self._derive_block_key(link_index, block_index, vehicle_index), nakagami_m)

    def create_block_stream(self, link_index: int, block_index: int, vehicle_index: int | None) -> Record:
        """Return the stream for a link kernel in one block. The arguments are as for `draw_gain`."""
        return create_stream(int(_derive_key(self._derive_block_key(link_index, block_index, vehicle_index), -1)))

    def draw_subband_gains(
        self, link_index: int, vehicle_index: int, position: float, subband_count: int, is_serving: bool = True
    ) -> Floats:
        """Return a vehicle's fading gain in each subband of a cellular link.

        See `draw_fading_gain` for `position`. Without `is_serving`, they are those of an interferer at this site.
        """
        if link_index not in self._fading_records:
            self._fading_records[link_index] = record = np.zeros(1, fading.FADING)
            link = self._links[link_index]
            assert isinstance(link, CellularLink)
            fading.fill_fading_record(record[0], link, link.subband_count)
        key, gains = (
            self._derive_cellular_key(link_index, -2 - vehicle_index, self._site_index),
            np.empty(subband_count),
        )
        _fill_fading_gains(self._fading_records[link_index], key, position, gains, is_serving)
        return gains

    def draw_block_error(self, link_index: int, vehicle_index: int, slot: int) -> float:
        """Return the uniform draw that decides whether a vehicle's attempt in a slot of an `nr` link fails."""
        return _draw_uniform(self._derive_cellular_key(link_index, -2 - vehicle_index, -1), slot)

    def draw_placement(self, link_index: int, slot: int) -> float:
        """Return the uniform draw for the first resource block that a slot of an `nr` link uses."""
        return _draw_uniform(self._derive_cellular_key(link_index, -1, self._site_index), slot)

    def draw_task_error(self, link_index: int, serial: int) -> float:
        """Return the uniform draw that decides whether an `ofdma` link loses a task."""
        return _draw_uniform(self._derive_cellular_key(link_index, -1), serial)

    def draw_trace_offset(self, link_index: int, vehicle_index: int) -> float:
        """Return an offset into a link's trace as a fraction of its period: a vehicle's own, or with -1 the site's."""
        return _draw_uniform(_derive_key(self._keys[rng.FADING], 0, link_index), vehicle_index)

    def draw_field_waves(self, field_count: int) -> Floats:
        """Return uniform draws by [field, wave, (wave number, direction, phase)] for the site's random fields."""
        return np.random.default_rng([self._environment_seed, 0]).random((field_count, _WAVE_COUNT, 3))

    def draw_initial_blockage(self, link_index: int, vehicle_index: int) -> float:
        """Return the uniform draw that decides whether a vehicle's link is blocked at time 0."""
        rank = sum(link.blockage is not None for link in self._links[:link_index])
        return _draw_uniform(_derive_key(self._blockage_key, vehicle_index + rank * _LINK_SUBSTREAMS), 0)

    def generate_blockage_draws(self) -> Iterator[tuple[float, float]]:
        """Yield a unit exponential gap and a uniform draw for each candidate transition of blockage."""
        gap_key, choice_key = _derive_key(self._blockage_key, -2), _derive_key(self._blockage_key, -3)
        for index in itertools.count(1):
            yield -math.log(_draw_uniform(gap_key, index)), _draw_uniform(choice_key, index)

    def generate_backoff_draws(self, link_index: int, station_index: int) -> Iterator[float]:
        """Yield a uniform draw for each backoff of one station."""
        rank = sum(link.has_contention for link in self._links[:link_index])
        key = _derive_key(self._keys[rng.ACCESS], -2 - station_index - rank * _LINK_SUBSTREAMS)
        return (_draw_uniform(key, index) for index in itertools.count(1))

    def _derive_source_key(self, key: np.uint64, vehicle_index: int, type_index: int) -> np.uint64:
        return _derive_key(key, vehicle_index * self._type_count + type_index, -2)

    def _derive_cellular_key(self, link_index: int, *indices: int) -> np.uint64:
        return _derive_key(self._keys[rng.FADING], 0, link_index, *indices)

    def _derive_block_key(self, link_index: int, block_index: int, vehicle_index: int | None) -> np.uint64:
        key = _derive_key(self._keys[rng.FADING], 0, link_index, block_index)
        return key if vehicle_index is None else _derive_key(key, -2 - vehicle_index)


def _derive_key(key: np.uint64, *indices: int) -> np.uint64:
    for index in indices:
        key = np.uint64(_derive_child_key(key, index))
    return key


def _generate_key(seed: int, stream_index: int) -> np.uint64:
    return np.random.default_rng([seed, stream_index]).integers(2**64, dtype=np.uint64)


# Python cannot call the functions of `rng`, which exist only inside kernels.


@kernel
def _derive_child_key(key: np.uint64, index: int) -> np.uint64:
    return rng.derive_key(key, index)


@kernel
def _draw_uniform(key: np.uint64, index: int) -> float:
    return rng.draw_uniform(key, index)


@kernel
def _draw_outcome(alias_tables: Records, outcome_count: int, key: np.uint64, index: int) -> int:
    return rng.draw_from_alias_table(alias_tables, 0, outcome_count, rng.draw_uniform(key, index))


@kernel
def _draw_value(
    distributions: Records, distribution_index: int, alias_tables: Records, key: np.uint64, index: int
) -> float:
    return rng.draw_from_distribution(distributions[distribution_index], alias_tables, key, index)


@kernel
def _draw_gain(key: np.uint64, shape: float) -> float:
    return rng.draw_unit_gamma(key, shape)


@kernel
def _fill_fading_gains(
    fading_records: Records, key: np.uint64, position: float, gains: Floats, is_serving: bool
) -> None:
    if is_serving:
        fading.fill_serving_gains(fading_records[0], key, position, gains)
    else:
        fading.fill_fading_gains(fading_records[0], key, position, 0, gains)
