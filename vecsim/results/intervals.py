"""Confidence intervals for a proportion of tasks when the events, such as misses, come in bursts.

The interval is Clopper and Pearson's at an effective sample size (Korn and Graubard, 1998). As in the gamma interval of
Fay and Feuer (1997), each limit first adds one burst of the largest size that the sample may have missed. Where a link
replays a trace, each limit then widens to that of a proportion among the trace's own independent samples.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv, betaincinv, ndtri, stdtrit

from vecsim.core.arrays import Floats
from vecsim.engine.moments import Moments
from vecsim.engine.state import BATCHES

MINIMUM_REPLICATIONS = 8  # from which the variance is estimated across replications
RESERVED_FRACTION = 0.1  # of the error probability, that interim analyses leave for one rare-event estimate
_FULL_ANALYSIS_COUNT = 16  # later ones spend half of their fractions, which add up to twice RESERVED_FRACTION
_NEGLIGIBLE_LOWER_LIMIT = 1e-3  # of the estimate; a smaller limit is rounded down to 0

type Values = Any  # a number or an array of numbers; the result of a function has the shape of its arguments


class SignificanceLevels(NamedTuple):
    """The one-sided error probability of each kind of claim."""

    interval: float = 0.025  # each limit; the upper decides `holds` and `yes`, the lower `no`
    violation: float = 1e-4  # a bound can be nearly exact, and a study tests many

    def scale(self, fraction: float) -> SignificanceLevels:
        """Return each level times `fraction`."""
        return SignificanceLevels(*(level * fraction for level in self))

    def spend_at_analysis(self, analysis_number: int) -> SignificanceLevels:
        """Return the levels at interim analysis 1, 2, ... of a growing sample.

        They sum to these levels, less RESERVED_FRACTION of them.
        """
        fraction = 4 / ((analysis_number + 3) * (analysis_number + 4))
        return self.scale(fraction if analysis_number <= _FULL_ANALYSIS_COUNT else fraction / 2)

    def spend_at_attempt(self, attempt_number: int) -> SignificanceLevels:
        """Return the levels at attempt 1, 2, ..., each with its own sample. They sum to these levels."""
        return self.scale(2.0**-attempt_number)


@dataclass(frozen=True)
class ProportionEstimate:
    """`events` among `total` tasks. The fields are numbers, or arrays that broadcast together."""

    events: Values
    total: Values
    variance: Values  # of `events`
    worst_case_events: Values  # with the tasks of every growing backlog
    worst_case_variance: Values
    degrees_of_freedom: Values
    burst: Values  # the largest number of events from one cause
    replication_size: Values  # tasks; no burst is larger
    transient_fraction: Values  # of the measured time, that passes before the system is in steady state
    trace_samples: Values = np.inf  # the independent samples of a measured link that the simulation replays
    # The same for a transient that may raise the proportion, and the part of the estimate that it may have caused.
    adaptation_fraction: Values = 0.0
    adaptation_proportion: Values = 0.0

    @classmethod
    def from_moments(
        cls, moments: Moments, replications: int, burst: Values, is_slow: Values, transient_fraction: Values
    ) -> ProportionEstimate:
        """Choose the sampling unit, and estimate the variance.

        Args:
            moments: The sums over the replications.
            replications: Their number.
            burst: The largest number of events from one cause.
            is_slow: Whether the batches of one replication are correlated.
            transient_fraction: The fraction of the measured time that precedes steady state.
        """
        total = np.maximum(moments.n, 1)
        replication_size = np.maximum(moments.nn / total, 1)
        unit_count, burst = total / replication_size, np.clip(burst, 1, replication_size)
        has_enough_units = (replications >= MINIMUM_REPLICATIONS) & (unit_count >= MINIMUM_REPLICATIONS / 2)

        def estimate_variance(events: Floats, products: Floats, squares: Floats) -> Floats:
            proportion = events / total
            residuals = squares - 2 * proportion * products + proportion**2 * moments.nn
            between = residuals * unit_count / np.maximum(unit_count - 1, 1)
            # With few replications and correlated batches, the events are assumed to come in the largest bursts.
            assumed = events * np.minimum(events, 2 * burst) * (1 - proportion) * is_slow
            within = np.where(has_enough_units, 0, np.maximum(moments.batch_variance, assumed))
            return np.maximum(np.maximum(between, within), events * (1 - proportion))

        return cls(
            moments.x,
            moments.n,
            estimate_variance(moments.x, moments.xn, moments.xx),
            moments.y,
            estimate_variance(moments.y, moments.yn, moments.yy),
            np.where(has_enough_units, unit_count - 1, BATCHES - 1),
            burst,
            replication_size,
            transient_fraction,
        )

    @property
    def estimate(self) -> Values:
        """NaN if there is no task."""
        return self.events / np.where(self.total > 0, self.total, np.nan)

    def compute_lower_limit(self, level: float) -> Values:
        """Return the limit that exceeds the true proportion with a probability of at most `level`."""
        events, non_events = self._compute_effective_counts(self.events, self.variance, 0.0, level)
        limit = betaincinv(np.maximum(events, 1e-300), non_events, level)
        if (is_sampled := np.isfinite(self.trace_samples)).any():
            count = np.where(is_sampled, self.trace_samples, 1)
            widened = betaincinv(np.maximum(limit * count, 1e-300), (1 - limit) * count + 1, level)
            limit = np.where(is_sampled, widened, limit)
        limit = (limit - self.adaptation_proportion) * (1 - self.adaptation_fraction)
        return np.where(limit > _NEGLIGIBLE_LOWER_LIMIT * self.estimate, limit, 0.0) * (self.events > 0)

    def compute_upper_limit(self, level: float) -> Values:
        """Return the limit that the true proportion exceeds with a probability of at most `level`."""
        events, non_events = self._compute_effective_counts(
            self.worst_case_events, self.worst_case_variance, 1.0, level
        )
        limit = np.where(
            self.worst_case_events < self.total, betainccinv(events, np.maximum(non_events, 1e-9), level), 1.0
        )
        limit = np.minimum(limit / np.maximum(1 - self.transient_fraction, 1e-300), 1.0)
        if (is_sampled := np.isfinite(self.trace_samples)).any():
            count = np.where(is_sampled, self.trace_samples, 1)
            widened = betainccinv(limit * count + 1, np.maximum((1 - limit) * count, 1e-300), level)
            limit = np.where(is_sampled & (limit < 1), widened, limit)
        return limit

    def compute_interval(self, levels: SignificanceLevels) -> tuple[Values, Values]:
        """Return the lower and the upper confidence limit."""
        return self.compute_lower_limit(levels.interval), self.compute_upper_limit(levels.interval)

    def select(self, *index: int) -> ProportionEstimate:
        """Return the estimate at `index` of the broadcast fields."""
        return ProportionEstimate(*(field[index] for field in np.broadcast_arrays(*vars(self).values())))

    def extrapolate(self, factor: Values) -> ProportionEstimate:
        """Return the estimate that `factor` times as many replications with the same results would give."""
        names = "events", "total", "variance", "worst_case_events", "worst_case_variance", "degrees_of_freedom"
        return dataclasses.replace(self, **{name: getattr(self, name) * factor for name in names})

    def _compute_effective_counts(
        self, events: Values, variance: Values, unseen: float, level: float
    ) -> tuple[Values, Values]:
        """The events and non-events over the design effect, after adding a burst of events (`unseen` 1) or not (0)."""
        burst, total = self.burst, self.total + self.burst
        proportion, extended = events / np.maximum(self.total, 1), (events + unseen * burst) / total
        student_factor = (stdtrit(self.degrees_of_freedom, level) / ndtri(level)) ** 2
        squares = variance * student_factor + self.total * burst * (extended - proportion) ** 2
        squares += (burst * (unseen - extended)) ** 2
        binomial = np.maximum(total * extended * (1 - extended), 1e-100)
        design_effect = np.clip(squares / binomial, 1, self.replication_size)
        return extended * total / design_effect, (1 - extended) * total / design_effect


def compute_mean_interval(samples: Floats, minimum: float = 0.0) -> list[float]:
    """Return Student's 95% interval for the mean of independent samples, cut at `minimum`. One sample gives NaN."""
    if len(samples) < 2:
        return [np.nan, np.nan]
    half_width = stdtrit(len(samples) - 1, 0.975) * np.std(samples, ddof=1) / len(samples) ** 0.5
    return [np.maximum(np.mean(samples) - half_width, minimum), np.mean(samples) + half_width]


def compute_means_with_intervals(samples: Mapping[str, ArrayLike], minimum: float = 0.0) -> dict[str, Any]:
    """Return each sample's mean, and under its name with `_ci` a 95% interval that is cut at `minimum`."""
    return {
        **{name: np.mean(np.asarray(values)), f"{name}_ci": compute_mean_interval(np.asarray(values), minimum)}
        for name, values in samples.items()
    }
