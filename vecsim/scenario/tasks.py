"""The `tasks` section of a scenario."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PrivateAttr, model_validator

from vecsim.core.distribution_field import Displacement, Random
from vecsim.core.distributions import Cycle, Distribution, Empirical
from vecsim.core.errors import InputError
from vecsim.core.fields import (
    Choice,
    Delay,
    KeyPathError,
    Name,
    Number,
    Positive,
)
from vecsim.core.units import SIZE, TASK_RATE, TIME
from vecsim.models import ArrivalModel
from vecsim.models.arrivals.bursty import Bursts, Bursty
from vecsim.models.arrivals.poisson import Poisson
from vecsim.models.arrivals.renewal import Renewal
from vecsim.models.capabilities import PER_TASK, PER_VEHICLE, PER_VEHICLE_WITH_MGF, Capability, CapabilitySection
from vecsim.models.field_types import Boolean
from vecsim.models.links.ieee80211p import CATEGORIES
from vecsim.models.selection import ModelChoice
from vecsim.scenario.task_graph import GraphOrFile
from vecsim.scenario.task_presets import PRESET_CHOICE, apply_task_preset

MAX_JITTER_PERIODS = 100  # each arrival takes a draw for every period in the range of its jitter
MAX_MEAN_INTERARRIVAL = 1e8  # seconds

_INTERARRIVAL = Random(TIME, may_be_zero=True, may_cycle=True)
_SIZE = Random(SIZE, may_cycle=True)
_CYCLES = Random(None, may_cycle=True)
_SOURCE_KEYS = {"jitter": "periodic", "interarrival": "renewal", "trace": "trace"}  # keys that only one source reads
_RATE_KEYS = ("interarrival", "trace")  # those of them that their source requires, in place of `rate`


@dataclass(frozen=True)
class TaskProfile:
    """What a workload trace or a task graph determines about a task type. None defers to the type's own key."""

    rate: float | None = None  # tasks per second for each vehicle
    size: Distribution | None = None  # bits
    work: Distribution | None = None  # cycles; None if they are the type's `cycles`, or its `cycles_per_bit` times size
    deadline: float | None = None  # seconds; the largest of any task
    arrival_model: ArrivalModel | None = None  # a copy of the `source` that holds the statistics of its file


_EMPTY_PROFILE = TaskProfile()


class TaskType(CapabilitySection):
    """Each of these tasks may miss its deadline with a probability of at most `epsilon`."""

    key_capabilities: ClassVar[Mapping[str, Capability]] = {
        "cycles": Capability.HAS_ONLY_MGF_BOUND,
        "bursts": PER_VEHICLE_WITH_MGF,
        "trace": PER_VEHICLE,
        "jitter": PER_VEHICLE_WITH_MGF,
        "interarrival": PER_VEHICLE_WITH_MGF,
        "graph": PER_TASK,
        "duplicate": PER_VEHICLE_WITH_MGF,
        "result_size": PER_VEHICLE,
        "drop_late": Capability.HAS_ONLY_MGF_BOUND,
    }
    bound_exceptions: ClassVar[Mapping[str, str]] = {"interarrival": "if it is a `cycle`"}

    preset: Annotated[str, PRESET_CHOICE] | None = Field(
        None, exclude=True, description="A 3GPP traffic model. It gives defaults for the other keys."
    )
    # A `written_` field is None if its value is derived. The property named as its key always has the value.
    written_rate: Annotated[float, Number(TASK_RATE, minimum=0)] | None = Field(
        None, alias="rate", description="The mean for each vehicle. Required, unless the `source` gives it."
    )
    written_size: Annotated[Distribution, _SIZE] | None = Field(
        None, alias="size", description="The bits to upload: a constant or a distribution."
    )
    written_cycles_per_bit: Positive | None = Field(
        None, alias="cycles_per_bit", description="The CPU cycles that each bit needs."
    )
    cycles: Annotated[Distribution, _CYCLES] | None = Field(
        None, description="The CPU cycles of a task, drawn independently of its size. It replaces `cycles_per_bit`."
    )
    written_deadline: Annotated[float, Number(TIME)] | None = Field(
        None, alias="deadline", description="The maximum delay from a task's arrival to its result."
    )
    epsilon: Annotated[float, Number(minimum=1e-15, maximum=0.5)] = Field(
        0.01, description="The maximum probability of missing the deadline."
    )
    result_size: Annotated[Distribution, Random(SIZE)] | None = Field(
        None, description="The bits that return over the downlink: a constant or a distribution."
    )
    return_delay: Delay = Field(0.0, description="A constant added to each task's delay, after any download.")
    priority: Annotated[int, Number(minimum=0, maximum=10**6, integer=True)] | None = Field(
        None, description="Under `discipline: priority`, 0 is the most urgent. A type with none comes after all others."
    )
    category: Annotated[str, Choice(*CATEGORIES)] | None = Field(
        None, description="The EDCA access category on `csma` links. By default the link's."
    )
    drop_late: Boolean = Field(False, description="Whether a task is discarded when it can no longer be on time.")
    duplicate: Annotated[list[Name], Field(min_length=2)] | None = Field(
        None, description="Links that each carry a copy of the task. The first copy to arrive counts."
    )
    cancel_copies: Boolean = Field(True, description="Whether the first copy to arrive cancels the others.")
    arrival_model: Annotated[ArrivalModel, ModelChoice(ArrivalModel)] = Field(
        default_factory=Poisson, alias="source", description="The arrival process of each vehicle."
    )
    bursts: Bursts = Field(default_factory=Bursts, description="The on and off times of a `bursty` source.")
    jitter: Annotated[Distribution, Displacement(TIME)] | None = Field(
        None, description="Displaces each arrival of a `periodic` source: uniformly within +-J, or by a distribution."
    )
    interarrival: Annotated[Distribution, _INTERARRIVAL] | None = Field(
        None, description="The time between a vehicle's tasks under `source: renewal`. It replaces `rate`."
    )
    trace: str | None = Field(None, description="The CSV or Parquet file that `source: trace` replays.")
    graph: GraphOrFile | None = Field(
        None, description="A DAG of subtasks, or a GraphML file with one. It replaces `cycles_per_bit`."
    )

    _profile: TaskProfile | InputError = PrivateAttr(_EMPTY_PROFILE)

    @property
    def rate(self) -> float:
        """The mean tasks per second of each vehicle."""
        return 1 / self.interarrival.average if self.interarrival else self._get_derived_or_written("rate")

    @property
    def size(self) -> Distribution:
        """The bits of a task."""
        return self._get_derived_or_written("size")

    @property
    def deadline(self) -> float:
        """The deadline in seconds. If the rows of a trace have their own, it is the largest."""
        return self._get_derived_or_written("deadline")

    @property
    def cycles_per_bit(self) -> float:
        """The mean cycles of a task over its mean bits."""
        if self.has_independent_cycles:
            return self.work.average / self.size.average
        assert self.written_cycles_per_bit is not None
        return self.written_cycles_per_bit

    @property
    def work(self) -> Distribution:
        """The CPU cycles of a task."""
        return self._get_profile().work or self.cycles or self.size.scale_values(self.cycles_per_bit)

    @property
    def has_independent_cycles(self) -> bool:
        """Whether a task's cycles can differ from `cycles_per_bit` times its bits."""
        return self.cycles is not None or self._get_profile().work is not None

    @property
    def cycle_length(self) -> int:
        """The tasks of one vehicle after which every `cycle` distribution of this type repeats. It is 1 with none."""
        distributions = self.written_size, self.cycles, self.interarrival
        return math.lcm(*(len(each.values) for each in distributions if isinstance(each, Cycle)))

    @property
    def needs_profile(self) -> bool:
        """Whether some of `rate`, `size`, `work` and `deadline` are unknown until `set_profile`."""
        return self.trace is not None or self.graph is not None

    @property
    def source(self) -> str:
        """The name of the arrival process."""
        return self.arrival_model.model

    @property
    def priority_rank(self) -> float:
        """The `priority`, or infinity if there is none."""
        return math.inf if self.priority is None else self.priority

    @property
    def peak_rate(self) -> float:
        """The rate per vehicle of the Poisson stream that is thinned to this type's arrivals. Zero with a timer."""
        return self.rate * self.arrival_model.peak_factor

    def set_profile(self, profile: TaskProfile | InputError) -> None:
        """Set the values that a trace or a graph determines, or an error to raise when one of them is read.

        Raises:
            KeyPathError: If a required value is neither in `profile` nor written.
        """
        self._profile = profile
        if isinstance(profile, TaskProfile):
            self.__dict__["arrival_model"] = profile.arrival_model or self.arrival_model
            self._check_required_keys(profile)

    def write_mean_traffic(self) -> dict[str, Any]:
        """Return the keys of a Poisson source with this rate and these marginal distributions. None removes a key."""
        return {
            "rate": TASK_RATE.write(self.rate),
            "size": _SIZE.write(_get_marginal(self.size)),
            "cycles_per_bit": None if self.has_independent_cycles else self.cycles_per_bit,
            "cycles": _CYCLES.write(_get_marginal(self.work)) if self.has_independent_cycles else None,
            "deadline": TIME.write(self.deadline),
        }

    def write_scaled_rate(self, factor: float) -> dict[str, Any]:
        """Return the keys to change, to multiply the rate by `factor`. None removes a key. A trace has none."""
        if self.interarrival and not factor:
            return {"source": "poisson", "interarrival": None, "rate": TASK_RATE.write(0.0)}
        if self.interarrival:
            return {"interarrival": _INTERARRIVAL.write(self.interarrival.scale_values(1 / factor))}
        return {} if self.trace is not None else {"rate": TASK_RATE.write(self.rate * factor)}

    def list_capabilities(self) -> Iterator[tuple[str, Capability]]:
        yield from super().list_capabilities()
        for key, distribution in ("size", self.written_size), ("cycles", self.cycles):
            if isinstance(distribution, Cycle):
                yield key, PER_VEHICLE_WITH_MGF
        if isinstance(self.interarrival, Cycle):
            yield "interarrival", Capability.HAS_NO_BOUND

    def _get_profile(self) -> TaskProfile:
        if not self.needs_profile:  # reading a private attribute is slow
            return _EMPTY_PROFILE
        if isinstance(self._profile, InputError):
            raise self._profile
        return self._profile

    def _get_derived_or_written(self, key: str) -> Any:
        value = getattr(self._get_profile(), key)
        return getattr(self, f"written_{key}") if value is None else value

    def _check_required_keys(self, profile: TaskProfile) -> None:
        for key in "rate", "size", "deadline":
            if getattr(self, key) is None:
                raise KeyPathError((key,), "this key is missing. Add it.")
        if profile.work is None and self.cycles is None and self.written_cycles_per_bit is None:
            raise KeyPathError(("cycles_per_bit",), "this key is missing. Add it, or `cycles`.")

    def _check_source_keys(self) -> None:
        for key, source in _SOURCE_KEYS.items():
            if getattr(self, key) is not None and self.source != source:
                problem = f"this needs `source: {source}`, and `source` is `{self.source}`. Change one of them."
                raise KeyPathError((key,), problem)
        for key in _RATE_KEYS:
            if self.source == _SOURCE_KEYS[key] and getattr(self, key) is None:
                raise KeyPathError((key,), f"this key is missing, and `source: {self.source}` needs it. Add it.")
            if getattr(self, key) is not None and self.written_rate is not None:
                raise KeyPathError(("rate",), f"this key has no effect, because `{key}` gives the rate. Remove it.")

    def _check_timing(self) -> None:
        if self.interarrival and not 0 < self.interarrival.average <= MAX_MEAN_INTERARRIVAL:
            limit = TIME.write(MAX_MEAN_INTERARRIVAL)
            raise KeyPathError(("interarrival",), f"the mean is out of range. Use one above zero, up to {limit}.")
        extent = max(self.jitter.largest, 0) - min(self.jitter.smallest, 0) if self.jitter else 0.0
        if (period_count := extent * (self.written_rate or 0)) > MAX_JITTER_PERIODS:
            problem = f"it spans {period_count:.4g} periods, which is over the limit of {MAX_JITTER_PERIODS}"
            raise KeyPathError(("jitter",), f"{problem}. Reduce it, or use `source: poisson`.")

    @classmethod
    def _prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        return apply_task_preset(data)

    @model_validator(mode="after")
    def _check_and_configure(self) -> Self:
        self._check_source_keys()
        self._check_timing()
        if self.cycles is not None and self.written_cycles_per_bit is not None:
            raise KeyPathError(("cycles",), "`cycles_per_bit` and `cycles` exclude each other. Keep one.")
        if self.result_size and self.graph is not None:
            problem = "a job with a `graph` returns the `result` of each subtask. Set that key, and remove this one."
            raise KeyPathError(("result_size",), problem)
        if not self.needs_profile:
            self._check_required_keys(_EMPTY_PROFILE)
        if isinstance(self.arrival_model, Bursty):
            self.__dict__["arrival_model"] = self.arrival_model.copy_with_bursts(self.bursts)
        if isinstance(self.arrival_model, Renewal) and self.interarrival:
            self.__dict__["arrival_model"] = self.arrival_model.copy_with_interarrival(self.interarrival)
        return self


def _get_marginal(distribution: Distribution) -> Distribution:
    return Empirical(distribution.values, cap=distribution.cap) if isinstance(distribution, Cycle) else distribution
