"""Estimates and confidence limits from weighted windows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammainccinv, gammaincinv, ndtri, stdtrit

from vecsim.core.arrays import Booleans, Floats
from vecsim.studies.rare_events.batches import Batch

# The sample variance of skewed weights is usually below their variance.
_VARIANCE_FACTOR = 1.25
_SMALLEST_ERROR = 0.02  # relative. The checks cannot detect a smaller bias


class WeightedEstimate(NamedTuple):
    """The probability of an event."""

    value: float
    variance: float
    largest_weight: float  # the largest part of `value` from one window, or one that the sample may lack
    effective_count: float  # of windows with the event: their number, if their weights were equal

    def compute_limits(self, significance: float) -> tuple[float, float]:
        """Return the gamma interval of Fay and Feuer (1997), whose upper limit allows for one more largest weight."""
        mean, variance = self.value + self.largest_weight, self.variance + self.largest_weight**2
        upper = variance / mean * gammainccinv(mean**2 / variance, significance / 2)
        if not self.variance:
            return self.value, min(float(upper), 1.0)
        lower = self.variance / self.value * gammaincinv(self.value**2 / self.variance, significance / 2)
        return min(float(lower), 1.0), min(float(upper), 1.0)


class WeightedSample:
    """The windows of `batches`, whose nominal component has the probability `nominal_fraction`."""

    def __init__(self, batches: Sequence[Batch], nominal_fraction: float) -> None:
        self.windows = np.concatenate([batch.windows for batch in batches])
        task_rate = np.mean([batch.task_rate for batch in batches])
        self._weights = self.windows["weight"] / task_rate / len(self.windows)
        _, self._clusters, self._cluster_sizes = np.unique(
            self.windows["cluster"], return_inverse=True, return_counts=True
        )
        # With no event, only the nominal windows are evidence. A window without a tagged task is none.
        self._unseen_weight = max(1 / nominal_fraction / len(self.windows), self._weights.max())

    def estimate_event(self, is_event: Booleans) -> WeightedEstimate:
        """Return the probability that a task is among those of `is_event[window]`."""
        weights: Floats = self._weights * is_event
        value, count, cluster_count = float(weights.sum()), len(weights), len(self._cluster_sizes)
        if not value > 1e-140:
            return WeightedEstimate(0.0, 0.0, self._unseen_weight, 0.0)
        variance = float(weights @ weights - value**2 / count)
        if cluster_count > 1:
            residuals = np.bincount(self._clusters, weights) - value * self._cluster_sizes / count
            correction = (stdtrit(cluster_count - 1, 0.975) / ndtri(0.975)) ** 2 * cluster_count / (cluster_count - 1)
            variance = max(variance, float(residuals @ residuals * correction))
        largest = float(weights.max())
        return WeightedEstimate(
            value,
            max(variance, 0.0) * _VARIANCE_FACTOR + (_SMALLEST_ERROR * value) ** 2,
            largest,
            value**2 / float(weights @ weights),
        )
