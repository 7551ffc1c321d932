"""Charging each task some work, so that one pooled server bounds the wait on many cores."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.distributions import (
    Constant,
    Discrete,
    Distribution,
    Exponential,
    Shifted,
    compute_discrete_mgf_excess,
)

_CELLS, _COARSE_ATOMS = 2000, 250
_EXPONENTIAL_RANGE = 60  # in means; the probability of a larger size is `SizeBins.overflow`


@dataclass(frozen=True)
class Charge:
    """A task of x bits counts as max(x, floor) + surcharge * max(x - level, 0), and every wait gains `offset` bits.

    `floor` is either 0 or the largest size.
    """

    size: Distribution
    floor: float = 0.0
    level: float = 0.0
    surcharge: int = 0

    @property
    def offset(self) -> float:
        """The bits added to every wait."""
        return self.surcharge * self.level

    @property
    def is_constant(self) -> bool:
        """Whether all tasks have one size."""
        bins = bin_sizes(self.size)
        return len(bins.upper) == 1 and not bins.overflow and bins.lower[0] == bins.upper[0]

    def compute_work(self, bits: Floats) -> Floats:
        """Return the charged work in bits, for tasks of `bits`."""
        return np.maximum(bits, self.floor) + self.surcharge * np.maximum(bits - self.level, 0)

    @property
    def mean_work(self) -> float:
        """The exact mean of a task's charged work, in bits."""
        return float(self.compute_stop_loss(np.zeros(1))[0])

    def compute_stop_loss(self, thresholds: Floats) -> Floats:
        """Return E[max(work - threshold, 0)] in bits, exactly, for each non-negative threshold."""
        if self.floor:
            return np.maximum(self.floor - thresholds, 0.0)
        # The size whose work equals the threshold.
        bits = np.minimum(thresholds, self.level + (thresholds - self.level) / (1 + self.surcharge))
        surcharged_bits = self.size.compute_stop_loss(np.maximum(bits, self.level)) if self.surcharge else 0.0
        return self.size.compute_stop_loss(bits) + self.surcharge * surcharged_bits

    def mgf_excess(self, thetas: Floats) -> Floats:
        """E exp(theta * work) - 1, exact or from above."""
        size, slope = self.size, 1 + self.surcharge
        if self.floor:
            return Constant(self.floor).mgf_excess(thetas)
        if not self.surcharge or self.level >= size.largest:
            return size.mgf_excess(thetas)
        if isinstance(size, Shifted) and self.level > size.offset:
            base_charge = Charge(size.capped_base, level=self.level - size.offset, surcharge=self.surcharge)
            return size.shift_mgf_excess(base_charge.mgf_excess(thetas), thetas)
        if not isinstance(size, Exponential):
            bits, probabilities = size.convex_atoms  # exp(theta * work) is convex in the size
            return compute_discrete_mgf_excess(*_coarsen_atoms(self.compute_work(bits), probabilities), thetas)
        # The part above the level is exponential again.
        above = Exponential(size.mean * slope, cap=(size.cap - self.level) * slope).mgf_excess(thetas)
        below = Exponential(size.mean, cap=self.level).mgf_excess(thetas)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(above < np.inf, below + np.exp((thetas - 1 / size.mean) * self.level) * above, np.inf)


def _coarsen_atoms(values: Floats, probabilities: Floats) -> tuple[Floats, Floats]:
    """Move each atom to its two neighbors on a coarser grid, with the same mean. The MGF can only rise."""
    edges = np.unique(values)
    if len(edges) <= _COARSE_ATOMS:
        return values, probabilities
    edges = np.union1d(edges[:: len(edges) // _COARSE_ATOMS], edges[-1:])
    cells = np.minimum(np.searchsorted(edges, values, "right"), len(edges) - 1)
    upper_masses = probabilities * ((values - edges[cells - 1]) / (edges[cells] - edges[cells - 1]))
    return edges, np.bincount(np.append(cells - 1, cells), np.append(probabilities - upper_masses, upper_masses))


def list_charges(size: Distribution, parallelism: int) -> list[Charge]:
    """Return candidate charges for tasks of `size` on `parallelism` cores. Each gives a valid bound."""
    if parallelism == 1 or Charge(size).is_constant:
        return [Charge(size)]
    bins = bin_sizes(size)
    upper_load_fractions = np.cumsum((bins.probabilities * bins.upper)[::-1])[::-1] / size.average
    # A level adds at most this fraction to the load, so the last ones serve loads near 1.
    fractions = np.array([1, 0.1, 1e-2, 1e-3, 1e-5, 1e-10])
    indices = np.minimum(
        np.searchsorted(-upper_load_fractions, -fractions / parallelism), len(upper_load_fractions) - 1
    )
    padded_charges = [Charge(size, floor=size.largest)] if size.largest < math.inf else []
    levels = np.unique(bins.upper[indices]).tolist()
    return padded_charges + [Charge(size, level=level, surcharge=parallelism - 1) for level in levels]


class SizeBins(NamedTuple):
    """A size lies in [lower[k], upper[k]] bits with probabilities[k], and above every bin with `overflow`."""

    lower: Floats
    upper: Floats
    probabilities: Floats
    overflow: float = 0.0


@functools.lru_cache(maxsize=512)
def bin_sizes(size: Distribution) -> SizeBins:
    """Discretize a size distribution that has an MGF. The bins are in ascending order, and must not be modified."""
    if isinstance(size, Constant):
        return SizeBins(np.array([size.largest]), np.array([size.largest]), np.ones(1))
    if isinstance(size, Discrete):
        return SizeBins(size.atoms[0], *size.atoms)
    if isinstance(size, Shifted):
        bins = bin_sizes(size.capped_base)
        return bins._replace(lower=bins.lower + size.offset, upper=np.minimum(bins.upper + size.offset, size.largest))
    max_bits = min(size.largest, _EXPONENTIAL_RANGE * size.mean) if isinstance(size, Exponential) else size.largest
    edges = np.union1d(
        np.linspace(0, min(2 * size.average, max_bits), _CELLS // 4), np.geomspace(size.average / 2, max_bits, _CELLS)
    )
    tails = size.tail(edges)
    probabilities = -np.diff(tails)
    occupied = probabilities > 0
    return SizeBins(edges[:-1][occupied], edges[1:][occupied], probabilities[occupied], float(tails[-1]))


def choose_size_classes(bits: Floats, max_count: int) -> Floats:
    """Return about `max_count` or fewer of the sizes in `bits`, ascending, to which the others can be rounded up."""
    distinct = np.unique(bits)
    if len(distinct) <= max_count:
        return distinct
    grid_sizes = np.geomspace(max(distinct[0], distinct[-1] / 300), distinct[-1], max_count)
    return np.union1d(distinct[np.minimum(np.searchsorted(distinct, grid_sizes), len(distinct) - 1)], distinct[-1:])


@functools.lru_cache(maxsize=512)
def group_sizes(size: Distribution, max_count: int) -> tuple[Floats, Floats, float]:
    """Round `size` up to `choose_size_classes`. Returns the classes, their probabilities, and that of a larger size."""
    bins = bin_sizes(size)
    classes = choose_size_classes(bins.upper, max_count)
    return classes, np.bincount(np.searchsorted(classes, bins.upper), bins.probabilities, len(classes)), bins.overflow
