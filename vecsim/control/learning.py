"""What a controller that learns is given, and what it hands back.

Such a controller has two more methods. `train(training)` is a generator of Snapshots, or of plain weights.
`load(weights)` takes one snapshot's weights, before `reset`. The class attributes `trains_with_torch` and
`runs_with_torch` make a command check that torch is installed before it starts.
"""

import importlib.util
import math
import time
from dataclasses import dataclass, field

import numpy as np

from vecsim.core.errors import InputError
from vecsim.scenario import Scenario

type Arrays = dict[str, np.ndarray]


def require_torch(purpose: str) -> None:
    """Raise InputError with the install command if torch is not installed. This does not import it.

    Args:
        purpose: The subject of the message, such as `training sac`.
    """
    try:
        is_installed = importlib.util.find_spec("torch") is not None
    except ImportError:  # an import hook refuses it
        is_installed = False
    if not is_installed:
        raise InputError(f'{purpose} needs torch, which is not installed. Run: pip install "vecsim[train]"')


@dataclass(frozen=True)
class Snapshot:
    """The state of training. vecsim evaluates `weights`, keeps the best, and saves the rest for resuming."""

    weights: Arrays
    state: Arrays = field(default_factory=dict)
    """Whatever else resuming needs, such as critics and optimisers."""
    steps: int = 0
    """Environment steps so far."""
    share_done: float = 0.0
    score: float | None = None
    """If given, the highest score is best. Otherwise the best is the cheapest that meets every target."""


@dataclass(frozen=True)
class Training:
    """What `train` is given: the `scenario`, a `seed`, the torch `device`, and the snapshot `resumed`, if any."""

    scenario: Scenario
    seed: int
    """For the learner's own draws and its environments. Evaluation uses other draws."""
    device: str = "cpu"
    resumed: Snapshot | None = None
    """The last snapshot, if training was interrupted and is being resumed."""
    stop_time: float = math.inf
    """The value of `time.monotonic()` at which `--budget` is exhausted."""

    def is_over_budget(self) -> bool:
        """Whether `--budget` is exhausted. The learner should then yield at once, and that snapshot is its last."""
        return time.monotonic() >= self.stop_time
