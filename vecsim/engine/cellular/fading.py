"""Small-scale fading of a cellular link: power gains of mean 1 that depend only on a key, a position and a subband.

Subbands fade independently. With `coherence`, so do blocks, and a position is a block's index. Otherwise it is the
distance travelled in wavelengths, and the scattered field is a complex Gaussian process: a weighted sum of the 8
nearest of a sequence of independent knots. The weights have unit power at every position, so the marginal distribution
is exact. The autocorrelation is within 0.01 of Clarke's J0(2 pi x) up to x = 1 wavelength, and 0 from 3.2 wavelengths.

Rician fading adds a line of sight with no Doppler shift. A Nakagami gain is the gamma quantile at the probability of
the Rayleigh gain.
"""

import functools
import math
from typing import Protocol

import numpy as np
lazy from scipy.special import gammainccinv, gammaincinv, gammaln

from vecsim.core.arrays import Floats, Record
from vecsim.core.jit import inlined, outlined
from vecsim.core.rng import convert_to_exponential, derive_key, draw_exponential, draw_uniform
from vecsim.core.trigonometry import compute_sine_and_cosine
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_own_task_uniform, draw_vehicle_uniform, get_tape

NO_FADING, RAYLEIGH, RICIAN, NAKAGAMI = range(4)
_FAMILIES = {"none": NO_FADING, "rayleigh": RAYLEIGH, "rician": RICIAN, "nakagami": NAKAGAMI}

_KNOTS_PER_WAVELENGTH = 2.5
_TAP_COUNT = 8
_WEIGHT_INTERVALS = 64  # rows of the weight table between two knots
# The interpolation filter is the sum of c[k] sin((k + 1) pi t / 8) for t from 0 to 8 knots. The coefficients are a
# least-squares fit of the autocorrelation to J0 at 8 offsets from a knot. Its residuals are relative to 1 - J0 at short
# lags, which determine the level crossing rate.
_FILTER_COEFFICIENTS = np.array(
    [31480, 45230, 522, -27732, 70252, 5001, -35068, -941, -1346, -272, -735, -494, -471, -258]
)
# Adding this to a value below 32 in magnitude leaves that value in the mantissa, in units of 2^-46.
_FIXED_POINT_BIAS = 96.0
_FIXED_POINT_BIAS_BITS = np.float64(_FIXED_POINT_BIAS).view(np.int64)
_FIXED_POINT_UNIT = 2.0**-46

# The Nakagami table covers Rayleigh gains from e^-44 to e^4. The probability of all others is below 1e-19.
_LOWEST_LOG_GAIN, _LOG_GAIN_STEP, _QUANTILE_INTERVALS = -44.0, 0.125, 384
_SINGLE_ONE_BITS, _SINGLE_SQRT_HALF_BITS = np.array([1, math.sqrt(0.5)], np.float32).view(np.int32)
# The table of the mean gain has 8 intervals for each halving of a tail's probability, from 1/2 to 2^-53.
_FRACTION_BITS, _TAIL_INTERVALS = 52 - 3, 52 * 8
_FIRST_TAIL_INTERVAL = int(np.float64(2.0**-53).view(np.int64)) >> _FRACTION_BITS

FADING = np.dtype(
    [
        ("family", np.int64),
        ("has_doppler", np.bool_),
        ("draws_mean_first", np.bool_),  # under Rayleigh block fading with several subbands
        ("subband_count", np.int64),
        ("mean_gain_cubics", np.float64, (2, _TAIL_INTERVALS, 4)),  # by [lower or upper tail, interval, power]
        ("direct_amplitude", np.float64),  # of the line of sight
        ("scattered_amplitude", np.float64),  # root mean square
        ("log_quantiles", np.float64, _QUANTILE_INTERVALS + 1),  # log Nakagami gain, at steps of log Rayleigh gain
        ("log_quantile_slopes", np.float64, _QUANTILE_INTERVALS + 1),  # its derivative, per step
        # Under redirected draws: the one channel whose amplitudes are redirected, and when it is at which position.
        ("tape", np.uint64),
        ("link_index", np.int64),
        ("redirected_key", np.uint64),
        ("anchor_position", np.float64),
        ("seconds_per_position", np.float64),
    ],
    align=True,
)


class FadingKeys(Protocol):
    """The keys of a cellular link that determine its fading."""

    @property
    def fading(self) -> str: ...

    @property
    def rician_k(self) -> float | None: ...

    @property
    def nakagami_m(self) -> float | None: ...

    @property
    def coherence(self) -> float | None: ...


def fill_fading_record(record: Record, link: FadingKeys, subband_count: int = 1) -> None:
    """Set every field of `record`, of the dtype `FADING`, that the fading of `link` uses."""
    family = _FAMILIES[link.fading]
    k_factor = (link.rician_k or 0.0) if family == RICIAN else 0.0
    record["family"] = family
    record["has_doppler"] = link.coherence is None
    record["direct_amplitude"] = math.sqrt(k_factor / (k_factor + 1))
    record["scattered_amplitude"] = math.sqrt(1 / (k_factor + 1))
    record["subband_count"] = subband_count
    if family == RAYLEIGH and link.coherence is not None and subband_count > 1:
        record["draws_mean_first"], record["mean_gain_cubics"] = True, _build_mean_gain_table(subband_count)
    if family == NAKAGAMI:
        fill_nakagami_table(record, link.nakagami_m or 1.0)


def fill_nakagami_table(record: Record, nakagami_m: float) -> None:
    """Set the fields of a FADING `record` that `convert_to_nakagami` reads."""
    record["log_quantiles"], record["log_quantile_slopes"] = _build_quantile_table(nakagami_m)


@functools.lru_cache(maxsize=16)
def _build_quantile_table(shape: float) -> tuple[Floats, Floats]:
    """Return the fields `log_quantiles` and `log_quantile_slopes` for the Nakagami parameter m = `shape`."""
    log_gains = _LOWEST_LOG_GAIN + _LOG_GAIN_STEP * np.arange(_QUANTILE_INTERVALS + 1)
    gains = np.exp(log_gains)
    # Each tail is inverted from its own probability, which does not round to 1.
    quantiles = np.where(gains < 1, gammaincinv(shape, -np.expm1(-gains)), gammainccinv(shape, np.exp(-gains)))
    log_quantiles = np.log(quantiles)
    slopes = np.exp(log_gains - gains - (shape * log_quantiles - quantiles - gammaln(shape)))  # a ratio of densities
    return log_quantiles - math.log(shape), slopes * _LOG_GAIN_STEP


@functools.lru_cache(maxsize=16)
def _build_mean_gain_table(subband_count: int) -> Floats:
    """Return `mean_gain_cubics`: Hermite interpolants of the gamma quantile, with a relative error below 2e-6."""
    edges = ((_FIRST_TAIL_INTERVAL + np.arange(_TAIL_INTERVALS + 1)) << _FRACTION_BITS).view(np.float64)
    sums = np.array([gammaincinv(subband_count, edges), gammainccinv(subband_count, edges)])
    slopes = np.exp(sums + gammaln(subband_count) - (subband_count - 1) * np.log(sums)) * [[1], [-1]]
    rises, first, last = np.diff(sums), slopes[:, :-1] * np.diff(edges), slopes[:, 1:] * np.diff(edges)
    return np.stack([sums[:, :-1], first, 3 * rises - 2 * first - last, first + last - 2 * rises], -1) / subband_count


def _build_weight_table() -> Floats:
    """Return the weights of the knots, by [offset from a knot, tap]. Each row has unit power."""
    times = np.linspace(0, 1, _WEIGHT_INTERVALS + 1)[:, None] + np.arange(_TAP_COUNT)[::-1]
    frequencies = np.arange(1, len(_FILTER_COEFFICIENTS) + 1) * math.pi / _TAP_COUNT
    weights = (np.sin(times[..., None] * frequencies) * _FILTER_COEFFICIENTS).sum(axis=-1)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)


_WEIGHTS = _build_weight_table()


@inlined
def _draw_complex_normal(key: np.uint64, index: int, power: float) -> tuple[float, float]:
    """Return the real and imaginary parts of a circular normal draw, given its exponential `power`.

    The sine and cosine are those of a quarter of the phase, doubled twice.
    """
    x = (draw_uniform(key, -1 - index) - 0.5) * (math.pi / 2)
    sine, cosine = compute_sine_and_cosine(x)
    sine, cosine = 2 * sine * cosine, 1 - 2 * sine * sine
    amplitude = math.sqrt(power)
    return amplitude * (1 - 2 * sine * sine), amplitude * 2 * sine * cosine


@inlined
def _to_fixed_point(value: float) -> int:
    """Return `value`, of magnitude below 32, in units of `_FIXED_POINT_UNIT`."""
    return int(np.float64(value + _FIXED_POINT_BIAS).view(np.int64) - _FIXED_POINT_BIAS_BITS)


@inlined
def _locate_position(position: float) -> tuple[int, np.uint64, float]:
    """Return the first knot at `position`, the row of `_WEIGHTS` before it, and its fraction of the way to the next."""
    table_position = position * (_KNOTS_PER_WAVELENGTH * _WEIGHT_INTERVALS)
    step = int(table_position)
    return step // _WEIGHT_INTERVALS, np.uint64(step % _WEIGHT_INTERVALS), table_position - step


@inlined
def _interpolate_weight(row: np.uint64, fraction: float, tap: int) -> float:
    return (1 - fraction) * _WEIGHTS[row, tap] + fraction * _WEIGHTS[row + np.uint64(1), tap]


@inlined
def _draw_scattered_field(key: np.uint64, position: float) -> tuple[float, float]:
    """Return the real and imaginary parts of the Gaussian process of unit power, at `position` in wavelengths."""
    first_knot, row, fraction = _locate_position(position)
    real = imaginary = power = 0  # integer sums are associative, so the compiler may vectorize the loop
    for tap in range(_TAP_COUNT):
        weight = _interpolate_weight(row, fraction, tap)
        knot_real, knot_imaginary = _draw_complex_normal(key, first_knot + tap, draw_exponential(key, first_knot + tap))
        real += _to_fixed_point(weight * knot_real)
        imaginary += _to_fixed_point(weight * knot_imaginary)
        power += _to_fixed_point(weight * weight)
    scale = math.sqrt(_FIXED_POINT_UNIT / power)
    return real * scale, imaginary * scale


@inlined
def _compute_power(fading: Record, real: float, imaginary: float) -> float:
    """Return the power of the line of sight plus a scattered field, given with unit mean power."""
    real = fading.direct_amplitude + fading.scattered_amplitude * real
    imaginary *= fading.scattered_amplitude
    return real * real + imaginary * imaginary


@inlined
def convert_to_nakagami(fading: Record, rayleigh_gain: float) -> float:
    """Return the Nakagami gain of the same probability as `rayleigh_gain`, by cubic Hermite interpolation."""
    table_position = (math.log(rayleigh_gain) - _LOWEST_LOG_GAIN) / _LOG_GAIN_STEP
    table_position = min(max(table_position, 0.0), float(_QUANTILE_INTERVALS))
    index = min(int(table_position), _QUANTILE_INTERVALS - 1)
    t = table_position - index
    start = fading.log_quantiles[index]
    rise = fading.log_quantiles[index + 1] - start
    curvature = (1 - t) * (fading.log_quantile_slopes[index] - rise) - t * (
        fading.log_quantile_slopes[index + 1] - rise
    )
    return math.exp(start + t * (rise + (1 - t) * curvature))


@outlined
def draw_fading_gain(fading: Record, key: np.uint64, position: float, subband: int) -> float:
    """Return the power gain of one subband. Under `draws_mean_first`, use it only for an interferer.

    Args:
        fading: A record of the dtype `FADING`.
        key: The key of one vehicle's channel to one site.
        position: At least 0. The block's index on a link with `coherence`, and else the wavelengths travelled.
        subband: The subband's index, from 0.
    """
    if fading.family == NO_FADING:
        return 1.0
    if fading.tape and key == fading.redirected_key:
        gain = _draw_redirected_gain(fading, key, position, subband)
    elif fading.has_doppler:
        real, imaginary = _draw_scattered_field(derive_key(key, subband), position)
        gain = _compute_power(fading, real, imaginary)
    elif fading.family == RICIAN:
        block_key = derive_key(key, int(position))
        real, imaginary = _draw_complex_normal(block_key, subband, draw_exponential(block_key, subband))
        gain = _compute_power(fading, real, imaginary)
    elif fading.draws_mean_first:
        gain = _convert_in_single_precision(draw_uniform(derive_key(key, int(position)), subband))
    else:
        gain = draw_exponential(derive_key(key, int(position)), subband)
    return convert_to_nakagami(fading, gain) if fading.family == NAKAGAMI else gain


@outlined
def fill_fading_gains(fading: Record, key: np.uint64, position: float, first_subband: int, gains: Floats) -> None:
    """Set `gains[i]` to `draw_fading_gain` of the subband `first_subband + i`. `gains` should be contiguous."""
    if fading.draws_mean_first:
        _fill_uniform(derive_key(key, int(position)), first_subband, gains)
        for index in range(len(gains)):
            gains[index] = _convert_in_single_precision(gains[index])
    else:
        for index in range(len(gains)):
            gains[index] = draw_fading_gain(fading, key, position, first_subband + index)


@inlined
def draw_wideband_gain(fading: Record, key: np.uint64, position: float) -> float:
    """Return the mean of the gains that `fill_serving_gains` gives, up to rounding."""
    if fading.draws_mean_first:
        tape = fading.tape if key == fading.redirected_key else np.uint64(0)
        return _convert_to_mean_gain(
            fading, _draw_at_position(fading, tape, position, derive_key(key, int(position)), -1)
        )
    total = 0.0
    for subband in range(fading.subband_count):
        total += draw_fading_gain(fading, key, position, subband)
    return total / fading.subband_count


@outlined
def fill_serving_gains(fading: Record, key: np.uint64, position: float, gains: Floats) -> None:
    """Set the gain of each subband toward a vehicle's own site. Elements of `gains` beyond them are overwritten.

    The sum of independent exponential gains is independent of their proportions, and has a gamma distribution. So under
    `draws_mean_first` it is a draw of its own, which is all that a scheduler needs of most vehicles.
    """
    if not fading.draws_mean_first:
        fill_fading_gains(fading, key, position, 0, gains)
        return
    _fill_uniform(derive_key(key, int(position)), 0, gains)
    for subband in range(len(gains)):
        gains[subband] = convert_to_exponential(gains[subband])
    total = 0.0
    for subband in range(fading.subband_count):
        total += gains[subband]
    factor = draw_wideband_gain(fading, key, position) * fading.subband_count / total
    for subband in range(len(gains)):
        gains[subband] *= factor


@inlined
def _draw_at_position(fading: Record, tape: np.uint64, position: float, key: np.uint64, index: int) -> float:
    if not tape:
        return draw_uniform(key, index)
    record = get_tape(tape, 0)
    time = record.anchor_time + (position - fading.anchor_position) * fading.seconds_per_position
    return draw_vehicle_uniform(tape, labels.FADING, fading.link_index, record.tagged_vehicle, time, key, index)


@inlined
def _draw_redirected_normal(fading: Record, position: float, key: np.uint64, index: int) -> complex:
    """Return a circular normal draw, whose power is small if the redirected draw is."""
    power = -math.log1p(-_draw_at_position(fading, fading.tape, position, key, index))
    real, imaginary = _draw_complex_normal(key, index, power)
    return complex(real, imaginary)


@outlined
def _sum_redirected_knots(fading: Record, key: np.uint64, position: float) -> tuple[complex, float]:
    """Return the scattered field at `position`, and its correlation with that at `anchor_position`."""
    first_knot, row, fraction = _locate_position(position)
    anchor_knot, anchor_row, anchor_fraction = _locate_position(fading.anchor_position)
    field, power, anchor_power, product = 0j, 0.0, 0.0, 0.0
    for tap in range(_TAP_COUNT):
        knot, weight = first_knot + tap, _interpolate_weight(row, fraction, tap)
        knot_position = (knot + 1 - _TAP_COUNT / 2) / _KNOTS_PER_WAVELENGTH
        field += weight * _draw_redirected_normal(fading, knot_position, key, knot)
        power += weight**2
        anchor_power += _interpolate_weight(anchor_row, anchor_fraction, tap) ** 2
        if 0 <= knot - anchor_knot < _TAP_COUNT:
            product += weight * _interpolate_weight(anchor_row, anchor_fraction, knot - anchor_knot)
    return field / math.sqrt(power), product / math.sqrt(power * anchor_power)


@outlined
def _draw_redirected_gain(fading: Record, key: np.uint64, position: float, subband: int) -> float:
    """Return a gain before any conversion to Nakagami, with the distribution of `draw_fading_gain`.

    A fade is most likely a cancellation of knots, which no change of their amplitudes makes frequent. So the field at
    `anchor_position` is a draw of its own, which belongs to the tagged task, and the process is conditioned on it.
    """
    if not fading.has_doppler:
        field = _draw_redirected_normal(fading, position, derive_key(key, int(position)), subband)
        return _compute_power(fading, field.real, field.imag)
    subband_key = derive_key(key, subband)
    field, correlation = _sum_redirected_knots(fading, subband_key, position)
    if correlation:
        anchor_key = derive_key(key, -1 - subband)
        power = -math.log1p(-draw_own_task_uniform(fading.tape, labels.FADING, fading.link_index, anchor_key))
        real, imaginary = _draw_complex_normal(anchor_key, 0, power)
        field += correlation * (
            complex(real, imaginary) - _sum_redirected_knots(fading, subband_key, fading.anchor_position)[0]
        )
    return _compute_power(fading, field.real, field.imag)


@inlined
def _fill_uniform(key: np.uint64, first_index: int, values: Floats) -> None:
    """In a loop of their own, the draws and their conversion each have a shorter dependency chain."""
    for index in range(len(values)):
        values[index] = draw_uniform(key, first_index + index)


@inlined
def _convert_in_single_precision(uniform: float) -> float:
    """Return `convert_to_exponential` to within 2e-7 times (1 + its value), which suffices for an interferer."""
    bits = np.int32(np.float32(uniform).view(np.int32) + _SINGLE_ONE_BITS - _SINGLE_SQRT_HALF_BITS)
    k = np.float32(np.int32((bits >> 23) - 127))
    m = np.int32((bits & 0x7FFFFF) + _SINGLE_SQRT_HALF_BITS).view(np.float32)
    s = (m - np.float32(1)) / (m + np.float32(1))
    z = s * s
    series = np.float32(2) + z * (np.float32(2 / 3) + z * (np.float32(2 / 5) + z * np.float32(2 / 7)))
    return np.float64(k * np.float32(-math.log(2)) - s * series)


@inlined
def _convert_to_mean_gain(fading: Record, u: float) -> float:
    """Return the quantile `u` of the mean gain. The leading bits of its tail's probability select a cubic."""
    bits = np.float64(min(u, 1 - u)).view(np.int64)
    cubic = fading.mean_gain_cubics[np.uint64(u > 0.5), np.uint64((bits >> _FRACTION_BITS) - _FIRST_TAIL_INTERVAL)]
    t = (bits & (2**_FRACTION_BITS - 1)) * 2.0**-_FRACTION_BITS
    return cubic[0] + t * (cubic[1] + t * (cubic[2] + t * cubic[3]))
