"""The policy's shape, and PPO's hyperparameters."""

from typing import Annotated

from pydantic import StrictBool

from vecsim.core.fields import Choice, Count, NonNegative, Number, Positive, Section, Share

ENCODERS = ("attention", "mean", "none", "flat")


class Settings(Section):
    """The keys under `controller.training`."""

    encoder: Annotated[str, Choice(*ENCODERS)] = "attention"
    """How a node aggregates its neighbours: by attention, mean, or not at all. `flat` is one MLP over all nodes."""
    partial: StrictBool = True
    """If false, a task is offloaded whole or not at all."""
    iterations: Count = 2000
    snapshots: Count = 5
    environments: Annotated[int, Number(minimum=1, maximum=4096, integer=True)] = 128
    steps: Annotated[int, Number(minimum=8, maximum=8192, integer=True)] = 16
    """Decisions of each environment in an iteration."""
    epochs: Count = 1
    batch: Count = 256
    rate: Positive = 1e-3
    """The learning rate. It decays linearly to nearly zero."""
    clip: Share = 0.2
    target_entropy_bonus: NonNegative = 0.005
    ratio_entropy_bonus: NonNegative = 0.0
    backhaul_toll: NonNegative = 7.0
    """The congestion penalty's weight on the backhaul: the later tasks delayed per mean local execution time."""
    site_toll: NonNegative = 1.0
    """The same for a backlog at the target."""
