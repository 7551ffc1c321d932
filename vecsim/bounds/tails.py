"""Upper bounds on tails, as step functions on an even grid. Every operation rounds up."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.errors import VecsimError
from vecsim.core.jit import inlined, kernel

# The allowance for a Fourier transform's rounding error, for each task that the transform sums on average.
NOISE = 1e-14
# The relative error under which a quotient counts as an integer, so that k * step / step is in cell k.
GRID_TOLERANCE = 1e-14
_MONOTONE_TOLERANCE = 1e-9  # relative
TailFunction = Callable[[Floats], Floats]


class InvalidTailError(VecsimError):
    """A computed tail cannot bound a probability. This is a defect in vecsim, whatever the scenario."""

    def __str__(self) -> str:
        return f"internal error in the delay bounds: a tail {self.args[0]}. Please report it with the scenario."


def check_tail(values: Floats, *, monotone: bool = True) -> None:
    """Raise InvalidTailError unless `values` are finite, non-negative and, if `monotone`, non-increasing."""
    if not np.isfinite(values).all():
        raise InvalidTailError("is not finite")
    if (values < 0).any():
        raise InvalidTailError(f"is negative ({values.min():.3g})")
    if monotone and (values[1:] > values[:-1] * (1 + _MONOTONE_TOLERANCE) + 1e-300).any():
        raise InvalidTailError(f"is not monotone (it increases by up to {np.diff(values).max():.3g})")


@dataclass(frozen=True)
class Tail:
    """P(X > x) <= values[k] for x >= k * step, where X >= 0. The last value holds from there on.

    Build one with a class method: each checks its input.
    """

    step: float
    values: Floats

    @classmethod
    def from_function(cls, function: TailFunction, step: float, length: int) -> Tail:
        """Sample a non-increasing bound at `length` multiples of `step`."""
        return cls.from_values(step, function(np.arange(length) * step))

    @classmethod
    def from_values(cls, step: float, values: Floats, *, monotone: bool = True) -> Tail:
        """Check the values, cap them at 1 and take their running minimum.

        Args:
            step: The grid's spacing.
            values: An upper bound on P(X > k * step) for each k.
            monotone: Whether the formula behind `values` is non-increasing. If so, an increase is an error.
        """
        check_tail(values, monotone=monotone)
        return cls(step, np.minimum.accumulate(np.minimum(values, 1.0)))

    def __call__(self, x: Floats) -> Floats:
        cell = np.clip(x / self.step * (1 + GRID_TOLERANCE), 0, len(self.values) - 1).astype(np.intp)
        return np.where(x < 0, 1.0, self.values[cell])

    @property
    def grid(self) -> Floats:
        """The values of x at which `values` hold."""
        return np.arange(len(self.values)) * self.step

    @property
    def masses(self) -> Floats:
        """The distribution of X rounded up to the grid. The remaining probability lies beyond the grid."""
        return -np.diff(self.values, prepend=1.0)

    def quantile(self, epsilon: float) -> float:
        """Return the smallest grid point whose tail is at most `epsilon`; infinite if there is none."""
        return float(np.argmax(self.values <= epsilon) * self.step) if self.values[-1] <= epsilon else math.inf

    def add_independent(self, other: Tail) -> Tail:
        """The tail of a sum of independent terms, on the same grid."""
        total = self.values.copy()
        add_convolution(total, self.masses, other.values)
        return Tail.from_values(self.step, total)

    def add_dependent(self, other: Tail) -> Tail:
        """The tail of a sum under any dependence: the minimum, over z, of P(X > d - z) + P(Y > z)."""
        total = np.ones_like(self.values)
        _compute_min_plus_convolution(total, self.values, other.values)
        return Tail.from_values(self.step, total)


@kernel
def add_convolution(total: Floats, masses: Floats, values: Floats) -> None:
    """Add the convolution of `masses` and `values` to `total`, truncated to its length.

    Sums of positive terms keep their precision far into the tail, which a Fourier transform would not.
    """
    length = len(values)
    for shift in range(0, min(len(masses), len(total)), 4):
        # Four shifts in one pass load and store `total` once. The first and last three cells lack some of the terms.
        target = total[shift:]
        first, second, third, fourth = (
            _get_mass(masses, shift),
            _get_mass(masses, shift + 1),
            _get_mass(masses, shift + 2),
            _get_mass(masses, shift + 3),
        )
        if first + second + third + fourth == 0:
            continue
        inner, lag_0, lag_1, lag_2 = target[3:], values[3:], values[2:], values[1:]
        for cell in range(min(len(inner), len(lag_0))):
            inner[cell] += first * lag_0[cell] + second * lag_1[cell] + third * lag_2[cell] + fourth * values[cell]
        for edge in range(6):
            cell = edge if edge < 3 else max(length, 3) + edge - 3
            for lag in range(4):
                if cell < len(target) and 0 <= cell - lag < length:
                    target[cell] += _get_mass(masses, shift + lag) * values[cell - lag]


@inlined
def _get_mass(masses: Floats, index: int) -> float:
    return max(masses[index], 0.0) if index < len(masses) else 0.0


@kernel
def _compute_min_plus_convolution(total: Floats, first: Floats, second: Floats) -> None:
    """The tails are non-increasing, so the search for a cell's best split stops where one term alone is too large."""
    start = 0
    for cell in range(len(total)):
        while start < cell and first[start] > second[cell - start]:
            start += 1
        best = total[cell]
        for split in range(start, cell + 1):
            if second[cell - split] >= best:
                break
            best = min(best, first[split] + second[cell - split])
        for split in range(start - 1, -1, -1):
            if first[split] >= best:
                break
            best = min(best, first[split] + second[cell - split])
        total[cell] = best


def make_exponential_tail(log_scales: Floats, decays: Floats) -> TailFunction:
    """Return the minimum of 1 and the bounds exp(log_scales[k] - decays[k] * x), as a function of x."""
    starts, lines = np.empty(len(decays) + 1), np.empty((2, len(decays) + 1))
    order = np.argsort(decays)
    count = _find_lower_envelope(starts, lines, log_scales[order], decays[order])

    def compute_tail(x: Floats) -> Floats:
        indices = np.searchsorted(starts[1:count], x)
        return np.exp(np.minimum(lines[0, indices] - lines[1, indices] * x, 0.0))

    return compute_tail


@kernel
def _find_lower_envelope(starts: Floats, lines: Floats, log_scales: Floats, decays: Floats) -> int:
    """Fill `lines` with the log scale and decay of each line that is lowest from its x in `starts`. Returns the count.

    The first line is the constant 0. `decays` must ascend.
    """
    starts[0], lines[0, 0], lines[1, 0], count = -np.inf, 0.0, 0.0, 1
    for line in range(len(decays)):
        while log_scales[line] < np.inf:
            start = (log_scales[line] - lines[0, count - 1]) / (decays[line] - lines[1, count - 1])
            if count > 1 and start <= starts[count - 1]:
                count -= 1
                continue
            if start < np.inf:
                starts[count], lines[0, count], lines[1, count] = start, log_scales[line], decays[line]
                count += 1
            break
    return count


def compute_exponential_quantile(log_scales: Floats, decays: Floats, epsilon: float) -> float:
    """Return the smallest x at which `make_exponential_tail` is at most `epsilon`. It is infinite with no bounds."""
    return float(np.min((log_scales - math.log(epsilon)) / decays, initial=math.inf))


def find_quantile_cell(tail: TailFunction, step: float, max_cell: int, epsilon: float) -> int:
    """Return the first multiple of `step` at which the non-increasing `tail` is at most `epsilon`, or `max_cell`."""
    stride = math.isqrt(max_cell) + 1
    start = stride * int(np.count_nonzero(tail(np.arange(stride, max_cell, stride) * step) > epsilon))
    return min(start + int(np.count_nonzero(tail(np.arange(start, start + stride) * step) > epsilon)), max_cell)
