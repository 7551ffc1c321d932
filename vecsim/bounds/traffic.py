"""Compound Poisson traffic: what arrives in a given time, and what queues behind a constant rate."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vecsim.bounds.tails import (
    GRID_TOLERANCE,
    NOISE,
    InvalidTailError,
    Tail,
    compute_exponential_quantile,
    make_exponential_tail,
)
from vecsim.bounds.work import Charge, SizeBins, bin_sizes
from vecsim.core.arrays import Floats, Integers
from vecsim.core.jit import kernel

CELLS = 2048
_MAX_LATTICE_LENGTH = 2**18
_MAX_TRANSFORM_ERROR = 1e-6


@dataclass(frozen=True)
class Traffic:
    """A superposition of Poisson streams.

    Attributes:
        streams: Each stream's work per task, and its rate in tasks per second.
        thetas: Exponents, per bit.
        growth: The sum over the streams of rate * (E exp(theta work) - 1), at each theta.
    """

    streams: list[tuple[Charge, float]]
    thetas: Floats
    growth: Floats

    @cached_property
    def task_rate(self) -> float:
        """Tasks per second, over all streams."""
        return sum(rate for _, rate in self.streams)

    @cached_property
    def bins(self) -> SizeBins:
        """The work of a random task from any stream. The bins are not sorted."""
        columns, overflow = [], 0.0
        for charge, rate in self.streams:
            bins, weight = bin_sizes(charge.size), rate / self.task_rate
            columns.append(
                (charge.compute_work(bins.lower), charge.compute_work(bins.upper), weight * bins.probabilities)
            )
            overflow += weight * bins.overflow
        lower, upper, probabilities = np.concatenate(columns, axis=1)
        return SizeBins(lower, upper, probabilities, overflow)

    def bound_arrivals_above(self, seconds: float, step: float, length: int) -> Tail:
        """Bound the tail of the bits that arrive in `seconds`. They are summed on a finer lattice, and rounded once."""
        lattice_step, lattice_length = self._choose_lattice(seconds, step)
        values, error, excluded = self._sum_sizes(
            round_up_to_cells(self.bins.upper, lattice_step), seconds, lattice_length
        )
        lattice = Tail.from_values(lattice_step, values + error + excluded, monotone=False)
        usable = self.growth < 1e100
        chernoff = make_exponential_tail(self.growth[usable] * seconds, self.thetas[usable])
        return Tail.from_function(lambda bits: np.minimum(lattice(bits), chernoff(bits)), step, length)

    def bound_arrivals_below(self, seconds: float, step: float, length: int) -> Floats:
        """Return a lower bound on P(more than k * step bits arrive in `seconds`), for each k below `length`."""
        lattice_step, lattice_length = self._choose_lattice(seconds, step)
        if lattice_step * lattice_length < self._find_arrival_range(seconds):  # aliasing would add to the values
            return np.zeros(length)
        size_cells = np.minimum(self.bins.lower / lattice_step * (1 + GRID_TOLERANCE), 2.0**40).astype(np.intp)
        values, error, _ = self._sum_sizes(size_cells, seconds, lattice_length)
        indices = np.minimum(np.arange(length) * float(round(step / lattice_step)), lattice_length).astype(np.intp)
        return np.maximum(np.append(values, 0.0)[indices] - error - 2 * NOISE, 0.0)  # aliasing is under 2 * NOISE

    def _find_arrival_range(self, seconds: float) -> float:
        """Return the bits that the arrivals in `seconds` exceed with a probability of at most NOISE."""
        return compute_exponential_quantile(self.growth * seconds, self.thetas, NOISE)

    def _choose_lattice(self, seconds: float, step: float) -> tuple[float, int]:
        """Return a spacing in bits that divides `step`, and a length that is a power of 2."""
        arrival_range, mean_work = self._find_arrival_range(seconds), self.bins.upper @ self.bins.probabilities
        lattice_step = step / math.ceil(step / max(2 * arrival_range / _MAX_LATTICE_LENGTH, mean_work / 400))
        return lattice_step, 2 ** math.ceil(math.log2(np.clip(arrival_range / lattice_step, 4, _MAX_LATTICE_LENGTH)))

    def _sum_sizes(self, size_cells: Integers, seconds: float, length: int) -> tuple[Floats, float, float]:
        """Sum the sizes that are under `length` cells.

        Returns:
            The sum's tail, its rounding error, and the expected number of larger tasks, which the sum excludes.
        """
        fits, task_count = size_cells < length, self.task_rate * seconds
        counts = np.bincount(size_cells[fits], self.bins.probabilities[fits] * task_count, length)
        transform = -np.expm1(np.fft.rfft(counts) - counts.sum())
        values, error = invert_transform(transform, float(counts @ np.arange(length)), task_count)
        return values, error, task_count * (self.bins.probabilities[~fits].sum() + self.bins.overflow)

    def choose_aligned_step(self, target_step: float) -> float:
        """Return a step near `target_step` bits that minimizes the mean size after rounding up to it."""
        bits, probabilities = self.bins.upper, self.bins.probabilities
        mode_bits = bits[probabilities.argmax()]
        divisors = np.arange(
            max(math.ceil(mode_bits / target_step / 1.25), 1), math.floor(mode_bits / target_step * 1.25) + 1
        )[:64]
        return min(
            [target_step, *mode_bits / divisors],
            key=lambda step: step * (round_up_to_cells(bits, step) @ probabilities),
        )

    def find_largest_stable_index(self, decays: Floats) -> int:
        """The index of the largest theta at which the service outweighs the arrivals, or -1."""
        return int(np.argmin(np.append(self.growth <= decays, False))) - 1

    def bound_backlog(self, rate: float, floor: float) -> Tail | None:
        """Bound the tail of the backlog in bits, by the Pollaczek-Khinchine equation. Returns None if it is unstable.

        Args:
            rate: The constant service rate, in bit/s.
            floor: The smallest tail probability of interest.
        """
        if (stable := self.find_largest_stable_index(self.thetas * rate)) < 0:
            return None
        theta = self.thetas[stable]
        step = -math.log(floor) / theta / CELLS
        grid = np.arange(CELLS) * step
        # The backlog is a geometric sum of residual sizes; `residual[k]` is the load times their tail.
        residual = (
            np.sum([task_rate * charge.compute_stop_loss(grid) for charge, task_rate in self.streams], axis=0) / rate
        )
        values = np.exp(-theta * grid)  # Kingman's bound
        _solve_renewal_equation(values, residual, np.maximum(-np.diff(residual), 0))
        return Tail.from_values(step, values, monotone=False)


def round_up_to_cells(bits: Floats, step: float) -> Integers:
    """Return sizes in `bits` as integer multiples of `step` bits, rounded up."""
    return np.ceil(np.minimum(bits / step * (1 - GRID_TOLERANCE), 2.0**40)).astype(np.intp)


def invert_transform(transform: NDArray[np.complex128], mean_cells: float, task_count: float) -> tuple[Floats, float]:
    """Compute P(X > k) for an integer X. Aliasing can only add to each value, as no term is negative.

    Args:
        transform: 1 - E z^X at the frequencies of `numpy.fft.rfft`.
        mean_cells: E X.
        task_count: The expected number of terms in X. The transform's rounding error is proportional to it.

    Returns:
        The values, and an allowance for their absolute rounding error.
    """
    length = 2 * (len(transform) - 1)
    one_minus_z = -np.expm1(-2j * np.pi * np.arange(1, len(transform)) / length)
    values = np.fft.irfft(np.concatenate([[mean_cells], transform[1:] / one_minus_z]))
    error = NOISE * (1 + task_count + mean_cells / length)
    if not values.min() >= -max(100 * error, _MAX_TRANSFORM_ERROR):
        raise InvalidTailError(f"from a Fourier transform is negative or not finite ({values.min():.3g})")
    return np.maximum(values, 0), max(error, -10 * values.min())


@kernel
def _solve_renewal_equation(values: Floats, totals: Floats, masses: Floats) -> None:
    """Lower `values` to the renewal equation's right side, with each residual size rounded up to the next cell.

    `totals` starts as the load times the residual size's tail, and accumulates the right side.
    """
    support = len(masses)
    while support and masses[support - 1] == 0:
        support -= 1
    for cell in range(len(values)):
        values[cell] = value = min(values[cell], totals[cell])
        later = totals[cell + 1 :]
        for lag in range(min(len(later), support)):
            later[lag] += masses[lag] * value
