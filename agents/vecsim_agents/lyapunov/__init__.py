"""A controller that needs no training: prices from virtual queues steer a router and a CPU scheduler."""

from vecsim_agents.lyapunov.controller import Lyapunov

__all__ = ["Lyapunov"]
