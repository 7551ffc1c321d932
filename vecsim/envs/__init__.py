"""Gymnasium environments on the engine, and the parts that turn an agent trained there into a controller."""

from vecsim.envs.actions import Actions
from vecsim.envs.allocation import AllocationEnv, AllocationVectorEnv
from vecsim.envs.features import Features
from vecsim.envs.policy import Policy
from vecsim.envs.rewards import MissReward

__all__ = ["Actions", "AllocationEnv", "AllocationVectorEnv", "Features", "MissReward", "Policy"]
