"""The `vehicles` section of a scenario."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from vecsim.core.distribution_field import Random
from vecsim.core.distributions import Distribution, Uniform
from vecsim.core.fields import Choice, KeyPathError, Name, NonNegative, Number, Period, Section, require_one_of
from vecsim.core.units import LENGTH, SPEED, TIME
from vecsim.models.capabilities import PER_TASK, PER_VEHICLE, PER_VEHICLE_WITH_MGF, Capability, CapabilitySection
from vecsim.models.field_types import Frequency

MAX_VEHICLES = 1_000_000
TOP_SPEED = 1000.0  # m/s

Speed = Annotated[Distribution, Random(SPEED, may_be_zero=True)]
RoadLength = Annotated[float, Number(LENGTH, minimum=10, maximum=1e6)]
_SPELLINGS = {"meters": "metres", "m": "metres", "lonlat": "degrees", "geo": "degrees"}


class Highway(Section):
    """A straight road along the x axis. Vehicles turn round at its ends."""

    length: RoadLength = Field(2000.0, description="The length of the road.")
    lanes: Annotated[int, Number(minimum=1, maximum=20, integer=True)] = Field(2, description="In each direction.")
    speed: Speed = Field(Uniform(25.0, 35.0), description="Each vehicle draws one constant speed.")


class Grid(Section):
    """Square blocks. At each crossing a vehicle takes any street but the one that it came by."""

    blocks: Annotated[int, Number(minimum=1, maximum=1000, integer=True)] = Field(4, description="Along each side.")
    block: RoadLength = Field(200.0, description="The side length of a block.")
    speed: Speed = Field(Uniform(8.0, 14.0), description="Each vehicle draws one constant speed.")


class VehicleCpu(Section):
    """Each vehicle's own processor, which runs one task at a time."""

    frequency: Frequency = Field(description="Cycles per second.")
    kappa: NonNegative = Field(1e-27, description="A cycle takes kappa * frequency^2 joules.")


class Vehicles(CapabilitySection):
    """A `count` of vehicles, which are stationary unless they have a `highway` or a `grid`; or a `trace`."""

    key_capabilities: ClassVar[Mapping[str, Capability]] = {
        **dict.fromkeys(["highway", "grid", "trace"], PER_VEHICLE),
        "step": PER_VEHICLE_WITH_MGF,
        "cpu": PER_TASK,
    }
    bound_exceptions: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(["highway", "grid"], "unless `speed` is 0 and `environment_seed` is set"),
        "trace": "unless every vehicle stands still for the whole run",
    }

    count: Annotated[int, Number(minimum=0, maximum=MAX_VEHICLES, integer=True)] | None = Field(
        None, description="The number of vehicles."
    )
    highway: Highway | None = Field(None, description="Vehicles move along a straight road.")
    grid: Grid | None = Field(None, description="Vehicles move on a street grid.")
    trace: str | None = Field(None, description="SUMO floating-car data, or a .sumocfg file to make it from.")
    coordinates: Annotated[str, Choice("metres", "degrees")] | None = Field(
        None, description="Of the trace. Needed only where its speeds cannot tell."
    )
    types: Annotated[list[Name], Field(min_length=1)] | None = Field(
        None, description="The types in the trace that are vehicles. By default, all but persons and containers."
    )
    max_gap: Period | None = Field(
        None, description="A vehicle is absent during a longer interval between its rows. By default it is inferred."
    )
    network: str | None = Field(None, description="A SUMO network, to draw and to place longitudes and latitudes.")
    step: Annotated[float, Number(TIME, minimum=1e-3, maximum=1e4)] = Field(
        0.1, description="Time between updates of positions, signals and serving sites."
    )
    cpu: VehicleCpu | None = Field(None, description="With it, a controller decides where each task runs.")

    @property
    def mobility_key(self) -> str | None:
        """The key that makes the vehicles move, or None if they are stationary."""
        return next((key for key in ("highway", "grid", "trace") if getattr(self, key)), None)

    @property
    def moving(self) -> bool:
        """Whether the vehicles have positions."""
        return bool(self.trace or self.highway or self.grid)

    @classmethod
    def _prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if isinstance(raw_units := data.get("coordinates"), str):
            return data | {"coordinates": _SPELLINGS.get(raw_units.lower(), raw_units)}
        return data

    @model_validator(mode="after")
    def _check_mobility(self) -> Self:
        require_one_of(self, "count", "trace")
        if self.moving:
            require_one_of(self, "trace", "highway", "grid")
        for key, road in ("highway", self.highway), ("grid", self.grid):
            if road and road.speed.average > TOP_SPEED / 4:
                raise KeyPathError(
                    (key, "speed"), f"this is over the limit. Use a mean of at most {TOP_SPEED / 4:g} m/s."
                )
        for key in "coordinates", "types", "max_gap", "network":
            if getattr(self, key) and not self.trace:
                raise KeyPathError((key,), "this key describes a `trace`, and there is none. Remove it.")
        return self
