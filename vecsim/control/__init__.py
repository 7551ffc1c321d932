"""What a controller sees and returns, and how one is found."""

from vecsim.control.interface import Controller, Decision, Observation
from vecsim.control.setup import ControllerLike, Setup, create_setup

__all__ = ["Controller", "ControllerLike", "Decision", "Observation", "Setup", "create_setup"]
