"""The structure of summary.json, for each kind of result. docs/results.md explains the keys.

Times are in seconds, and costs are per second. A number that is undefined is NaN while a summary is built, and None in
a finished summary.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, ReadOnly, TypedDict

from vecsim.results.tail_estimate import TailDiagnostics

type TargetVerdict = Literal["yes", "no", "undecided"]
type BoundVerdict = Literal["holds", "violated", "undecided"]
type MethodName = Literal["plain simulation", "rare events"]
type Interval = Sequence[float | None]  # the lower and the upper confidence limit


class PluginEntry(TypedDict):
    file: str
    models: list[str]
    sha256: str | None


class SummaryHeader(TypedDict):
    """The keys of every summary."""

    format: int
    version: str
    kind: str
    scenario: str
    controller: str | None
    seed: int
    offloading: NotRequired[str]
    radio_controller: NotRequired[str]
    engine: NotRequired[str]
    plugins: NotRequired[list[PluginEntry]]
    tables: NotRequired[list[str]]


class Cost(TypedDict):
    total: float
    energy: float
    data: float
    transmit_energy: NotRequired[float]  # the part of `energy`; measured, with an `nr` or `ofdma` link


class LoadEntry(TypedDict):
    resource: str
    load: float | None
    overloaded: bool
    maximum_load: NotRequired[float | None]  # where copies may be cancelled; `load` is then the minimum


class LoadReport(TypedDict):
    loads: list[LoadEntry]
    warnings: list[str]
    notes: NotRequired[list[str]]  # on the limits of the scenario's models


class AllocationEntry(TypedDict):
    basis: Literal["fixed", "time average"]
    cpu: dict[str, float] | None  # by type; None where each task reserves its own CPU share
    split: dict[str, dict[str, float]]  # by type and link
    duplication: NotRequired[dict[str, float]]  # by type, where the probability is below 1


class Estimand(TypedDict):
    estimand: Literal["long run", "window"]
    conditional_on_environment_seed: int | None
    replications: int


class TaskCounts(TypedDict):
    generated: int
    completed: int
    dropped: int
    in_flight: int


class VehicleCounts(TypedDict):
    seen: int | None
    vehicle_seconds: float


class MetricEstimate(TypedDict):
    value: float | None
    ci: Interval


class MetricEstimates(TypedDict, total=False):
    """The estimate of each plug-in metric by label. A scenario without metrics lacks the key."""

    metrics: dict[str, MetricEstimate]


class AgeAndThroughput(TypedDict):
    """The built-in metrics that each type has. A result that was saved before them lacks the keys."""

    aoi_mean_s: float | None
    aoi_mean_s_ci: Interval
    aoi_peak_s: float | None
    aoi_peak_s_ci: Interval
    throughput_tasks_per_s: float | None
    throughput_tasks_per_s_ci: Interval
    throughput_bits_per_s: float | None  # None with per-task decisions
    throughput_bits_per_s_ci: Interval


class TypeMetrics(AgeAndThroughput, MetricEstimates):
    """The built-in and the plug-in metrics of one type."""


class OverallMetrics(AgeAndThroughput):
    """The built-in metrics over all types."""

    energy_per_task_j: float | None
    energy_per_task_j_ci: Interval
    transmit_energy_j: NotRequired[float]  # with an `nr` or `ofdma` link, as are the next three keys
    transmit_energy_j_ci: NotRequired[Interval]
    transmit_energy_per_task_j: NotRequired[float | None]
    transmit_energy_per_task_j_ci: NotRequired[Interval]
    fairness_miss_rate: float | None
    fairness_miss_rate_ci: Interval
    fairness_delay: float | None
    fairness_delay_ci: Interval


class DelayStatistics(TypedDict):
    count: int
    dropped: int
    unfinished: int
    mean_s: float | None
    p50_s: float | None
    p99_s: float | None
    max_s: float | None
    epsilon: float
    quantile_s: float | None
    stage_means_s: Mapping[str, float | None]


class DelayBounds(TypedDict):
    """By the bound's name."""

    bounds_s: dict[str, float | None]
    bound_reasons: dict[str, str | None]


class TargetAssessment(TypedDict):
    missed: int
    miss_rate: float | None
    miss_rate_ci: Interval
    meets_target: TargetVerdict | None  # None at a site that had no task of the type
    undecided_reason: str | None
    simulation_factor_to_decide: float | None
    delays_grow_without_limit: bool


class MissRate(TypedDict):
    miss_rate: float | None
    miss_rate_ci: Interval


class TailComparison(TypedDict):
    """The probability that a task is dropped or exceeds `delay_s`, by both methods."""

    delay_s: float
    plain: float
    plain_ci: Interval
    rare_events: float
    rare_events_ci: Interval


class TailPoint(TailComparison):
    bound: float | None  # the lowest rigorous one


class CrossCheck(TailComparison):
    """Its intervals are at the level of the check, and so wider than 95%."""

    is_deadline: bool
    agrees: bool


class TypicalMissEntry(TypedDict):
    mode: str
    link: str
    is_dropped: bool
    stage_ends_s: Mapping[str, float | None]  # from the task's arrival; None if not reached


class RareEventEntry(MissRate):
    """A rare-event estimate. Unless it is `trusted`, its numbers are only evidence on the `failed_check`."""

    trusted: bool
    failed_check: str | None
    quantile_s: float | None
    quantile_s_ci: Interval
    significance: float  # two-sided, of its intervals
    modes: dict[str, float]
    typical_miss: TypicalMissEntry | None
    tail: list[TailPoint]
    cross_checks: list[CrossCheck]
    diagnostics: TailDiagnostics


class TailMethod(TypedDict):
    name: MethodName  # of the type's miss rate, interval and verdict
    reason: str | None  # why that is plain simulation
    quantile_method: MethodName
    plain: MissRate
    rare_events: RareEventEntry | None


class TypeEntry(DelayStatistics, TargetAssessment, TypeMetrics):
    """One task type over all links and sites. `compare` and `train` compute no bounds."""

    deadline_s: float
    bounds_s: NotRequired[dict[str, float | None]]
    bound_reasons: NotRequired[dict[str, str | None]]
    share_over_bound: NotRequired[float | None]  # these two are for `mgf`, if that is the type's only rigorous bound
    bound_verdict: NotRequired[BoundVerdict]
    method: NotRequired[TailMethod]  # if the command tried rare-event estimation


class BoundVerdicts(TypedDict):
    share_over_bound: dict[str, float | None]
    verdicts: dict[str, BoundVerdict | None]
    verdict: BoundVerdict | None


class FlowEntry(DelayStatistics, DelayBounds, BoundVerdicts):
    type: str
    link: str
    tightness: dict[str, float | None]


class MissCounts(TypedDict):
    tasks: int
    missed: int
    causes: dict[str, int]
    beyond_cpu: float | None


class SiteCounts(MissCounts):
    mean_s: float | None
    miss_rate: float | None


class SiteTypeEntry(SiteCounts, TargetAssessment):
    pass


class SiteEntry(SiteCounts):
    site: str
    x_m: float
    y_m: float
    range_m: float | None
    cores: int
    vehicles: float
    handovers: int
    cost: float
    meets_targets: TargetVerdict | None
    types: dict[str, SiteTypeEntry]


class SiteReport(TypedDict, total=False):
    """The keys of a simulation that tracked each vehicle."""

    misses: MissCounts
    sites: list[SiteEntry]
    handovers: int
    frames: int  # with a `csma` link
    targets: dict[str, float]  # with per-task decisions, as is the next key
    vehicle_watts: float


class RadioUsage(TypedDict):
    """An `nr` or `ofdma` link, at one site or over all."""

    sinr_db: dict[str, float | None]  # by percentile: p1, p5, p50 and p95
    resource_use: float
    resource_use_ci: Interval
    transmit_energy_j: float  # in one replication


class BearerEntry(TypedDict):
    """One task type on an `nr` link."""

    blocks: int
    first_attempt_bler: float | None
    first_attempt_bler_ci: Interval
    mean_attempts: float | None
    attempt_probabilities: Sequence[float | None]  # of 1, 2, ... attempts
    residual_loss: float | None
    residual_loss_ci: Interval
    delivered: int
    stage_means_s: Mapping[str, float | None]


class RadioEntry(RadioUsage):
    sites: dict[str, RadioUsage]
    types: NotRequired[dict[str, BearerEntry]]  # of an `nr` link


class RadioReport(TypedDict, total=False):
    """The entry of each `nr` and `ofdma` link by name. A scenario without one lacks the key."""

    radio: dict[str, RadioEntry]


class SampleSummary(Estimand, LoadReport, SiteReport, RadioReport, OverallMetrics):
    """The statistics of a sample of replications."""

    simulated_s: float
    measured_s: float
    tasks: TaskCounts
    cost: Cost
    vehicles: VehicleCounts
    types: dict[str, TypeEntry]


class RunSummary(SummaryHeader, SampleSummary):
    flows: list[FlowEntry]
    allocation: AllocationEntry | None  # None without a per-slot controller


class ValidationSummary(RunSummary):
    looks: int
    undecided: list[str]
    budget_exhausted: bool


class CheckSummary(SummaryHeader, LoadReport):
    tasks_per_s: float
    bits_per_s: float
    cost: Cost | None


class BoundTypeEntry(DelayBounds):
    deadline_s: float
    epsilon: float
    certified: bool
    parts_s: NotRequired[dict[str, dict[str, float]]]  # by bound and stage, if a link with copies has no bound


class BoundSiteEntry(DelayBounds):
    site: str
    type: str
    certified: bool | None  # None at a site that has no task of the type


class BoundGroupEntry(DelayBounds):
    """Stationary vehicles at similar distances from their site."""

    site: str
    type: str
    vehicles: int
    nearest_m: float
    farthest_m: float
    certified: bool


class BoundFlowEntry(DelayBounds):
    type: str
    link: str
    parts_s: dict[str, dict[str, float]]  # by bound and stage


class BoundSummary(SummaryHeader, LoadReport):
    cost: Cost | None
    allocation: AllocationEntry | None
    types: dict[str, BoundTypeEntry]
    flows: list[BoundFlowEntry]
    site_bounds: NotRequired[list[BoundSiteEntry]]  # with several sites
    distance_bounds: NotRequired[list[BoundGroupEntry]]  # if the vehicles have positions


class ObstacleEntry(TypedDict):
    site: NotRequired[str | None]
    type: str
    stage: str
    message: str


class PlanOutcome(TypedDict):
    by: Literal["simulation", "bound"]
    sized: dict[str, Any]  # the value of the minimised or maximised scenario key
    core_price: NotRequired[float | None]
    feasible: bool
    obstacles: list[ObstacleEntry]
    undecided: list[str]
    budget_exhausted: bool


class BoundPlanSummary(BoundSummary, PlanOutcome):
    pass


class SimulationPlanSummary(RunSummary, PlanOutcome):
    looks: NotRequired[int]


type PlanSummary = BoundPlanSummary | SimulationPlanSummary


class SeedEntry(TypedDict):
    seed: int
    steps: int
    seconds: float
    score: float | None
    cost: float
    worst_miss_ratio: float
    meets_targets: TargetVerdict


class TrainingSummary(SummaryHeader, SampleSummary):
    best_seed: int
    seeds: list[SeedEntry]


class SiteVerdict(TypedDict):
    site: str
    meets_targets: TargetVerdict | None


class CostAndDelay(OverallMetrics, MetricEstimates):
    """Means over replications, and over all task types."""

    cost: float
    cost_ci: Interval
    mean_s: float | None
    mean_s_ci: Interval


class RankingRow(CostAndDelay):
    controller: str
    rank: int
    meets_targets: TargetVerdict
    worst_miss_ratio: float


class ControllerEntry(RankingRow, RadioReport):
    settings: dict[str, Any]  # the scenario's `controller` section
    types: dict[str, TypeEntry]
    offloading: NotRequired[str]
    radio_controller: NotRequired[dict[str, Any]]  # that section of the scenario
    ranking_metric: NotRequired[MetricEstimate]  # unless the ranking is by `cost` or `mean_s`
    sites: NotRequired[list[SiteVerdict]]


class DifferenceEntry(CostAndDelay):
    controller: str
    minus: str
    miss_rate: float | None
    miss_rate_ci: Interval


class ComparisonSummary(SummaryHeader, Estimand):
    duration_s: float
    controllers: list[ControllerEntry]
    ranked_by: str
    higher_is_better: bool
    differences: list[DifferenceEntry]
    warnings: list[str]


class PointStatistics(Estimand, CostAndDelay):
    worst_miss_ratio: float | None
    worst_miss_ratio_ci: Interval
    meets_targets: TargetVerdict
    overloaded: bool
    failing_sites: NotRequired[str]


class PointEntry(PointStatistics):
    """One point of a sweep. It also has each varied key, with its value."""

    point: int
    controller: str


class FailureEntry(TypedDict):
    """One failed point of a sweep. It also has each varied key, with its value."""

    point: int
    controller: str
    error: str


class SweepSummary(SummaryHeader):
    varied: list[str]
    runs: int
    rare_events: NotRequired[bool]
    points: list[PointEntry]
    failures: list[FailureEntry]
    warnings: list[str]


class PaperSummary(SummaryHeader):
    runs: int
    slots: int
    policies: list[dict[str, Any]]  # the rows of the table `policies`


class CountedTarget(TargetAssessment):
    """The keys of a type's entry that a combined verdict reads."""

    count: int
    epsilon: float


class TargetGroup(TypedDict):
    """Any entry with verdicts by type, and optionally by site."""

    types: ReadOnly[Mapping[str, CountedTarget]]
    sites: ReadOnly[NotRequired[Sequence[SiteVerdict]]]
