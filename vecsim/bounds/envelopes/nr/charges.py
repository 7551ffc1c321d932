"""The exponents that an `nr` link charges for each bit and each task, so that they cover the slots that it uses.

Each array has a value for each of `THETAS`, the exponent of one uplink slot. docs/nr-bound.md has the proofs.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes.nr.blocks import BlockFormats, bound_slot_failures
from vecsim.bounds.mgf import RATIO
from vecsim.core.arrays import Floats

THETAS = 1e-7 * RATIO ** np.arange(math.ceil(math.log(40 / 1e-7, RATIO)))

_BIT_FACTORS = (1.0, 1.04, 1.25, 2.5)  # a higher charge for each bit lowers that for each task
_ITERATIONS = 10
_RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 0.02, 1e-3  # by which each iterate exceeds its requirement; the latter in slots
_ROUNDING_MARGIN = 1e-12


class Charges(NamedTuple):
    """One valid set of charges. Where none was found, those for a task are infinite.

    A retransmission that is charged as *blocking* pays for a whole slot, and as *sharing* only for its PRBs.
    """

    per_bit: dict[BlockFormats, Floats]
    per_blocking_task: dict[BlockFormats, Floats]
    per_sharing_task: dict[BlockFormats, Floats]
    per_block: Floats  # for any block whose bits are not charged
    per_switch: Floats  # for a slot in which a vehicle ends one type and keeps another
    per_retry_slot: Floats  # for a slot that repeats any blocks of an earlier one
    sharing_retries: Floats  # the log MGF of the retransmissions of one slot's blocks, of which one is blocking


@functools.lru_cache(maxsize=64)
def list_cell_charges(formats: frozenset[BlockFormats], *, has_free_blocks: bool) -> list[Charges]:
    """Return alternative charges. With `has_free_blocks`, a blocking slot also pays for any other blocks in it."""
    with np.errstate(over="ignore", invalid="ignore"):
        return [_ChargeBuilder(formats, factor, has_free_blocks).build_charges() for factor in _BIT_FACTORS]


def compute_class_charge(formats: frozenset[BlockFormats], vehicle_count: int) -> Floats:
    """Return the charge for a slot with any new blocks, and for each later slot that repeats one of them."""
    tails, charge = bound_slot_failures(formats, vehicle_count), THETAS
    for _ in range(_ITERATIONS):
        charge = THETAS + compute_retry_log_mgf(tails, charge) * (1 + _RELATIVE_MARGIN) + _ABSOLUTE_MARGIN * THETAS
    return np.where(THETAS + compute_retry_log_mgf(tails, charge) <= charge, charge, math.inf)


def compute_widest_charge(formats: BlockFormats) -> Floats:
    """Return the charge for a block over the whole band, with its retransmissions."""
    return (THETAS + compute_retry_log_mgf(np.array(formats.failures[-1][:-1]), THETAS)) * (1 + _ROUNDING_MARGIN)


def compute_retry_log_mgf(tails: Floats, charges: Floats) -> Floats:
    """Return ln E exp(`charges` * X), for a count with P(X > j) = `tails[..., j]`. The leading axes broadcast."""
    if not tails.shape[-1]:
        return np.zeros_like(charges)
    with np.errstate(over="ignore", invalid="ignore"):
        excess, total = np.expm1(charges), tails[..., -1]
        for index in reversed(range(tails.shape[-1] - 1)):
            total = total * (1 + excess) + tails[..., index]
        log_mgfs = np.log1p(total * excess) * (1 + _ROUNDING_MARGIN)
    return np.where(np.isnan(log_mgfs), math.inf, log_mgfs)


class _ChargeBuilder:
    """Finds the *surcharges*, with which a slot's other blocks pay for the one that is cut to fit the remaining PRBs.

    Arrays are by [theta, PRB count - 1].
    """

    def __init__(self, formats: frozenset[BlockFormats], bit_factor: float, has_free_blocks: bool) -> None:
        prb_count, self._has_free_blocks = len(next(iter(formats)).bits), has_free_blocks
        self._shares = np.arange(1, prb_count + 1) / prb_count
        self._prb_charges = np.outer(THETAS, self._shares)
        self._per_bit = {each: bit_factor * compute_widest_charge(each) / each.bits[-1] for each in formats}
        self._tails = {each: np.array(each.failures)[:, :-1] for each in formats}
        self._set_surcharges(0 * self._prb_charges)

    def build_charges(self) -> Charges:
        margins = _ABSOLUTE_MARGIN * self._prb_charges * (self._shares < 1)
        for _ in range(_ITERATIONS):
            self._set_surcharges(self._required * (1 + _RELATIVE_MARGIN) + margins)
        is_valid = ((self._required <= self._surcharges) & (self._surcharges < math.inf)).all(axis=1)

        def compute_charge(retries: Floats, paid: Floats | float) -> Floats:
            charges = (self._prb_charges + self._surcharges + retries - paid).max(axis=1)
            return np.where(is_valid, charges + _ROUNDING_MARGIN * THETAS, math.inf)

        # A final block has more bits than any narrower block can hold.
        paid = {each: np.outer(x, np.maximum.accumulate([0, *each.bits[:-1]])) for each, x in self._per_bit.items()}
        blocking = np.max(list(self._blocking.values()), axis=0)
        return Charges(
            self._per_bit,
            {each: compute_charge(retries, paid[each]) for each, retries in self._blocking.items()},
            {each: compute_charge(retries, paid[each]) for each, retries in self._sharing.items()},
            compute_charge(blocking, 0.0),
            THETAS + self._free_retries,
            np.where(is_valid, THETAS + self._free_retries + self._deficits.max(axis=1), math.inf),
            self._slot_retries + blocking.max(axis=1),
        )

    def _set_surcharges(self, surcharges: Floats) -> None:
        """Compute the log MGFs of each block's retransmissions, and the surcharges that these require in turn."""
        shares, self._surcharges = self._shares, surcharges
        self._sharing = self._compute_retries(self._prb_charges + surcharges)
        self._slot_retries = (np.max(list(self._sharing.values()), axis=0) / shares).max(axis=1)
        self._free_retries = self._slot_retries if self._has_free_blocks else 0 * THETAS
        self._blocking = self._compute_retries(THETAS[:, None] + surcharges + np.outer(self._free_retries, shares < 1))
        costs = [retries - np.outer(self._per_bit[each], each.bits) for each, retries in self._blocking.items()]
        # By the PRBs of the other blocks. The ratio of surcharge to width does not grow, so any split covers the sum.
        self._deficits = np.pad(np.maximum(np.max(costs, axis=0) + self._prb_charges, 0)[:, -2::-1], [(0, 0), (0, 1)])
        self._required = np.maximum.accumulate((self._deficits / shares)[:, ::-1], axis=1)[:, ::-1] * shares

    def _compute_retries(self, charges: Floats) -> dict[BlockFormats, Floats]:
        return {each: compute_retry_log_mgf(tails, charges) for each, tails in self._tails.items()}
