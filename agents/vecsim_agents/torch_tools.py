"""Helpers that every torch learner uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from vecsim import InputError
from vecsim.control.learning import Arrays
from vecsim.core.arrays import Floats


@contextmanager
def use_one_thread() -> Iterator[None]:
    """Limit torch to one thread. Small networks gain nothing from more, and results do not depend on the core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def to_array(tensor: Tensor) -> Floats:
    """Return a copy of `tensor` in host memory."""
    return tensor.detach().cpu().numpy().copy()


def resolve_device(name: str) -> torch.device:
    """Return the torch device `name`. Raises InputError if torch cannot use it."""
    try:
        probe = torch.zeros(1, device=name)
        probe.item()  # `meta` allocates tensors, but stores no values
    except (RuntimeError, AssertionError, ImportError) as error:  # the type depends on the backend
        cause = str(error).partition("\n")[0]
        raise InputError(f"--device {name}: torch cannot use it ({cause}). Use cpu.") from None
    return probe.device


def export_state(module: torch.nn.Module) -> Arrays:
    """Return a copy of the state dict of `module`, as arrays."""
    return {name: to_array(tensor) for name, tensor in module.state_dict().items()}


def to_tensors(arrays: Arrays, device: str | torch.device = "cpu") -> dict[str, Tensor]:
    """Convert each of `arrays` to a tensor on `device`."""
    return {name: torch.as_tensor(array, device=device) for name, array in arrays.items()}
