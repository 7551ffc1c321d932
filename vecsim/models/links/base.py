"""The base class of link models, with the keys that every link has."""

import dis
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator
lazy from scipy.special import gammaincinv

from vecsim.core.arrays import Floats, Record
from vecsim.core.distribution_field import Random
from vecsim.core.distributions import Constant, Distribution
from vecsim.core.fields import Choice, Count, KeyPathError, Length, NonNegative, Number, Period
from vecsim.core.units import LENGTH, TIME
from vecsim.models.base import Model
from vecsim.models.capabilities import PER_VEHICLE_WITH_MGF, Capability
from vecsim.models.channel.base import ChannelModel, Propagation
from vecsim.models.channel.blockage import Blockage
from vecsim.models.channel.path_loss import SITE_HEIGHTS
from vecsim.models.channel.power_law import PowerLaw
from vecsim.models.disturbance import Disturbance
from vecsim.models.field_types import Boolean, Frequency, Power, Ratio
from vecsim.models.queues.base import QueueDiscipline
from vecsim.models.queues.fifo import Fifo
from vecsim.models.selection import ModelChoice
lazy from vecsim.models.links.sampling import RateStatistics, sample_mean_rates, sample_rate_statistics

Height = Annotated[float, Number(LENGTH, minimum=1.1, maximum=200)]
Nakagami = Annotated[float, Number(minimum=0.5, maximum=1e9)]
AccessDelay = Annotated[Distribution, Random(TIME, may_be_zero=True)]

LINK_BUDGET_KEYS = ("frequency", "power", "antenna_gain", "noise_figure")
GEOMETRY_KEYS = ("site_height", "vehicle_height", "line_of_sight", "shadowing")  # only the 3GPP models read these
THERMAL_NOISE = 10**-20.4  # W/Hz, which is -174 dBm/Hz
FADING_QUANTILES = (np.arange(32) + 0.5) / 32


@functools.lru_cache(maxsize=256)
def _reads_argument(function: Callable[..., float], position: int) -> bool:
    name = function.__code__.co_varnames[position]
    loads = (instruction.argval for instruction in dis.get_instructions(function) if "LOAD_FAST" in instruction.opname)
    return any(name in names if isinstance(names, tuple) else name == names for names in loads)


class LinkModel(Model):
    """An uplink from vehicles to a site. `links.NAME.model` selects it.

    A plug-in model is one queue for all task types, whose rate is constant over each block of `coherence` seconds.
    """

    kind: ClassVar[str] = "link model"
    kernel_name: ClassVar[str] = "compute_rate"
    has_queue_per_type: ClassVar[bool] = False
    has_contention: ClassVar[bool] = False
    has_shannon_rate: ClassVar[bool] = False
    is_cellular: ClassVar[bool] = False
    replays_trace: ClassVar[bool] = False
    derived_keys: ClassVar[tuple[str, ...]] = ()  # their defaults follow other keys, so a saved scenario omits them
    key_capabilities: ClassVar[Mapping[str, Capability]] = {
        **dict.fromkeys(["range", "min_sinr", "fading", *LINK_BUDGET_KEYS, *GEOMETRY_KEYS], PER_VEHICLE_WITH_MGF),
        "blockage": PER_VEHICLE_WITH_MGF,
    }
    bound_exceptions: ClassVar[Mapping[str, str]] = {
        "fading": "with fading that is `per_vehicle`, as by default under a 3GPP `path_loss`",
        "path_loss": "with `shadowing` or a random `line_of_sight`, as by default",
    }

    model: str = Field("", description="The name of a built-in or a plug-in link model. Optional for a preset.")
    price: NonNegative = Field(0.0, description="The price of a megabit. For `cv2i`, by default `cost.data`.")
    queue_limit: Count | None = Field(None, description="The maximum tasks in one queue, including the one being sent.")
    discipline: Annotated[QueueDiscipline, ModelChoice(QueueDiscipline)] = Field(
        default_factory=Fifo, description="The order in which waiting tasks are sent."
    )
    preemptive: Boolean = Field(False, description="Whether a more urgent task suspends the one being sent.")
    access_delay: AccessDelay = Field(Constant(0.0), description="Each task waits its own, and blocks no other.")
    range: Length = Field(500.0, description="The maximum distance from a vehicle to its site.")
    min_sinr: Ratio = Field(10**-0.5, description="The link does not reach a vehicle whose mean SINR is lower.")
    channel_model: Annotated[ChannelModel, ModelChoice(ChannelModel)] = Field(
        default_factory=PowerLaw,
        alias="path_loss",
        description="Any model but `power_law` takes the SINR from the link budget, and not from `sinr`.",
    )
    sinr: Ratio | None = Field(
        100.0, description="Under `power_law`: the mean at 1 m, or at any distance if there is no exponent."
    )
    distance: Annotated[float, Number(LENGTH, minimum=0.01, maximum=1e6)] | None = Field(
        None, description="From every stationary vehicle to the site. It is the same for all links."
    )
    path_loss_exponent: Annotated[float, Number(minimum=0, maximum=10)] | None = Field(
        None, description="Under `power_law`, the SINR falls with this power of the distance."
    )
    bandwidth: Frequency = Field(10e6, description="The channel's width, which sets the noise power.")
    frequency: Frequency = Field(5.9e9, description="The carrier frequency.")
    power: Power = Field(10**2.3 / 1000, description="The vehicle's transmit power.")
    antenna_gain: Ratio = Field(1.0, description="The gain of both antennas together.")
    noise_figure: Ratio = Field(10**0.7, description="The receiver's noise figure.")
    site_height: Height | None = Field(
        None, description="Of the site's antenna. By default 10 m for umi, 25 m for uma, and otherwise 5 m."
    )
    vehicle_height: Height = Field(1.5, description="Of the vehicle's antenna.")
    line_of_sight: Annotated[str, Choice("random", "always", "never")] = Field(
        "random", description="`random` draws a map from the 3GPP model's probability."
    )
    shadowing: Boolean = Field(True, description="Whether a 3GPP model adds spatially correlated shadowing.")
    nakagami_m: Nakagami | None = Field(None, description="If given, the signal fades, with a gain of Gamma(m, 1/m).")
    coherence: Period = Field(0.01, description="The length of a block, after which the gain is redrawn.")
    fading: Annotated[str, Choice("shared", "per_vehicle")] | None = Field(
        None, description="Whether a site's vehicles share one gain. By default they do only under the power law."
    )
    blockage: Blockage | None = Field(None, description="If given, each vehicle loses the link intermittently.")

    _defaults: dict[str, float] = PrivateAttr(default_factory=dict)
    _sampled_duration: float = PrivateAttr(100.0)

    def compute_rate(self, sinr: float, time: float, stream: Record) -> float:
        """Kernel: return the rate in bit/s during one block of `coherence` seconds. It keeps no state.

        Args:
            sinr: The linear SINR, including any Nakagami gain.
            time: The start of the block, in seconds.
            stream: A random stream that is new for each block.
        """
        raise NotImplementedError

    def get_mean_rate(self, task_type: str) -> float:
        """Return the mean capacity in bit/s of the queue that the task type of this name joins.

        By default the kernel is sampled over the scenario's duration.
        """
        return self._rate_statistics.mean

    def compute_block_rates(self, sinrs: Floats, task_type: str) -> Floats:
        """Return the rate in bit/s at each SINR, including any gain. A model that has delay bounds defines it."""
        raise NotImplementedError

    def compute_relative_rates(self, sinrs: Floats, nominal_link: Self) -> Floats:
        """Return the mean rate at each mean SINR in `sinrs`, as a fraction of the mean rate of `nominal_link`."""
        rates = sample_mean_rates(self, sinrs, self._sampled_duration)
        return np.maximum(rates / (nominal_link.get_mean_rate("") or math.inf), 1e-12)

    def list_disturbances(self, utilisation: float, vehicle_count: float, largest_bits: float) -> Iterator[Disturbance]:
        """Yield the random variations of this link's capacity. By default the kernel is sampled.

        Args:
            utilisation: The link's load, at most 1.
            vehicle_count: The number of vehicles that share it.
            largest_bits: The size of the largest task.
        """
        mean, variance_rate, correlation_s = self._rate_statistics
        if mean and variance_rate:
            yield Disturbance(f"the rate of {self.model}", correlation_s, variance_rate / mean**2)

    @cached_property
    def _rate_statistics(self) -> RateStatistics:
        return sample_rate_statistics(self, self._sampled_duration)

    @property
    def path_loss(self) -> str:
        """The name of the channel model."""
        return self.channel_model.model

    @property
    def loss_model(self) -> int:
        """The index of the 3GPP formula in `path_loss.MODELS`. Zero under the power law and under a plug-in model."""
        return self.channel_model.formula_index

    @property
    def heights(self) -> tuple[float, float]:
        """Of the site's and the vehicle's antennas, in metres."""
        return self.site_height or SITE_HEIGHTS[self.loss_model], self.vehicle_height

    @property
    def propagation(self) -> Propagation:
        """The keys that the channel model reads."""
        return Propagation(self.frequency, self.heights, self.line_of_sight, self.shadowing)

    @property
    def has_random_fields(self) -> bool:
        """Whether the path loss depends on a random line of sight or shadowing field."""
        return self.channel_model.get_correlation_distance(self.propagation) > 0

    @property
    def fades_per_vehicle(self) -> bool:
        """Whether each vehicle has its own fading gain."""
        return self.fading == "per_vehicle" if self.fading else self.channel_model.uses_link_budget

    @property
    def depends_on_distance(self) -> bool:
        """Whether the mean SINR is a function of the vehicle's distance."""
        return self.channel_model.uses_link_budget or self.path_loss_exponent is not None

    @property
    def follows_timetable(self) -> bool:
        """Whether its kernel reads `time`. The link then has no steady state."""
        return self.has_kernel and _reads_argument(type(self).compute_rate, 2)

    @property
    def latency(self) -> Distribution:
        """The seconds that a task takes whatever its size and the load: its access delay, and any delay trace."""
        return self.access_delay

    @property
    def longest_stall(self) -> float:
        """The longest time in seconds for which a trace holds tasks up, although the link is stable."""
        return 0.0

    @property
    def loss_probability(self) -> float:
        """The fraction of tasks that the link is known to lose at any load."""
        return 0.0

    @property
    def lossless_sinr(self) -> float:
        """The link budget: the linear SINR before path loss."""
        return self.power * self.antenna_gain / (THERMAL_NOISE * self.bandwidth * self.noise_figure)

    @property
    def reach_sinr(self) -> float:
        """The lowest mean SINR at which the link reaches a vehicle."""
        return self.min_sinr

    def compute_median_sinr(self, distance: float) -> float:
        """Return the linear SINR at `distance` metres, without shadowing or fading."""
        if self.channel_model.uses_link_budget:
            loss = self.channel_model.compute_median_loss(distance, self.propagation)
            return self.lossless_sinr * math.pow(10, -loss / 10)
        return (self.sinr or 0.0) * distance ** -(self.path_loss_exponent or 0.0)

    @cached_property
    def mean_sinr(self) -> float:
        """The linear SINR at `distance`, or for moving vehicles at a third of the range."""
        return self.compute_median_sinr(self.distance or self.range / 3)

    def list_fading_gains(self) -> Floats:
        """Return equally likely power gains with a mean of 1."""
        gains = gammaincinv(self.nakagami_m, FADING_QUANTILES) if self.nakagami_m else np.ones(1)
        return gains / gains.mean()

    def get_default(self, key: str) -> Any:
        return self._defaults[key] if key in self._defaults else super().get_default(key)

    def set_defaults(self, defaults: Mapping[str, float]) -> None:
        """Replace the defaults of some keys with those of a preset or of the scenario. Call it only while loading."""
        self._defaults |= defaults
        self.__dict__.update({key: value for key, value in defaults.items() if key not in self.model_fields_set})

    def set_sampled_duration(self, duration: float) -> None:
        """Set the seconds over which a kernel is sampled. Call it only while loading."""
        if self.has_kernel:
            self._sampled_duration = duration

    def inherit_context(self, link: LinkModel) -> None:
        """Copy the defaults and the sampled duration of `link`, of which this is one site's variant."""
        self.set_defaults(link._defaults)
        self.set_sampled_duration(link._sampled_duration)

    def list_capabilities(self) -> Iterator[tuple[str, Capability]]:
        yield from ((key or "model", flags) for key, flags in super().list_capabilities())
        if Capability.HAS_NO_BOUND not in self.capabilities | self.channel_model.capabilities:
            if self.has_random_fields:
                yield "path_loss", Capability.HAS_NO_BOUND
            if self.nakagami_m and self.fades_per_vehicle:
                yield "fading", Capability.HAS_NO_BOUND

    @model_validator(mode="after")
    def _check_channel_keys(self) -> Self:
        if self.channel_model.uses_link_budget and self.path_loss_exponent is not None:
            problem = f"`path_loss: {self.path_loss}` takes no `path_loss_exponent`. Remove it."
            raise KeyPathError(("path_loss_exponent",), problem)
        if not self.channel_model.uses_link_budget and self.sinr is None:
            raise KeyPathError(("sinr",), "this key is missing. Add it, or choose a `path_loss` model.")
        return self
