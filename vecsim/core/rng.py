"""Counter-based random numbers: a draw depends only on its stream's key and its index.

The mixer is SplitMix64 (Steele, Lea and Flood, 2014).
"""

import math

import numpy as np

from vecsim.core.arrays import Floats, Integers, Record, Records, to_int64
from vecsim.core.jit import inlined, kernel
from vecsim.core.jit.intrinsics import call_function
from vecsim.core.jit.record_address import define_record_access
from vecsim.core.normal_quantile import compute_normal_quantile

CONSTANT, EXPONENTIAL, UNIFORM, LOGNORMAL, PARETO, EMPIRICAL, TRUNCATED_NORMAL, CYCLE = range(8)
GAPS, TYPES, VEHICLES, SIZES, ROUTES, ACCESS, FADING, TIMERS = range(8)
PHASE_STREAM, MOTION_STREAM = 2, 3  # of the environment's seed
REPEATED_ACCESS_SUBSTREAM = -(2**50)  # less the number of earlier attempts, for a task that is routed again

_STEP, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_ONE_BITS, _SQRT_HALF_BITS, _TWO_TO_52_BITS = np.array([1, math.sqrt(0.5), 2.0**52]).view(np.uint64)
_MANTISSA_MASK = np.uint64(2**52 - 1)
_get_tape_header = define_record_access(np.dtype([("draw_stage", "u8")]))


@inlined
def derive_key(key: np.uint64, index: int | np.int64) -> np.uint64:
    """64 random bits, which can also key a stream of their own."""
    bits = key + np.uint64(index + 1) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))


@inlined
def draw_uniform(key: np.uint64, index: int) -> float:
    """Strictly between 0 and 1."""
    return convert_to_uniform(derive_key(key, index))


@inlined
def convert_to_uniform(bits: np.uint64) -> float:
    """Return the draw that 64 random `bits` stand for."""
    return np.uint64(bits >> np.uint64(12) | _ONE_BITS).view(np.float64) - (1 - 2.0**-53)


@inlined
def draw_redirected(tape: np.uint64, key: np.uint64, index: int) -> float:
    """Return what `tape` puts in the place of `draw_uniform(key, index)`, or that draw if `tape` is 0."""
    if not tape:
        return draw_uniform(key, index)
    return call_function(_get_tape_header(tape, 0).draw_stage, (tape, key, to_int64(index)))


@inlined
def draw_exponential(key: np.uint64, index: int) -> float:
    """Return -log(`draw_uniform`)."""
    return convert_to_exponential(draw_uniform(key, index))


@inlined
def convert_to_exponential(uniform: float) -> float:
    """Return -log(`uniform`), to two units in the last digit. Unlike the C library's, this can be vectorized.

    `uniform` is 2^k m, with m within a factor of sqrt(2) of 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
    """
    bits = np.float64(uniform).view(np.uint64) + (_ONE_BITS - _SQRT_HALF_BITS)
    k = np.uint64(bits >> np.uint64(52) | _TWO_TO_52_BITS).view(np.float64) - (2.0**52 + 1023)
    m = np.uint64((bits & _MANTISSA_MASK) + _SQRT_HALF_BITS).view(np.float64)
    s = (m - 1) / (m + 1)
    z = s * s
    w = z * z
    odd_terms = 1 / 3 + w * (1 / 7 + w * (1 / 11 + w * (1 / 15 + w * (1 / 19))))
    even_terms = 1 / 5 + w * (1 / 9 + w * (1 / 13 + w * (1 / 17 + w * (1 / 21))))
    return -k * math.log(2) - 2 * (s + s * (z * odd_terms + w * even_terms))


@inlined
def draw_normal(key: np.uint64, index: int) -> float:
    pair = derive_key(key, index)
    return math.sqrt(-2 * math.log(draw_uniform(pair, 0))) * math.cos(2 * math.pi * draw_uniform(pair, 1))


@inlined
def draw_unit_gamma(key: np.uint64, shape: float) -> float:
    """Gamma(shape, 1 / shape), by Marsaglia and Tsang's method (2000)."""
    boost = draw_uniform(key, 0) ** (1 / shape) if shape < 1 else 1.0
    centre = shape + (shape < 1) - 1 / 3
    attempt = 1
    while True:
        z = draw_normal(key, attempt)
        cube = (1 + z / math.sqrt(9 * centre)) ** 3
        if cube > 0:
            u = draw_uniform(key, attempt + 1)
            if u < 1 - 0.0331 * z**4 or math.log(u) < z * z / 2 + centre * (1 - cube + math.log(cube)):
                return boost * centre * cube / shape
        attempt += 2


@inlined
def draw_from_alias_table(alias_tables: Records, first: int, count: int, u: float) -> int:
    """One of `count` outcomes, from Walker's alias table: the same time for any number of them."""
    column = int(u * count)
    entry = alias_tables[np.uint64(first + column)]
    mask = np.float64(u * count - column - entry.keep).view(np.int64) >> 63  # all ones to keep; a branch is slower
    return entry.alias ^ (entry.alias ^ column) & mask


@inlined
def draw_from_distribution(distribution: Record, alias_tables: Records, key: np.uint64, index: int) -> float:
    """Return an independent draw. That of a cycle is one of its values, uniformly."""
    family = distribution.family
    if family == CONSTANT:
        return distribution.scale
    u = draw_uniform(key, index)
    if family == LOGNORMAL:
        value = distribution.scale * math.exp(distribution.shape * draw_normal(key, index))
    elif family in (EMPIRICAL, CYCLE):
        value = alias_tables[
            distribution.first + draw_from_alias_table(alias_tables, distribution.first, distribution.count, u)
        ].value
    else:
        value = _transform_uniform(distribution, u)
    return min(value + distribution.offset, distribution.cap)


@inlined
def invert_distribution(distribution: Record, alias_tables: Records, probability: float) -> float:
    """Return the value that is exceeded with `probability`. The family must not be CONSTANT.

    A table's values count as increasing, in the order of its columns.
    """
    family = distribution.family
    if family == LOGNORMAL:
        value = distribution.scale * math.exp(-distribution.shape * compute_normal_quantile(probability))
    elif family in (EMPIRICAL, CYCLE):
        column, length = distribution.first, distribution.count
        while length > 1:
            half = length >> 1
            column += half * (alias_tables[column + half].survival > probability)
            length -= half
        value = alias_tables[column].value
    else:
        value = _transform_uniform(distribution, probability if family in (EXPONENTIAL, PARETO) else 1 - probability)
    return min(value + distribution.offset, distribution.cap)


@inlined
def _transform_uniform(distribution: Record, u: float) -> float:
    family, scale, shape = distribution.family, distribution.scale, distribution.shape
    if family == EXPONENTIAL:
        return -scale * math.log(u)
    if family == PARETO:
        return scale * math.exp(-math.log(u) / shape)
    if family == UNIFORM:
        return scale + shape * u
    probability = min(distribution.lowest_probability + u * distribution.probability_span, 1 - 2.0**-53)
    return max(scale + shape * compute_normal_quantile(probability), 0.0)


@inlined
def get_cycle_value(distribution: Record, alias_tables: Records, position: int) -> float:
    """Return the value of a distribution of the family CYCLE at a non-negative `position`, modulo its length."""
    return alias_tables[distribution.first + np.int64(np.uint64(position) % np.uint64(distribution.count))].value


def draw_periodic_phases(environment_seed: int, timer_indices: Integers) -> Floats:
    """Return the phases that `environment_seed` pins at time 0, as fractions of a period.

    A timer's index is its vehicle's times the number of task types, plus its type's.
    """
    phases = np.empty(len(timer_indices))
    key = np.random.default_rng([environment_seed, PHASE_STREAM]).integers(2**64, dtype=np.uint64)
    _fill_phases(key, timer_indices, phases)
    return phases


@kernel
def _fill_phases(key: np.uint64, timer_indices: Integers, phases: Floats) -> None:
    for index in range(len(phases)):
        phases[index] = draw_uniform(derive_phase_key(key, timer_indices[index]), 0)


@inlined
def derive_phase_key(key: np.uint64, timer_index: int) -> np.uint64:
    """Return the key of one timer's phases, from the key of PHASE_STREAM."""
    return derive_key(derive_key(key, -2), timer_index)


@kernel
def draw_next_uniform(stream: Record) -> float:
    """Return the draw at `stream.index` of `stream.key`, and increment the index."""
    stream.index += 1
    return draw_redirected(stream.tape, stream.key, stream.index - 1)
