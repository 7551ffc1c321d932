"""The interval's special cases, against SciPy's exact binomial interval and against synthetic samples."""

import functools

import numpy as np
import pytest
from scipy.stats import binomtest

from vecsim.engine.moments import Moments, detect_backlog_growth
from vecsim.engine.state import BATCHES
from vecsim.results.intervals import (
    RESERVED_FRACTION,
    ProportionEstimate,
    SignificanceLevels,
    compute_means_with_intervals,
)


def estimate_proportion(events, tasks_per_replication, burst, *, is_slow=True):
    """From the events of each replication, spread evenly over its batches."""
    totals = np.full(BATCHES, tasks_per_replication / BATCHES)
    parts = [Moments.from_batches(np.full(BATCHES, count / BATCHES), totals, 1.0) for count in events]
    return ProportionEstimate.from_moments(functools.reduce(Moments.merge, parts), len(events), burst, is_slow, 0.0)


@pytest.mark.parametrize(("failures", "replications"), [(0, 1), (1, 1), (0, 40), (3, 40), (20, 40), (40, 40)])
def test_all_or_nothing_replications_give_the_exact_binomial_interval(failures, replications):
    events = [3200 * (index < failures) for index in range(replications)]
    interval = estimate_proportion(events, 3200, 3200).compute_interval(SignificanceLevels())
    assert interval == pytest.approx(binomtest(failures, replications).proportion_ci(), abs=2e-3)


@pytest.mark.parametrize("burst", [1, 50])
def test_with_no_event_the_upper_limit_is_that_of_a_poisson_count_of_bursts(burst):
    interval = estimate_proportion([0], 1e6, burst, is_slow=False).compute_interval(SignificanceLevels())
    assert interval == pytest.approx((0, -np.log(0.025) * burst / 1e6), rel=1e-3)


@pytest.mark.parametrize("expected_bursts", [0.5, 3, 20])
def test_the_interval_covers_a_mixture_of_single_events_and_rare_bursts(expected_bursts):
    rng, true_rate = np.random.default_rng(1), (16 * 5 + expected_bursts * 500) / 16e5
    samples = rng.poisson(5, (200, 16)) + 500 * rng.poisson(expected_bursts / 16, (200, 16))
    intervals = [estimate_proportion(events, 1e5, 500).compute_interval(SignificanceLevels()) for events in samples]
    assert sum(lower <= true_rate <= upper for lower, upper in intervals) >= 186
    assert all(lower == 0 or lower > 1e-9 for lower, _ in intervals)


def test_the_levels_of_all_analyses_add_up_to_the_whole():
    levels = SignificanceLevels()
    spent = sum(levels.spend_at_analysis(number).interval for number in range(1, 100_000))
    assert spent + levels.scale(RESERVED_FRACTION).interval == pytest.approx(0.025, 1e-3)
    assert sum(levels.spend_at_attempt(number).interval for number in range(1, 50)) == pytest.approx(0.025)


def test_only_a_difference_has_a_negative_limit():
    samples = {"mean_s": np.array([0.001, 5.0])}
    assert (
        compute_means_with_intervals(samples)["mean_s_ci"][0]
        == 0
        > compute_means_with_intervals(samples, -np.inf)["mean_s_ci"][0]
    )


def test_a_steady_rise_is_growth_and_one_burst_is_not():
    counts, steady = np.full(BATCHES, 1000.0), np.full(BATCHES, 0.01)
    rising, burst = steady + np.linspace(0, 0.5, BATCHES), np.where(np.arange(BATCHES) == 30, 5.0, steady)
    delays = np.array([steady, rising, burst])
    assert detect_backlog_growth(delays * counts, np.tile(counts, (3, 1)), 0, 32, allows_steps=False).tolist() == [
        False,
        True,
        False,
    ]
