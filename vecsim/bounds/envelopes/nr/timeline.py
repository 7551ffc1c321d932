"""The grant and retransmission times of an `nr` link that has one uplink slot in each period of its pattern."""

import math
from typing import NamedTuple

from vecsim.core.clock import INSTANT
from vecsim.models.links.nr import NrLink
from vecsim.models.nr.numerology import SYMBOLS_PER_SLOT


class Timeline(NamedTuple):
    """The times of one kind of grant. A task is *ready* from the first slot that may carry it.

    Attributes:
        spacing: The seconds between uplink slots.
        round_trip: The uplink slots from a failed attempt to the next attempt.
        decoding_delay: The seconds from the start of a slot until its blocks are decoded.
        shortest_wait: A lower limit on the seconds from a task's entry until it is ready.
        longest_wait: A strict upper limit on them.
        keeps_order: Whether the ready slot is one non-decreasing function of the entry time for all vehicles.
    """

    spacing: float
    round_trip: int
    decoding_delay: float
    shortest_wait: float
    longest_wait: float
    keeps_order: bool

    @property
    def spread(self) -> float:
        """The range of the wait in seconds, which is at least `spacing`."""
        return self.longest_wait - self.shortest_wait


def compute_timeline(link: NrLink, *, is_configured: bool) -> Timeline:
    """Return the timeline of a configured or a dynamic grant."""
    slot, length = link.slot_ns / 1e9, len(link.pattern)
    uplink_index = _find_slot(link, 0, "UF")
    round_trip = (_find_granted_slot(link, uplink_index) - uplink_index) // length
    if is_configured:
        shortest = link.t2 / 2
        longest, keeps_order = shortest + (link.grant_period - 1 + length) * slot, link.grant_period == 1
    else:
        lead = link.t1 / 2 + slot / SYMBOLS_PER_SLOT
        waits = [_find_granted_slot(link, _find_slot(link, index, "USF")) - index for index in range(length)]
        shortest, longest = lead + (min(waits) - 1) * slot, lead + (max(waits) + link.sr_period - 1) * slot
        # A buffer status report is never faster than a request in the same slot.
        if not (keeps_order := link.sr_period == 1 and link.t1 - link.t2 <= slot):
            shortest = min(shortest, link.t2 / 2 + round_trip * length * slot)
    return Timeline(length * slot, round_trip, slot + link.t1 / 2, shortest - INSTANT, longest - INSTANT, keeps_order)


def _find_granted_slot(link: NrLink, request_index: int) -> int:
    """Return the index of the first slot for data after a request or a failed block in the slot `request_index`."""
    earliest_grant = request_index + 1 + _count_slots(link, (link.t1 + link.t2) / 2 + link.scheduling_delay)
    preparation_slots = _count_slots(link, link.slot_ns / 1e9 / SYMBOLS_PER_SLOT + link.t2)
    return _find_slot(link, _find_slot(link, earliest_grant, "DSF") + preparation_slots, "UF")


def _find_slot(link: NrLink, first_index: int, letters: str) -> int:
    pattern = link.pattern
    indices = range(first_index, first_index + len(pattern))
    return next(index for index in indices if pattern[index % len(pattern)] in letters)


def _count_slots(link: NrLink, seconds: float) -> int:
    return math.ceil((seconds - INSTANT) * 1e9 / link.slot_ns)
