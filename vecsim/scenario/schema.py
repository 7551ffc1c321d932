"""A scenario, checked and in SI units."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from vecsim.core.arrays import Booleans, Floats
from vecsim.core.fields import (
    MAX_DURATION,
    Choice,
    Delay,
    KeyPathError,
    Name,
    NonNegative,
    Number,
    Period,
    PerType,
    Section,
    order_per_type_values,
    prefix_error_keys,
)
from vecsim.core.units import BIT_RATE, PER_BIT, SIZE, TIME
from vecsim.models import LinkModel, MetricModel
from vecsim.models.capabilities import PER_TASK, PER_VEHICLE, PER_VEHICLE_WITH_MGF, Capability, CapabilitySection
from vecsim.models.registry import PluginRecord
from vecsim.models.selection import ModelChoice
from vecsim.scenario.allocation import SHARE, Allocation, read_allocation
from vecsim.scenario.combinations import check_combinations
from vecsim.scenario.document import Document
from vecsim.scenario.downlink import Downlink, DownlinkConfig, resolve_downlink
from vecsim.scenario.events import MAX_EVENTS, Event
from vecsim.scenario.key_checks import check_unused_keys, copy_document, exempt_saved_result
from vecsim.scenario.links import DATA_PRICED_LINK, Links
from vecsim.scenario.reduction import Reduction
from vecsim.scenario.serialization import write_scenario
from vecsim.scenario.server import Server
from vecsim.scenario.sites import Backhaul, Handover, Sites
from vecsim.scenario.task_profiles import load_task_profiles
from vecsim.scenario.tasks import TaskType
from vecsim.scenario.unused_keys import find_unused_data_price
from vecsim.scenario.vehicles import Vehicles
lazy from vecsim.scenario.link_traces import load_link_trace
lazy from vecsim.scenario.readers.sources import load_trace
lazy from vecsim.scenario.roads.layout import Layout, build_layout
lazy from vecsim.scenario.roads.overrides import SiteConfig
lazy from vecsim.scenario.roads.site_view import reduce_to_site, resolve_site_index
lazy from vecsim.scenario.workload_profile import compute_default_duration

MAX_TYPES = 256
MAX_METRICS = 16
MAX_TASK_RATE = 1e9  # tasks per second in all: beyond it, arrivals are closer than the clock can tell

MAX_TASKS_IN_FLIGHT = 2**23  # over all replicas; about 1 GB
WEIGHTS_FILE = "weights.safetensors"

Seed = Annotated[int, Number(minimum=0, maximum=2**63, integer=True)]


class Prices(Section):
    """The prices in the cost per second."""

    energy: NonNegative = Field(1.0, description="Price of a joule.")
    data: NonNegative = Field(0.0, description="Price of a megabit on `cv2i`, unless that link has its own `price`.")


class PaperBound(Section):
    """Pins the envelope in the paper's bound. What is left out comes from the Poisson envelope and the best theta."""

    theta: Annotated[float, Number(PER_BIT)] | None = Field(
        None, description="The exponent of the moment-generating function."
    )
    rho: Annotated[float | dict[str, float], PerType(Number(BIT_RATE))] | None = Field(
        None, description="The envelope's rate, for all types or for each."
    )
    sigma: Annotated[float | dict[str, float], PerType(Number(SIZE, minimum=0))] | None = Field(
        None, description="The envelope's burst size, for all types or for each."
    )


_PROBABILITY = SHARE.json_schema() | {"type": ["number", "boolean"]}
_FIXED_KEYS: Any = {
    "cpu": {
        "description": "Under `fixed`, the CPU share of each task type. With `execution: shared` it may be their sum.",
        **PerType(SHARE).json_schema(),
    },
    "split": {
        "description": "Under `fixed`, the fraction of tasks on each link, or one such mapping for each task type.",
        "type": "object",
        "additionalProperties": PerType(SHARE).json_schema(),
    },
    "duplication": {
        "description": "Under `fixed`, the probability that a task uses its `duplicate` links, for all types or for "
        "each. By default 1.",
        "anyOf": [_PROBABILITY, {"type": "object", "additionalProperties": _PROBABILITY}],
    },
}


class ControllerChoice(BaseModel):
    """The name of a registered controller. Every other key is one of its options."""

    model_config = ConfigDict(
        extra="allow",
        frozen=True,
        defer_build=True,
        json_schema_extra=lambda schema: schema["properties"].update(_FIXED_KEYS),
    )

    name: str = Field(description="The controller's registered name.")

    @property
    def options(self) -> dict[str, Any]:
        """Every key except `name`, as written."""
        return dict(self.model_extra or {})

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_name(cls, data: object) -> object:
        if isinstance(data, dict):
            return {"name" if key.lower() == "name" else key: value for key, value in data.items()}
        return {"name": data}


class Scenario(CapabilitySection):
    """Vehicles, their tasks, the links, a server and a controller."""

    key_capabilities: ClassVar[Mapping[str, Capability]] = {
        **dict.fromkeys(["environment_seed", "sites", "handover"], PER_VEHICLE_WITH_MGF),
        **dict.fromkeys(["events", "downlink"], PER_VEHICLE),
        "backhaul": PER_TASK,
    }

    name: Name = Field("scenario", description="The name in results. By default the file's name.")
    duration: Annotated[float, Number(TIME, minimum=1e-6, maximum=MAX_DURATION)] = Field(
        description="Includes the warm-up. With a trace, by default its length."
    )
    warmup: Delay = Field(0.0, description="Tasks that arrive and costs that accrue before this are not measured.")
    slot: Period = Field(0.005, description="Time between decisions.")
    seed: Seed = Field(1, description="The root of every random stream.")
    environment_seed: Seed | None = Field(
        None,
        description="Fixes what is drawn once per replication: line of sight, shadowing, periodic phases, and movement "
        "on a `highway` or `grid`. Results are then conditional on those draws.",
    )
    replications: Annotated[int, Number(minimum=1, maximum=10_000, integer=True)] = Field(
        1,
        description="Independent runs, pooled into one result. By default each command chooses enough of them for its "
        "intervals.",
    )
    arrivals: Annotated[str, Choice("continuous", "slotted")] = Field(
        "continuous", description="`slotted` moves each arrival to the start of its slot."
    )
    vehicles: Vehicles = Field(description="How many vehicles there are, and how they move.")
    tasks: dict[Name, TaskType] = Field(description="The task types, by name.")
    links: Links = Field(
        description="Up to 16 uplinks: the presets `mmwave`, `dsrc` and `cv2i`, or any name with a `model`."
    )
    downlink: Downlink | None = Field(
        None, description="The path of each `result_size` to its vehicle. By default the reverse of a link."
    )
    server: Server = Field(description="The CPU at each site.")
    cost: Prices = Field(default_factory=Prices, description="The prices of energy and data.")
    controller: ControllerChoice = Field(description="A controller's name, or a mapping with its `name` and options.")
    offloading: ControllerChoice | None = Field(
        None, description="A per-task controller that runs beside a per-slot `controller`."
    )
    radio_controller: ControllerChoice | None = Field(
        None, description="A controller that decides only transmit powers and band fractions or scheduling weights."
    )
    metrics: list[Annotated[MetricModel, ModelChoice(MetricModel)]] = Field(
        default_factory=list, max_length=MAX_METRICS, description="Plug-in metrics to measure on every task."
    )
    paper_bound: PaperBound | None = Field(None, description="Fixed parameters for the paper's bound.")
    sites: Sites | None = Field(None, description="A list, a CSV file or a spacing. By default one, in the middle.")
    handover: Handover = Field(
        default_factory=Handover, description="When a vehicle changes its site, and the cost of that."
    )
    events: list[Event] = Field(
        default_factory=list, max_length=MAX_EVENTS, description="Failures and changes in demand, at given times."
    )
    backhaul: Backhaul | None = Field(None, description="Links between sites, over which tasks can be forwarded.")
    reduced_from: Reduction | None = Field(None, description="Set by `at_site`, to mark one site of a larger scenario.")

    _source: Document = PrivateAttr()

    @cached_property
    def type_names(self) -> tuple[str, ...]:
        """The order of every type axis."""
        return tuple(self.tasks)

    @cached_property
    def link_names(self) -> tuple[str, ...]:
        """The order of every link axis: any of mmwave, dsrc and cv2i, then the other links as written."""
        return tuple(self.links)

    @cached_property
    def flow_names(self) -> tuple[str, ...]:
        """The links, and if vehicles have a CPU, `local` for the tasks that use no link."""
        return (*self.link_names, "local") if self.vehicles.cpu else self.link_names

    @cached_property
    def duplicate_links(self) -> Booleans:
        """Whether each [type, link] is in that type's `duplicate`."""
        return np.array([[name in (task.duplicate or ()) for name in self.links] for task in self.tasks.values()])

    @cached_property
    def result_type_names(self) -> tuple[str, ...]:
        """The task types that have a `result_size`."""
        return tuple(name for name, task in self.tasks.items() if task.result_size)

    @property
    def selects_strongest_site(self) -> bool:
        """Whether `handover.association` is `strongest`, as given or by default."""
        links = list(self.links.values())
        if self.handover.association:
            return self.handover.association == "strongest"
        if self.handover.select_changed_keys({"hysteresis"}) or not self.vehicles.moving:
            return False
        return all(link.is_cellular for link in links) and links[0].has_random_fields

    @property
    def has_results(self) -> bool:
        """Whether any task type has a `result_size`, and so the scenario has a downlink."""
        return bool(self.result_type_names)

    @cached_property
    def downlink_config(self) -> DownlinkConfig | None:
        """The downlink with its defaults resolved, or None if no task type has a `result_size`."""
        return resolve_downlink(self)

    @property
    def link_prices(self) -> Floats:
        """The price of one bit, by [link]."""
        return np.array([link.price / 1e6 for link in self.links.values()])

    @property
    def vehicle_distance(self) -> float | None:
        """The metres from every stationary vehicle to the site. None if they move, or if no link has a `distance`."""
        return next((link.distance for link in self.links.values() if link.distance), None)

    @property
    def metric_models(self) -> dict[str, MetricModel]:
        """The `metrics` by label, in the order of every metric axis."""
        return {metric.label or metric.model: metric for metric in self.metrics}

    @property
    def plugins(self) -> tuple[PluginRecord, ...]:
        """The `name`, `checksum` and `models` of each plug-in that the scenario was loaded with."""
        return self._source.registry.records

    def find_keys(self, capability: Capability) -> list[str]:
        """Return the dotted keys that cause `capability`, or any of its flags. The list is empty if none does."""
        return list(dict.fromkeys(key for key, flags in self._key_capabilities if flags & capability))

    @cached_property
    def _key_capabilities(self) -> list[tuple[str, Capability]]:
        return list(self.list_capabilities())

    @property
    def has_environment_draws(self) -> bool:
        """Whether anything is drawn once per replication, or once from `environment_seed`. This reads the sites."""
        sites = [SiteConfig(self.server, self.links)] if self.sites is None else self.layout.site_configs
        return any(map(self.has_environment_draws_at, sites))

    def has_environment_draws_at(self, site: SiteConfig) -> bool:
        """Whether the vehicles, their sources or the links of `site` have such draws."""
        return (
            bool(self.vehicles.highway or self.vehicles.grid)
            or any(task.arrival_model.has_random_phase for task in self.tasks.values())
            or any(link.has_random_fields for name, link in site.links.items() if name not in site.absent)
        )

    @cached_property
    def layout(self) -> Layout:
        """The sites, and where vehicles go. This reads the trace."""
        return build_layout(self)

    def at_site(self, site: int | str) -> Scenario:
        """Return one site as a one-site scenario with its mean traffic. The site's controller receives this.

        Args:
            site: The site's name, or its index from 0.

        Raises:
            InputError: If there is no such site.
        """
        site_index = resolve_site_index(self, site)
        if site_index not in self._site_views:
            if (view := reduce_to_site(self, site_index)) is self:
                return self
            self._site_views[site_index] = view
        return self._site_views[site_index]

    @cached_property
    def _site_views(self) -> dict[int, Scenario]:
        return {}

    def written(self) -> dict[str, Any]:
        """Return the data of a scenario file, with every relevant default written explicitly."""
        return write_scenario(self)

    def write_scaled_rates(self, factor: float) -> dict[str, Any]:
        """Return the changes for `replace` that multiply each type's rate by `factor`. A trace keeps its rate."""
        return {
            f"tasks.{name}.{key}": value
            for name, task in self.tasks.items()
            for key, value in task.write_scaled_rate(factor).items()
        }

    def per_type(self, key: str) -> Floats:
        """Return one numeric key of every task type, such as `deadline`, in SI units by [type]."""
        return np.array([getattr(task, key) for task in self.tasks.values()])

    @property
    def task_rates(self) -> Floats:
        """Tasks per second of each type, from all vehicles, before any event."""
        count = self.vehicles.count
        return (self.layout.mean_vehicles.sum() if count is None else count) * self.per_type("rate")

    @property
    def mean_sizes(self) -> Floats:
        """Bits in a task of each type."""
        return np.array([task.size.average for task in self.tasks.values()])

    @property
    def mean_result_sizes(self) -> Floats:
        """Bits in the result of a wholly offloaded task of each type. It is 0 without a `result_size`."""
        return np.array([task.result_size.average if task.result_size else 0.0 for task in self.tasks.values()])

    @property
    def bit_rates(self) -> Floats:
        """Bit/s offered by each type."""
        return self.task_rates * self.mean_sizes

    @property
    def cpu_needs(self) -> Floats:
        """The share of the CPU that each type needs on average."""
        return self.bit_rates * self.per_type("cycles_per_bit") / self.server.total_frequency

    @property
    def mean_link_rates(self) -> Floats:
        """The mean capacity in bit/s of the queue that each [type, link] joins."""
        return np.array([[link.get_mean_rate(name) for link in self.links.values()] for name in self.tasks])

    @property
    def fixed_allocation(self) -> Allocation:
        """The allocation that a `fixed` controller is given."""
        return read_allocation(self.controller.options, self)

    @property
    def weights_file(self) -> Path | None:
        """The controller's `weights`: a file, or the output directory of a training run."""
        return self.find_weights_file("controller")

    def find_weights_file(self, key: str) -> Path | None:
        """Return the path of the `weights` option in the controller section `key`, or None."""
        choice = getattr(self, key)
        if choice is None or (raw_path := choice.options.get("weights")) is None:
            return None
        path = self._source.resolve_path((key, "weights"), str(raw_path))
        return path / WEIGHTS_FILE if path.is_dir() else path

    def replace(self, changes: dict[str, Any]) -> Scenario:
        """Return a validated copy with some dotted keys changed, as in `replace({"vehicles.count": 80})`.

        Unlike `load`, it accepts a `duration` that ends before an event starts. Raises InputError as `load` does.
        """
        return self.from_document(copy_document(self._source, changes))

    @classmethod
    def validate_document(cls, document: Document) -> Scenario:
        """Return the scenario of a document that has a `duration`, without looking for unused keys."""
        scenario = document.validate_model(cls)
        scenario._source = document
        scenario._load_files()
        return scenario

    @classmethod
    def from_document(cls, document: Document) -> Scenario:
        """Return the scenario of a document. Raises InputError if a key is invalid or has no effect."""
        document = exempt_saved_result(document)
        has_no_duration = not any(key.lower() == "duration" for key in document.data)
        scenario = document.validate_model(
            cls, document.data | {"duration": f"{MAX_DURATION} s"} if has_no_duration else None
        )
        scenario._source = document
        if not has_no_duration:
            scenario._load_files()
            check_unused_keys(scenario)
            if any(find_unused_data_price(scenario)):  # it was exempt, and must not be saved with the scenario
                scenario.cost.__dict__["data"] = 0.0
            return scenario
        if scenario.vehicles.trace:
            duration = load_trace(scenario).span
        elif any(task.trace is not None for task in scenario.tasks.values()):
            duration = compute_default_duration(scenario)
        else:
            return document.validate_model(cls)
        return cls.from_document(document.apply_changes({"duration": TIME.write(duration)}))

    @property
    def source(self) -> Document:
        """What the user wrote, and where."""
        return self._source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scenario) and self.model_dump() == other.model_dump()

    @classmethod
    def _prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if isinstance(tasks := data.get("tasks"), dict) and not 1 <= len(tasks) <= MAX_TYPES:
            raise KeyPathError(("tasks",), f"there are {len(tasks)} task types. Give from 1 to the limit, {MAX_TYPES}.")
        return data

    @model_validator(mode="after")
    def _check_sections(self) -> Self:
        if self.warmup >= self.duration:
            times = f"({TIME.write(self.warmup)}) covers the whole duration ({TIME.write(self.duration)})"
            raise KeyPathError(("warmup",), f"the warm-up {times}. Shorten it, or lengthen the run.")
        rate = (self.vehicles.count or 1) * sum(task.rate for task in self.tasks.values() if task.trace is None)
        if rate > MAX_TASK_RATE:
            raise KeyPathError(
                ("tasks",), f"{rate:.3g} tasks a second is over the limit. Stay under {MAX_TASK_RATE:g}."
            )
        if self.arrivals == "slotted" and rate * self.slot > MAX_TASKS_IN_FLIGHT:
            problem = (
                f"{rate * self.slot:.3g} tasks arriving at once is over the limit of {MAX_TASKS_IN_FLIGHT:,} in flight"
            )
            raise KeyPathError(("slot",), f"{problem}. Shorten the slot.")
        for name, link in self.links.items():
            order_per_type_values(link, self.type_names, ("links", name))
        if self.paper_bound:
            order_per_type_values(self.paper_bound, self.type_names, ("paper_bound",))
        self._normalize_link_names()
        check_combinations(self)
        self._check_metric_labels()
        for name, link in self.links.items():
            self._set_link_context(name, link)
        _ = self.downlink_config
        if self.controller.name.lower() == "fixed":
            with prefix_error_keys("controller"):
                _ = self.fixed_allocation
        return self

    def _load_files(self) -> None:
        config = self.downlink_config
        downlink_name = config.link_name if config and not config.rate else None
        for name, link in self.links.items():  # first, as a task graph's profile depends on the links' rates
            if link.replays_trace:
                load_link_trace(self._source, name, link, self.downlink if name == downlink_name else None)
        load_task_profiles(self)

    def _normalize_link_names(self) -> None:
        spellings = {name.lower(): name for name in self.links}
        for failure in (event.fail for event in self.events):
            if failure and failure.link:
                failure.__dict__["link"] = spellings.get(failure.link.lower(), failure.link)
        for task in self.tasks.values():
            if task.duplicate:
                task.__dict__["duplicate"] = [spellings.get(name.lower(), name) for name in task.duplicate]

    def _check_metric_labels(self) -> None:
        labels = [metric.label or metric.model for metric in self.metrics]
        for index, label in enumerate(labels):
            if (first_index := labels.index(label)) < index:
                problem = f"`metrics.{first_index}` is also named {label!r}. Give one of them another `label`."
                raise KeyPathError(("metrics", index), problem)
            stem, _, suffix = label.rpartition("_")
            if suffix in ("low", "high") and stem in labels:
                problem = f"{label!r} names a limit of the interval of `metrics.{labels.index(stem)}`"
                raise KeyPathError(("metrics", index), f"{problem}. Give it another `label`.")

    def _set_link_context(self, name: str, link: LinkModel) -> None:
        link.set_sampled_duration(self.duration)
        if name == DATA_PRICED_LINK:
            link.set_defaults({"price": self.cost.data})
        if link.distance is None and "distance" in link.get_field_names() and (distance := self.vehicle_distance):
            link.set_defaults({"distance": distance})
