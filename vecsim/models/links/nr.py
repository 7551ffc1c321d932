"""A 5G NR uplink, simulated slot by slot."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from vecsim.core.errors import format_value
from vecsim.core.fields import Choice, FieldType, KeyPathError, Number, Period, PerType, prefix_error_keys
from vecsim.core.units import FREQUENCY, POWER_RATIO, TIME
from vecsim.models.base import register_model
from vecsim.models.capabilities import PER_VEHICLE_WITH_MGF, Capability
from vecsim.models.field_types import Frequency
from vecsim.models.links.cellular import CellularLink
from vecsim.models.nr.numerology import (
    PROCESSING_SYMBOLS,
    SUBCARRIER_SPACINGS,
    SUBCARRIERS_PER_BLOCK,
    compute_processing_times,
    get_resource_block_counts,
)
from vecsim.models.nr.transport_blocks import MAX_LAYERS, MAX_RESOURCE_BLOCKS
from vecsim.models.queues.base import QueueDiscipline
from vecsim.models.queues.fifo import Fifo

MAX_PATTERN_LENGTH = 160  # slots: 20 ms at 120 kHz
SR_PERIODS = (1, 2, 4, 5, 8, 10, 16, 20, 40, 80, 160, 320, 640)  # slots, from TS 38.331
ALPHAS = (0.0, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)  # from TS 38.331
DEFAULT_BLER_TARGETS = {1: 0.1, 2: 0.1, 3: 1e-5}  # by MCS table
_SLOT_COUNT_KEYS = ("sr_period", "grant_period", "csi_delay", "csi_period")
_MAX_SLOT_COUNT = 5120


class Duplex(FieldType):
    """`fdd`, or a TDD pattern with one letter for each slot: downlink, special or uplink."""

    def parse(self, value: Any) -> str:
        pattern = re.sub(r"[\s-]", "", value).upper() if isinstance(value, str) else ""
        if pattern == "FDD":
            return "fdd"
        if not re.fullmatch("[DSU]+", pattern):
            problem = "is neither `fdd` nor a TDD pattern. Write D, S or U for each slot, as in DDDSU."
        elif len(pattern) > MAX_PATTERN_LENGTH:
            problem = f"has {len(pattern)} slots, which is over the limit. Use at most {MAX_PATTERN_LENGTH}."
        elif "U" not in pattern:
            problem = "has no uplink slot. Add a U, as in DDDSU."
        elif set(pattern) == {"U"}:
            problem = "has no slot for grants. Add a D or an S, or write `fdd`."
        else:
            return pattern
        raise ValueError(f"{format_value(value)} {problem}")

    def json_schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": r"^([Ff][Dd][Dd]|[DSUdsu\s-]+)$", "examples": ["fdd", "DDDSU"]}


class SlotCount(Number):
    """A number of slots. `NrLink` converts a time to slots before this type parses it."""

    def json_schema(self) -> dict[str, Any]:
        return {"anyOf": [super().json_schema(), Number(TIME).json_schema()]}


class Bearer(NamedTuple):
    """The radio settings of one task type."""

    is_configured: bool  # whether it has a configured grant
    mcs_table: int
    mcs: int | None  # None under link adaptation
    bler_target: float
    offset_step_db: float
    sinr_margin_db: float
    attempts: int
    max_resource_blocks: int | None


def _create_integer_type(minimum: int, maximum: int) -> Number:
    return Number(minimum=minimum, maximum=maximum, integer=True)


def _allow_type_mapping(item_type: FieldType) -> PerType:
    return PerType(item_type, is_partial=True)


ProcessingTime = Annotated[float, Number(TIME, minimum=0, maximum=1)]
SlotPeriod = Annotated[int, SlotCount(minimum=1, maximum=_MAX_SLOT_COUNT, integer=True)]
type Integers = int | dict[str, int]
type Reals = float | dict[str, float]


@register_model("nr")
class NrLink(CellularLink):
    """A 5G NR uplink, slot by slot: grants, a scheduler, link adaptation, block errors and HARQ.

    docs/radio.md has its timeline, its formulas and what it ignores.
    """

    capabilities: ClassVar[Capability] = PER_VEHICLE_WITH_MGF
    bound_exceptions: ClassVar[Mapping[str, str]] = {
        "fading": "on an `nr` link, unless it is `none`",
        "mcs": "on an `nr` link, unless every type has one",
        "max_resource_blocks": "if it is less than the band",
        "duplex": "with more than one U",
        "harq_processes": "if a round trip has more uplink slots",
        "interference_sites": "on an `nr` link whose sites share a frequency, unless it is 0",
        "blockage": "on an `nr` link",
    }
    derived_keys: ClassVar[tuple[str, ...]] = (*CellularLink.derived_keys, "processing_capability")
    # Declaring these as class variables removes the inherited keys.
    discipline: ClassVar[QueueDiscipline] = Fifo.model_construct(model="fifo")  # type: ignore[misc]
    preemptive: ClassVar[bool] = False  # type: ignore[misc]

    bandwidth: Frequency = Field(20e6, description="A channel bandwidth that TS 38.101 defines for the spacing.")
    subcarrier_spacing: Frequency = Field(30e3, description="15, 30, 60 or 120 kHz. A slot is 1 ms at 15 kHz.")
    resource_blocks: Annotated[int, _create_integer_type(1, MAX_RESOURCE_BLOCKS)] | None = Field(
        None, description="The resource blocks that the scheduler may use. By default all that `bandwidth` holds."
    )
    duplex: Annotated[str, Duplex()] = Field(
        "fdd", description="`fdd`, or a TDD pattern of downlink, special and uplink slots, such as `DDDSU`."
    )
    processing_capability: Annotated[int, _create_integer_type(1, 2)] = Field(
        2, description="The UE capability that gives both processing times. At 120 kHz only 1 exists."
    )
    decoding_time: ProcessingTime | None = Field(None, description="T1. By default that of the capability.")
    preparation_time: ProcessingTime | None = Field(None, description="T2. By default that of the capability.")
    scheduling_delay: ProcessingTime = Field(0.0, description="The site's additional time to issue a grant.")
    sr_period: SlotPeriod = Field(1, description="Slots, or the time, between a vehicle's scheduling requests.")
    grant_period: SlotPeriod = Field(1, description="Slots, or the time, between a vehicle's configured grants.")
    scheduler: Annotated[str, Choice("proportional_fair", "round_robin", "priority", "edf")] = Field(
        "proportional_fair", description="The order in which vehicles get resource blocks in a slot."
    )
    averaging_window: Period = Field(
        0.05, description="The time constant of the mean throughput and of the interference estimate."
    )
    csi_delay: Annotated[int, SlotCount(minimum=0, maximum=_MAX_SLOT_COUNT, integer=True)] = Field(
        4, description="Slots, or the time, from a channel measurement until the scheduler has it."
    )
    csi_period: SlotPeriod = Field(1, description="Slots, or the time, between channel measurements.")
    coherence_bandwidth: Frequency | None = Field(
        None, description="If given, subbands of this width fade independently. By default the fading is flat."
    )
    layers: Annotated[int, _create_integer_type(1, MAX_LAYERS)] = Field(
        1, description="Spatial layers, which share the transmit power."
    )
    dmrs_elements: Annotated[int, _create_integer_type(0, 144)] = Field(
        12, description="Resource elements of each resource block and slot that carry no data."
    )
    harq_processes: Annotated[int, _create_integer_type(1, 32)] = Field(
        16, description="The maximum undecoded transport blocks of one vehicle."
    )
    grant: Annotated[str | dict[str, str], _allow_type_mapping(Choice("dynamic", "configured"))] = Field(
        "dynamic", description="A `dynamic` grant needs a scheduling request. For all types, or by type."
    )
    mcs_table: Annotated[Integers, _allow_type_mapping(_create_integer_type(1, 3))] = Field(
        1, description="1 (64QAM), 2 (256QAM) or 3 (low spectral efficiency). For all types, or by type."
    )
    mcs: Annotated[Integers, _allow_type_mapping(_create_integer_type(0, 28))] | None = Field(
        None, description="A fixed MCS index, instead of link adaptation. For all types, or by type."
    )
    bler_target: Annotated[Reals, _allow_type_mapping(Number(minimum=1e-9, maximum=0.5))] | None = Field(
        None, description="Of first attempts. By default 0.1, or 1e-5 with table 3. For all types, or by type."
    )
    offset_step: Annotated[Reals, _allow_type_mapping(Number(POWER_RATIO, minimum=1, maximum=10))] = Field(
        10**0.1, description="A failure adds this to the outer loop's SINR offset. For all types, or by type."
    )
    sinr_margin: Annotated[Reals, _allow_type_mapping(Number(POWER_RATIO, minimum=1e-3, maximum=1e6))] = Field(
        1.0, description="The initial SINR offset of link adaptation. For all types, or by type."
    )
    attempts: Annotated[Integers, _allow_type_mapping(_create_integer_type(1, 32))] = Field(
        4, description="A block's tasks are dropped when it has failed this many times. For all types, or by type."
    )
    max_resource_blocks: (
        Annotated[Integers, _allow_type_mapping(_create_integer_type(1, MAX_RESOURCE_BLOCKS))] | None
    ) = Field(None, description="The largest allocation to one vehicle in a slot. For all types, or by type.")

    @property
    def numerology(self) -> int:
        """0 to 3, for subcarrier spacings of 15 to 120 kHz."""
        return SUBCARRIER_SPACINGS.index(self.subcarrier_spacing)

    @property
    def slot_ns(self) -> int:
        """The duration of a slot in nanoseconds."""
        return 1_000_000 >> self.numerology

    @property
    def resource_block_count(self) -> int:
        """The resource blocks that the scheduler may use."""
        return self.resource_blocks or get_resource_block_counts(self.numerology, self.frequency)[self.bandwidth]

    @property
    def resource_block_bandwidth(self) -> float:
        """The width of a resource block in hertz."""
        return SUBCARRIERS_PER_BLOCK * self.subcarrier_spacing

    @property
    def subband_width(self) -> int:
        """The consecutive resource blocks that have one fading gain."""
        if self.coherence_bandwidth is None:
            return self.resource_block_count
        return min(max(1, round(self.coherence_bandwidth / self.resource_block_bandwidth)), self.resource_block_count)

    @property
    def subband_count(self) -> int:
        return -(-self.resource_block_count // self.subband_width)

    @property
    def pattern(self) -> str:
        """One letter for each slot of a period: D, S or U, or F for a slot with both directions."""
        return "F" if self.duplex == "fdd" else self.duplex

    @property
    def uplink_fraction(self) -> float:
        """The fraction of slots that carry uplink data."""
        return sum(letter in "UF" for letter in self.pattern) / len(self.pattern)

    @property
    def t1(self) -> float:
        """The decoding time in seconds."""
        default = compute_processing_times(self.numerology, self.processing_capability)[0]
        return default if self.decoding_time is None else self.decoding_time

    @property
    def t2(self) -> float:
        """The preparation time in seconds."""
        default = compute_processing_times(self.numerology, self.processing_capability)[1]
        return default if self.preparation_time is None else self.preparation_time

    def get_bearer(self, type_name: str) -> Bearer:
        """Return the settings of the task type of this name. A type that a mapping omits has the key's default."""

        def get_value(key: str) -> Any:
            value = getattr(self, key)
            return value.get(type_name, self.get_default(key)) if isinstance(value, dict) else value

        return Bearer(
            is_configured=get_value("grant") == "configured",
            mcs_table=get_value("mcs_table"),
            mcs=get_value("mcs"),
            bler_target=get_value("bler_target") or DEFAULT_BLER_TARGETS[get_value("mcs_table")],
            offset_step_db=round(10 * math.log10(get_value("offset_step")), 12),
            sinr_margin_db=round(10 * math.log10(get_value("sinr_margin")), 12),
            attempts=get_value("attempts"),
            max_resource_blocks=get_value("max_resource_blocks"),
        )

    @classmethod
    def _prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        data = super()._prepare(data)
        with prefix_error_keys("subcarrier_spacing"):
            spacing = _parse_spacing(data.get("subcarrier_spacing"), cls.model_fields["subcarrier_spacing"].default)
        for key in _SLOT_COUNT_KEYS:
            if isinstance(data.get(key), str):
                with prefix_error_keys(key):
                    data[key] = _convert_to_slots(data[key], SUBCARRIER_SPACINGS[0] / spacing / 1000)
        return data

    def _derive_defaults(self) -> dict[str, Any]:
        has_capability_2 = (2, self.numerology) in PROCESSING_SYMBOLS
        return super()._derive_defaults() | {"processing_capability": 2 if has_capability_2 else 1}

    def _resolve_keys(self) -> None:
        super()._resolve_keys()
        self._check_bandwidth()
        if (self.processing_capability, self.numerology) not in PROCESSING_SYMBOLS:
            problem = f"NR has no capability 2 at a `subcarrier_spacing` of {FREQUENCY.write(self.subcarrier_spacing)}"
            raise KeyPathError(("processing_capability",), f"{problem}. Use 1, or set the two processing times.")
        if self.sr_period not in SR_PERIODS:
            problem = f"NR has no scheduling request period of {self.sr_period} slots"
            raise KeyPathError(("sr_period",), f"{problem}. Use one of {', '.join(map(str, SR_PERIODS))} slots.")
        if round(self.alpha, 9) not in ALPHAS:
            raise KeyPathError(("alpha",), f"NR has no `alpha` of {self.alpha:g}. Use 0, or 0.4 to 1 in steps of 0.1.")

    def _check_bandwidth(self) -> None:
        counts = get_resource_block_counts(self.numerology, self.frequency)
        channel = f"{FREQUENCY.write(self.bandwidth)} at a `subcarrier_spacing` of "
        channel += FREQUENCY.write(self.subcarrier_spacing)
        if self.bandwidth not in counts:
            choices = ", ".join(f"{bandwidth / 1e6:g}" for bandwidth in counts)
            raise KeyPathError(("bandwidth",), f"NR has no `bandwidth` of {channel}. Use one of {choices} MHz.")
        if self.resource_block_count > counts[self.bandwidth]:
            problem = f"{channel} holds {counts[self.bandwidth]} resource blocks, not {self.resource_blocks}"
            raise KeyPathError(("resource_blocks",), f"{problem}. Use at most that many, or a wider `bandwidth`.")


def _parse_spacing(raw_value: object, default: float) -> float:
    spacing = default if raw_value is None else FREQUENCY.parse(raw_value)
    if spacing not in SUBCARRIER_SPACINGS:
        raise ValueError(f"{format_value(raw_value)} is not a supported spacing. Use 15, 30, 60 or 120 kHz.")
    return spacing


def _convert_to_slots(text: str, slot_duration: float) -> str | int:
    """Convert `4 slots`, or a time that is a multiple of `slot_duration` seconds, to a count without a unit."""
    count_text = re.sub(r"(?i)\s*slots?\s*$", "", text)
    with suppress(ValueError):
        float(count_text)
        return count_text
    slot_count = TIME.parse(text) / slot_duration
    if not math.isclose(slot_count, round(slot_count), rel_tol=1e-9):
        problem = f"{format_value(text)} is not a multiple of the slot, which is {TIME.write(slot_duration)}"
        raise ValueError(f"{problem}. Round it, or write a number of slots.")
    return round(slot_count)
