"""What rare-event estimation returns for one task type."""

from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from vecsim.core.arrays import Floats


class TailDiagnostics(TypedDict):
    """The evidence for an estimate. docs/rare-events.md explains each key."""

    samples: int
    effective_misses: float
    largest_weight_fraction: float | None
    proposals: int
    searched_modes: list[str]
    window_s: float
    doubled_window_ratio: float | None
    cpu_s: float


class TypicalMiss(NamedTuple):
    """One missed task, sampled in proportion to its probability. Times are in seconds from its arrival."""

    mode: str
    link: str
    is_dropped: bool
    stage_ends: tuple[float, float, float, float]  # of access, upload, waiting and processing; NaN if not reached
    times: Floats  # [time]
    link_bits: Floats  # [time, link]: the backlog of all types at the task's site
    link_rate: Floats  # [time, link]: in bit/s, for the task's type
    server_tasks: Floats  # [time]: of the task's type


@dataclass(frozen=True)
class TailEstimate:
    """The probability that a task is dropped or exceeds a delay. Times are in seconds.

    Attributes:
        miss_rate: At the deadline, over all sites.
        miss_rate_ci: Its confidence limits.
        failed_check: Why the estimate cannot be trusted, or None. With a reason, no verdict may follow from it.
        quantile_s: The delay that is exceeded with probability epsilon, or None if that lies beyond `delays`.
        quantile_s_ci: Its confidence limits. One that lies beyond `delays` is None.
        delays: Increasing delays, by [delay], as far as the sample resolves the tail.
        tail: By [estimate or lower limit or upper limit, delay].
        site_misses: By [estimate or lower limit or upper limit, site]: the misses at a site per task of all sites.
            The limits are simultaneous over the sites.
        modes: Each failure mode's fraction of the misses, largest first.
        typical_miss: None if no miss was sampled.
        diagnostics: The evidence.
    """

    miss_rate: float
    miss_rate_ci: tuple[float, float]
    failed_check: str | None
    quantile_s: float | None
    quantile_s_ci: tuple[float | None, float | None]
    delays: Floats
    tail: Floats
    site_misses: Floats
    modes: dict[str, float]
    typical_miss: TypicalMiss | None
    diagnostics: TailDiagnostics
