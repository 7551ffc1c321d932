"""A discrete-event simulator for vehicular edge computing."""

import gymnasium

from vecsim.core.errors import ControllerError, InputError, MemoryLimitError, VecsimError
from vecsim.version import __version__
lazy import vecsim.bounds as bounds
lazy import vecsim.envs as envs
lazy import vecsim.models as models
lazy import vecsim.plots as plots
lazy from vecsim.control import Controller, Decision, Observation
lazy from vecsim.control.learning import Snapshot, Training
lazy from vecsim.control.offloading import Offload, Situation, TaskController
lazy from vecsim.control.radio import RadioController, RadioDecision, RadioObservation
lazy from vecsim.scenario import Scenario, load
lazy from vecsim.simulation.core import SimulationSnapshot
lazy from vecsim.studies.bound import bound
lazy from vecsim.studies.check_controller import check_controller
lazy from vecsim.studies.check_model import check_model
lazy from vecsim.studies.compare import compare
lazy from vecsim.studies.estimate_tail import estimate_tail
lazy from vecsim.studies.planning import plan
lazy from vecsim.studies.result import Result, open_run
lazy from vecsim.studies.run import Simulation, run
lazy from vecsim.studies.sweeping import sweep
lazy from vecsim.studies.train import train
lazy from vecsim.studies.validate import validate

__all__ = [
    "Controller",
    "ControllerError",
    "Decision",
    "InputError",
    "MemoryLimitError",
    "Observation",
    "Offload",
    "RadioController",
    "RadioDecision",
    "RadioObservation",
    "Result",
    "Scenario",
    "Simulation",
    "SimulationSnapshot",
    "Situation",
    "Snapshot",
    "TaskController",
    "Training",
    "VecsimError",
    "__version__",
    "bound",
    "bounds",
    "check_controller",
    "check_model",
    "compare",
    "envs",
    "estimate_tail",
    "load",
    "models",
    "open_run",
    "plan",
    "plots",
    "run",
    "sweep",
    "train",
    "validate",
]

gymnasium.register(
    "vecsim/Allocation-v0", "vecsim.envs:AllocationEnv", vector_entry_point="vecsim.envs:AllocationVectorEnv"
)
gymnasium.register(
    "vecsim/Offloading-v0",
    "vecsim.envs.offloading:OffloadingEnv",
    vector_entry_point="vecsim.envs.offloading:OffloadingVectorEnv",
)
