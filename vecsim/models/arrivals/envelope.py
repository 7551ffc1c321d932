"""Envelopes: bounds on ln E exp(s N), for the number N of a source's tasks that enter a link in a window of time.

A task's size multiplies into s, so one envelope serves every queue. docs/envelope-bounds.md has the proofs.
"""

import math
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.distributions import Distribution

# The values of s. Between two of them a chord lies above the true function, which is convex.
LOG_WEIGHTS = np.concatenate([[0.0], np.geomspace(1e-9, 1e-2, 62)[:-1], np.geomspace(1e-2, 40, 88)])
# The tagged task's own access delay exceeds its assumed range with this probability, which the bounds allow for.
NEGLIGIBLE_PROBABILITY = 1e-23
TRUNCATION_PROBABILITIES = (0.1, 1e-2, 1e-3, 1e-5, 1e-8, NEGLIGIBLE_PROBABILITY)


class EntryOffset(NamedTuple):
    """The independent delays from a source's point to its task's entry: a jitter, and its first copy's access delay."""

    jitter: Distribution | None
    access_delays: tuple[Distribution, ...]

    def get_range(self, tail: float = 0.0) -> float:
        """Return the length in seconds of a range that holds the offset, except with the probability `tail`."""
        largest = max(min(each.quantile(tail), each.largest) if tail else each.largest for each in self.access_delays)
        return largest - min(each.smallest for each in self.access_delays) + self._jitter_range

    def bound_edge_variance(self, rate: float) -> float:
        """Bound the variance of a count, given the phase of a periodic source with `rate` points per second.

        Each end of a window adds the sum of F (1 - F) over the points, for the offset's distribution function F.
        """
        smallest = min(each.smallest for each in self.access_delays)
        excess = max(each.average for each in self.access_delays) - smallest
        integral = min(self.get_range() / 4, self._jitter_range / 4 + excess)
        return 2 * (0.25 + rate * integral) if self.get_range() else 0.0

    @property
    def _jitter_range(self) -> float:
        return self.jitter.largest - self.jitter.smallest if self.jitter else 0.0


class Envelope(NamedTuple):
    """Bounds for one source, by [s] of LOG_WEIGHTS. Each holds alone, and is infinite where it is not known.

    A *Palm* bound is for the other tasks of the tagged task's source. With s added, it also holds for any window that
    lacks the tagged task.

    Attributes:
        slope: With `intercept` and `palm_intercept`, linear bounds for a window of any length, per second.
        intercept: Of the stationary bound.
        palm_intercept: Of the Palm bound.
        is_cox: Whether the source is Poisson given its intensity. Its linear bounds then need only the mean length of
            the windows on several links, and not their hull.
        edges: Ascending window lengths in seconds, from 0. The tables hold between consecutive ones.
        integral: By [edge, s]. A hull of length h with a mean window length m has E exp(s N) <= 1 + integral(h) -
            integral(h - m), with linear interpolation.
        stationary: By [cell, s], a bound by the hull's length alone.
        palm: By [cell, s].
        martingale_intercepts: By [case, s]. With `slope`, they bound a supermartingale that dominates exp(s N) as a
            window grows into the past. The cases are: stationary; Palm, with the tagged task in the window from the
            start; and Palm at any position.
    """

    slope: Floats
    intercept: Floats
    palm_intercept: Floats
    is_cox: bool = False
    edges: Floats = np.zeros(1)
    integral: Floats = np.zeros((1, len(LOG_WEIGHTS)))
    stationary: Floats = np.zeros((0, len(LOG_WEIGHTS)))
    palm: Floats = np.zeros((0, len(LOG_WEIGHTS)))
    martingale_intercepts: Floats = np.full((3, len(LOG_WEIGHTS)), math.inf)

    @property
    def is_poisson(self) -> bool:
        """Whether its linear bound is exact, so that disjoint windows are independent."""
        return self.is_cox and len(self.edges) == 1

    def add_tables(
        self, rate: float, edges: Floats, following: Floats, palm: Floats, stationary: Floats | None = None
    ) -> Envelope:
        """Return a copy with tables. The Palm-Khinchine formula gives `integral`.

        Args:
            rate: The source's tasks per second.
            edges: As the attribute.
            following: By [cell, s], a bound on ln E exp(s N) for the tasks that enter within that time after one.
            palm: As the attribute.
            stationary: As the attribute.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            increments = rate * np.diff(edges)[:, None] * np.expm1(LOG_WEIGHTS) * np.exp(following)
            integral = np.cumulative_sum(increments, axis=0, include_initial=True)
        stationary = np.full_like(palm, math.inf) if stationary is None else stationary
        return self._replace(edges=edges, integral=integral, stationary=stationary, palm=palm)


def make_linear_envelope(slope: Floats) -> Envelope:
    """Return the envelope of a process with independent increments, whose log MGF is `slope` per second."""
    return Envelope(slope, 0 * slope, 0 * slope, True, martingale_intercepts=np.zeros((3, len(slope))))


FLUID_ENVELOPE = make_linear_envelope(LOG_WEIGHTS)  # one unit of work per second
