"""The `server` section of a scenario."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from vecsim.core.fields import Choice, Count, NonNegative, Number
from vecsim.core.units import FREQUENCY
from vecsim.models import QueueDiscipline
from vecsim.models.capabilities import PER_TASK, Capability, CapabilitySection
from vecsim.models.field_types import Boolean
from vecsim.models.queues.fifo import Fifo
from vecsim.models.selection import ModelChoice

MAX_CORES = 4096
EXECUTION_CAPABILITIES = {
    "per_core": Capability.NONE,
    "pooled": Capability.NONE,
    "shared": Capability.HAS_ONLY_MGF_BOUND,
    "reserved": PER_TASK,
}


class Server(CapabilitySection):
    """The cores of a site, with one queue for each task type or one for all."""

    cores: Annotated[int, Number(minimum=1, maximum=MAX_CORES, integer=True)] = Field(
        description="The number of cores."
    )
    core_frequency: Annotated[float, Number(FREQUENCY)] = Field(description="The cycles per second of one core.")
    execution: Annotated[str, Choice(*EXECUTION_CAPABILITIES)] = Field(
        "per_core",
        description="`per_core` runs a task on one core, and `pooled` one at a time on all, at its type's CPU share. "
        "`shared` runs all types on the same cores, at the sum of the shares. `reserved` gives each task a part of the "
        "CPU.",
    )
    minimum_grant: Annotated[float, Number(minimum=1e-3, maximum=1)] = Field(
        0.1, description="Under `reserved`, the minimum share of the CPU that a task starts with."
    )
    kappa: NonNegative = Field(1e-27, description="A core draws kappa * frequency^3 watts.")
    queue_limit: Count | None = Field(None, description="The maximum tasks of one type, including running ones.")
    discipline: Annotated[QueueDiscipline, ModelChoice(QueueDiscipline)] = Field(
        default_factory=Fifo, description="The order in which waiting tasks start."
    )
    preemptive: Boolean = Field(False, description="Whether a more urgent task suspends a running one.")

    def list_capabilities(self) -> Iterator[tuple[str, Capability]]:
        if capabilities := EXECUTION_CAPABILITIES[self.execution]:
            yield "execution", capabilities
        yield from super().list_capabilities()

    @classmethod
    def list_vehicle_keys(cls) -> list[str]:
        return ["minimum_grant"]

    @property
    def has_queue_per_type(self) -> bool:
        """Whether each task type has a queue of its own, served at its own CPU share."""
        return self.execution in ("per_core", "pooled")

    @property
    def total_frequency(self) -> float:
        """The paper's f_E."""
        return self.cores * self.core_frequency

    @property
    def lanes(self) -> int:
        """How many tasks of one queue can run at once."""
        return self.cores if self.execution in ("per_core", "shared") else 1

    @property
    def full_power(self) -> float:
        """Watts when the shares add up to 1. Power follows the cube of their sum (Eq. 20)."""
        return self.cores * self.kappa * self.core_frequency**3
