"""SAC's hyperparameters."""

from typing import Annotated

from vecsim.core.fields import Count, Number, PositiveShare, Section


class Settings(Section):
    """The keys under `controller.training`."""

    updates: Count = 25_000
    """The total number of gradient steps."""
    snapshots: Count = 25
    width: Annotated[int, Number(minimum=1, maximum=4096, integer=True)] = 64
    """Of both hidden layers."""
    actor_rate: PositiveShare = 6e-4
    critic_rate: PositiveShare = 1e-3
    last_rate: PositiveShare = 0.1
    """The learning rates decay linearly to this fraction of their initial values."""
    discount: PositiveShare = 0.95
    target_rate: PositiveShare = 0.01
    """The Polyak averaging coefficient of the target critics."""
    entropy: Annotated[float, Number(minimum=-10, maximum=0.5)] = -1.0
    """The target, for each dimension of the action."""
    first_log_spread: Annotated[float, Number(minimum=-5, maximum=1)] = -1.0
    first_temperature: PositiveShare = 0.05
    batch: Annotated[int, Number(minimum=1, maximum=2**16, integer=True)] = 256
    replay: Annotated[int, Number(minimum=1, maximum=10**8, integer=True)] = 500_000
    environments: Annotated[int, Number(minimum=1, maximum=4096, integer=True)] = 32
    episode_slots: Count = 500
    steps_per_cycle: Count = 1
    """A cycle steps every environment this often, and then makes `updates_per_cycle` updates."""
    updates_per_cycle: Count = 1
