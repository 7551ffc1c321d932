"""The backlog of one vehicle on an `nr` link whose sources are all Poisson. Time is in uplink slots.

A backlogged vehicle sends in every slot that is not full, so only its own blocks are charged for such slots.
"""

import math
from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes.nr.charges import THETAS
from vecsim.core.arrays import Floats

_PERIODS = np.array([1.5, 2, 3, 4, 6, 10, 16, 32, 100, 1000])[:, None, None]  # slots, of which one need not be full
_COUNT_EXPONENTS = np.append(0, np.geomspace(0.05, 30, 23))[:, None]
_CANCELLATION_MARGIN = 1e-12
_MAXIMUM_REACH_LIMITS = 4


class PoissonCell(NamedTuple):
    """The traffic of a cell. Each array is by [type].

    Attributes:
        task_rates: Of all vehicles together, per slot.
        vehicle_rates: The highest of one vehicle, per slot.
        spreads: The length of the range in which the tasks that become ready in one slot have entered.
        slack: By which slotted arrivals lengthen a window.
        vehicle_count: Of the cell.
        error_rate: Bounds the probability that an attempt fails.
    """

    task_rates: Floats
    vehicle_rates: Floats
    spreads: Floats
    slack: float
    vehicle_count: int
    error_rate: float


class Works(NamedTuple):
    """The log MGFs of one set of `Charges`. The last axis is theta."""

    blocking: Floats  # [type, theta]: of a task that pays whole slots for its retransmissions and its type switch
    sharing: Floats  # [type, theta]: of a task that pays only for its part of full slots
    sharing_minimum: Floats  # the lowest such charge of any task
    blocking_pending: Floats  # of the blocks that are in flight at the start
    sharing_pending: Floats
    switch: Floats  # the part of `blocking` that is for the type switch
    block: Floats  # of any one block, whose bits are not charged


class VehicleBacklog:
    """Bounds the probability that a vehicle has ready tasks left after each of x + 1 given slots.

    Args:
        cell: Its traffic.
        works: Of its tasks.
        is_any_vehicle: Whether it may be any vehicle, and not only that of the tagged task.
    """

    def __init__(self, cell: PoissonCell, works: Works, *, is_any_vehicle: bool) -> None:
        self._cell, self._works = cell, works
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            blocking, sharing = np.expm1(works.blocking), np.expm1(works.sharing)
            self._growths = cell.task_rates[:, None] * sharing + cell.vehicle_rates[:, None] * (blocking - sharing)
            # The vehicle's backlog starts with the tagged task, or with any other one.
            lengths, rates = cell.spreads + cell.slack, cell.task_rates if is_any_vehicle else cell.vehicle_rates
            spare = np.maximum(-np.expm1(self._growths.sum(axis=0) - THETAS), 0)
            starts = np.log(math.ceil(round(cell.spreads.max(), 9)) + (rates * lengths) @ (1 + blocking) / spare)
            # Earlier, at least a fraction of the slots were full, and each vehicle had kept some work.
            carried = (cell.vehicle_count - 1) * self._bound_carried_work(sharing, sharing, 0)
            carried += (1 + is_any_vehicle) * self._bound_carried_work(sharing, blocking, int(is_any_vehicle))
            unions = -np.log(-np.expm1(cell.task_rates @ sharing - THETAS * (1 - 1 / _PERIODS[:, 0])))
            shared = starts + np.fmin.reduce(carried + unions) + lengths @ self._growths + works.sharing_pending
            # Or else every slot left some task, and every vehicle pays for blocking.
            growth = cell.task_rates @ blocking
            steps = np.maximum(np.round(np.log(THETAS / growth) / (THETAS - growth)), 1)
            blocked = growth * (steps - 1) - np.log(-np.expm1((growth - THETAS) * steps))
            blocked += (lengths * cell.task_rates) @ blocking + works.blocking_pending
            blocked += np.fmin(starts, is_any_vehicle * math.log(cell.vehicle_count))
            self._log_scales = np.fmin(shared, blocked) - THETAS - works.switch

    def list_tails(self, tagged_types: list[int], reaches: Floats) -> tuple[Floats, Floats]:
        """Return finite log scales c and positive decays g. Each pair gives the bound exp(c - g x).

        Args:
            tagged_types: The indices of the types that the tagged task may have.
            reaches: By [type], the slots after the vehicle's task within which another must enter to be served first.
                Unless all are infinite, the charges must allow for free blocks.
        """
        limits = np.unique(reaches[reaches < math.inf].clip(0))
        limits = limits[np.linspace(0, len(limits) - 1, min(len(limits), _MAXIMUM_REACH_LIMITS)).round().astype(int)]
        own_work, all_scales, all_decays = self._works.blocking[tagged_types].max(axis=0), [], []
        with np.errstate(over="ignore", invalid="ignore"):
            for limit in limits if len(limits) else [-1]:
                is_limited = reaches.clip(0) <= limit
                log_scales = self._log_scales + own_work + reaches[is_limited].clip(0) @ self._growths[is_limited]
                # In each buffer, one block may hold both an urgent task and later ones.
                if buffer_count := self._cell.vehicle_count * np.count_nonzero(np.isfinite(reaches[is_limited])):
                    log_scales += buffer_count * self._works.block
                all_scales.append(log_scales)
                all_decays.append(THETAS - self._growths[~is_limited].sum(axis=0))
        log_scales, decays = np.concatenate(all_scales), np.concatenate(all_decays)
        is_usable = np.isfinite(log_scales) & (decays > 0)
        return log_scales[is_usable], decays[is_usable]

    def _bound_carried_work(self, excess: Floats, overlap_excess: Floats, tagged_count: int) -> Floats:
        """Bound by [period, theta] the log MGF of the work that one vehicle has kept from before the windows.

        To keep work for m periods, it must have sent m retransmissions or final blocks.

        Args:
            excess: By [type, theta], of its tasks before the windows.
            overlap_excess: Of its tasks that entered within the windows, and may have been ready before them.
            tagged_count: Of its further tasks.
        """
        cell, has_switches = self._cell, len(self._cell.task_rates) > 1
        task_exponents = _COUNT_EXPONENTS * has_switches
        exponents = _COUNT_EXPONENTS + (self._works.sharing_minimum if has_switches else 0)
        failures = np.log1p(cell.error_rate * np.expm1(exponents))

        def sum_periods(slope: Floats) -> Floats:
            log_ratios = _PERIODS * (slope + failures) - exponents
            return np.where(log_ratios < 0, np.exp(slope * cell.slack) / np.expm1(-log_ratios), math.inf)

        counted = cell.vehicle_rates.sum() * np.expm1(task_exponents)
        total = sum_periods(counted + cell.vehicle_rates @ excess * np.exp(task_exponents))
        total = total * (1 + _CANCELLATION_MARGIN) - sum_periods(counted)
        overlap = (cell.vehicle_rates * (cell.spreads - 1 + cell.slack)) @ (1 + overlap_excess)
        total *= np.exp(overlap * np.expm1(task_exponents) + (tagged_count - 1) * task_exponents)
        return np.log1p(np.fmin.reduce(total, axis=1, initial=math.inf))
