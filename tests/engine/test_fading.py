"""The fading of cellular links, against the distributions and second-order statistics of Clarke's model."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from vecsim.core.jit import kernel
from vecsim.core.rng import derive_key
from vecsim.engine.cellular import fading as fading_module
from vecsim.engine.cellular.fading import (
    FADING,
    convert_to_nakagami,
    draw_fading_gain,
    draw_wideband_gain,
    fill_fading_gains,
    fill_fading_record,
    fill_serving_gains,
)

KEY = np.uint64(2027)
convert_to_mean_gain = fading_module._convert_to_mean_gain
draw_scattered_field = fading_module._draw_scattered_field


def build_record(fading="rayleigh", rician_k=None, nakagami_m=None, coherence=None, subband_count=1):
    record = np.zeros(1, FADING)[0]
    link = SimpleNamespace(fading=fading, rician_k=rician_k, nakagami_m=nakagami_m, coherence=coherence)
    fill_fading_record(record, link, subband_count)
    return record


@kernel
def fill_channel_gains(record, positions, subband, gains):
    for channel in range(gains.shape[0]):
        for index, position in enumerate(positions):
            gains[channel, index] = draw_fading_gain(record, derive_key(KEY, channel), position, subband)


@kernel
def fill_subband_gains(record, position, first_subband, gains):
    fill_fading_gains(record, derive_key(KEY, 0), position, first_subband, gains)


@kernel
def draw_mean_gain(record, position):
    return draw_wideband_gain(record, derive_key(KEY, 0), position)


@kernel
def fill_serving_rows(record, gains):
    for position in range(len(gains)):
        fill_serving_gains(record, derive_key(KEY, 0), float(position), gains[position])


@kernel
def convert_probabilities(record, values):
    for index, value in enumerate(values):
        values[index] = convert_to_mean_gain(record, value)


@kernel
def fill_fields(positions, fields):
    for channel in range(fields.shape[0]):
        for index, position in enumerate(positions):
            real, imaginary = draw_scattered_field(derive_key(KEY, channel), position)
            fields[channel, index] = complex(real, imaginary)


@kernel
def convert_gains(record, gains):
    for index, gain in enumerate(gains):
        gains[index] = convert_to_nakagami(record, gain)


def draw_gains(record, positions, channel_count, subband=0):
    """Return the gains of independent channels, by [channel, position]."""
    gains = np.empty((channel_count, len(positions)))
    fill_channel_gains(record, np.array(positions, dtype=float), subband, gains)
    return gains


FAMILIES = {
    "rayleigh": ({}, stats.expon()),
    "rician": ({"fading": "rician", "rician_k": 4.0}, stats.ncx2(2, 8.0, scale=1 / 10)),
    "nakagami_half": ({"fading": "nakagami", "nakagami_m": 0.5}, stats.gamma(0.5, scale=2)),
    "nakagami_3": ({"fading": "nakagami", "nakagami_m": 3.0}, stats.gamma(3, scale=1 / 3)),
}


@pytest.mark.parametrize("coherence", [None, 1e-3])
@pytest.mark.parametrize("family", FAMILIES)
def test_gains_have_the_family_distribution_in_both_tails(family, coherence):
    keys, distribution = FAMILIES[family]
    positions = np.arange(20) * 4.021  # independent, and at 20 offsets from a knot
    gains = draw_gains(build_record(**keys, coherence=coherence), positions, 50_000).ravel()
    probabilities = np.array([1e-4, 1e-3, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999, 0.9999])
    counts = np.array([np.count_nonzero(gains < quantile) for quantile in distribution.ppf(probabilities)])
    expected = gains.size * probabilities
    assert np.all(np.abs(counts - expected) < 4 * np.sqrt(expected * (1 - probabilities)))
    assert gains.mean() == pytest.approx(1, abs=4 * distribution.std() / math.sqrt(gains.size))


@pytest.mark.parametrize("shape", [0.5, 1.0, 2.5, 30.0, 1000.0])
def test_nakagami_table_keeps_tail_probabilities_down_to_1e_15(shape):
    record = build_record("nakagami", nakagami_m=shape)
    rayleigh_gains = np.geomspace(1e-15, 35, 5000)
    gains = rayleigh_gains.copy()
    convert_gains(record, gains)
    np.testing.assert_allclose(special.gammainc(shape, shape * gains), -np.expm1(-rayleigh_gains), rtol=1e-5)
    np.testing.assert_allclose(special.gammaincc(shape, shape * gains), np.exp(-rayleigh_gains), rtol=1e-5)


def test_nakagami_table_clamps_gains_outside_its_range():
    gains = np.array([0.0, 1e3])
    convert_gains(build_record("nakagami", nakagami_m=1.0), gains)
    np.testing.assert_allclose(np.log(gains), [-44, 4])


def test_rician_fading_with_no_line_of_sight_is_rayleigh_fading():
    rician = draw_gains(build_record("rician", rician_k=0.0, coherence=1.0), [0, 1], 5000)
    np.testing.assert_allclose(rician, draw_gains(build_record(coherence=1.0), [0, 1], 5000), rtol=1e-11)


def test_gain_is_1_without_fading():
    assert np.all(draw_gains(build_record("none"), [0, 0.3, 7], 3) == 1)


@pytest.mark.parametrize("coherence", [None, 1e-3])
@pytest.mark.parametrize("family", FAMILIES)
def test_filled_gains_equal_single_draws(family, coherence):
    record = build_record(**FAMILIES[family][0], coherence=coherence)
    gains = np.empty(51)
    fill_subband_gains(record, 17.0, 3, gains)
    assert gains.tolist() == [draw_gains(record, [17.0], 1, subband)[0, 0] for subband in range(3, 54)]


@pytest.mark.parametrize("coherence", [None, 1e-3])
@pytest.mark.parametrize("family", ["rayleigh", "nakagami_3"])
def test_wideband_gain_is_the_mean_over_subbands(family, coherence):
    for subband_count in 1, 51, 273:
        record = build_record(**FAMILIES[family][0], coherence=coherence, subband_count=subband_count)
        gains = np.empty((1, subband_count))
        fill_serving_rows(record, gains)
        assert draw_mean_gain(record, 0.0) == pytest.approx(gains.mean(), rel=1e-13)


def test_single_precision_gains_of_interferers_are_close_to_the_exact_ones():
    actual, expected = np.empty((2, 200_000))
    record = build_record(coherence=1e-3, subband_count=2)
    fill_subband_gains(record, 17.0, 0, actual)
    fill_subband_gains(build_record(coherence=1e-3), 17.0, 0, expected)
    np.testing.assert_allclose(actual, expected, rtol=2e-7, atol=2e-7)
    assert actual.min() >= 0 and actual[5] == draw_gains(record, [17.0], 1, 5)[0, 0]


@pytest.mark.parametrize("subband_count", [2, 5])
def test_serving_gains_are_independent_and_exponential(subband_count):
    gains = np.empty((100_000, subband_count))
    fill_serving_rows(build_record(coherence=1e-3, subband_count=subband_count), gains)
    assert stats.kstest(gains.ravel(), "expon").pvalue > 0.01
    assert stats.kstest(subband_count * gains.min(axis=1), "expon").pvalue > 0.01
    np.testing.assert_allclose(np.corrcoef(gains.T), np.eye(subband_count), atol=0.012)


@pytest.mark.parametrize("subband_count", [2, 51, 273])
def test_mean_gain_is_the_gamma_quantile_in_both_tails(subband_count):
    tails, distribution = np.geomspace(2.0**-53, 0.4999, 3000), stats.gamma(subband_count, scale=1 / subband_count)
    actual = np.concatenate([tails, 1 - tails])
    expected = np.concatenate([distribution.ppf(tails), distribution.isf(1 - (1 - tails))])
    convert_probabilities(build_record(coherence=1e-3, subband_count=subband_count), actual)
    np.testing.assert_allclose(actual, expected, rtol=2e-6)


@pytest.mark.parametrize("coherence", [None, 1e-3])
def test_subbands_and_distant_positions_are_uncorrelated(coherence):
    record = build_record(coherence=coherence)
    positions = [5, 6] if coherence else [5, 8.2]
    gains = np.hstack([draw_gains(record, positions, 40_000, subband) for subband in range(3)])
    np.testing.assert_allclose(np.corrcoef(gains.T), np.eye(6), atol=0.02)


@pytest.mark.parametrize("start", [0.0, 0.13, 0.29, 1e9 + 0.2])
def test_field_autocorrelation_is_bessel_j0_up_to_one_wavelength(start):
    lags = np.linspace(0, 1, 11)
    fields = np.empty((100_000, len(lags)), complex)
    fill_fields(start + lags, fields)
    correlations = (fields * fields[:, :1].conj()).mean(axis=0)
    np.testing.assert_allclose(correlations, special.j0(2 * math.pi * lags), atol=0.015)


def test_field_is_continuous_at_knots():
    fields = np.empty((100, 2), complex)
    fill_fields(np.array([2 - 1e-9, 2 + 1e-9]), fields)
    np.testing.assert_allclose(fields[:, 0], fields[:, 1], atol=1e-7)


@pytest.mark.parametrize("k_factor", [0.0, 3.0])
def test_level_crossing_rate_matches_rice_formula(k_factor):
    step, length, channel_count = 0.01, 100, 300  # in wavelengths
    gains = draw_gains(build_record("rician", rician_k=k_factor), np.arange(0, length, step), channel_count)
    for level in (0.1, 0.5, 1.0, 2.0):
        crossing_count = np.count_nonzero((gains[:, :-1] < level) & (gains[:, 1:] >= level))
        scaled_level = (k_factor + 1) * level
        rate = math.sqrt(2 * math.pi * scaled_level) * math.exp(-k_factor - scaled_level)
        expected = rate * special.i0(2 * math.sqrt(k_factor * scaled_level)) * length * channel_count
        assert crossing_count == pytest.approx(expected, rel=0.01 + 3 / math.sqrt(expected))
