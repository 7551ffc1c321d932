"""What models and scenario keys require of the engine, the controller and the bounds."""

import enum
from collections.abc import Iterator, Mapping
from typing import ClassVar

from vecsim.core.fields import Section


class Capability(enum.Flag):
    """A property of a model, or of a key that differs from its default. `Scenario.find_keys` lists the causes.

    Attributes:
        NEEDS_VEHICLE_STATE: The engine must simulate each vehicle individually.
        HAS_NO_BOUND: The proofs of the delay bounds do not cover it.
        HAS_ONLY_MGF_BOUND: The `paper` and `martingale` bounds do not cover it, and `mgf` does.
        NEEDS_TASK_DECISIONS: A controller must choose where each task runs.
    """

    NONE = 0
    NEEDS_VEHICLE_STATE = enum.auto()
    HAS_NO_BOUND = enum.auto()
    NEEDS_TASK_DECISIONS = enum.auto()
    HAS_ONLY_MGF_BOUND = enum.auto()


PER_VEHICLE = Capability.NEEDS_VEHICLE_STATE | Capability.HAS_NO_BOUND
PER_VEHICLE_WITH_MGF = Capability.NEEDS_VEHICLE_STATE | Capability.HAS_ONLY_MGF_BOUND
PER_TASK = PER_VEHICLE | Capability.NEEDS_TASK_DECISIONS


class CapabilitySection(Section):
    """A section that declares the capabilities of its keys."""

    key_capabilities: ClassVar[Mapping[str, Capability]] = {}  # each applies if its key differs from the default
    # For the docs: by key, the condition under which it has no bound, where that depends on values.
    bound_exceptions: ClassVar[Mapping[str, str]] = {}

    def list_capabilities(self) -> Iterator[tuple[str, Capability]]:
        """Yield each dotted key in this section or below that has a capability. A key may be yielded repeatedly."""
        for key in self.select_changed_keys(self.key_capabilities):
            yield key, self.key_capabilities[key]
        for key, field_name in self.get_field_names().items():
            value = self.__dict__[field_name]
            if field_name not in self.__pydantic_fields_set__ or type(value) in (float, int, str):
                continue  # no default has a capability
            if isinstance(value, CapabilitySection):
                children = {key: value}
            elif isinstance(value, Mapping | list):
                items = value.items() if isinstance(value, Mapping) else enumerate(value)
                children = {f"{key}.{name}": item for name, item in items if isinstance(item, CapabilitySection)}
            else:
                continue
            for path, child in children.items():
                yield from ((f"{path}.{below}".rstrip("."), flags) for below, flags in child.list_capabilities())

    @classmethod
    def list_vehicle_keys(cls) -> list[str]:
        """Return the keys that only a simulation of individual vehicles reads."""
        return [key for key, flags in cls.key_capabilities.items() if Capability.NEEDS_VEHICLE_STATE in flags]
