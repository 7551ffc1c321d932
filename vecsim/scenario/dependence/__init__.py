"""How long each model keeps the outcomes of tasks dependent, which bounds what a simulation may not have seen.

Each source of dependence states two times. Its *burst* is the largest cluster of misses that one of its events can
cause, in seconds of the affected traffic. Its *settling time* is how long an empty system needs to reach steady state.
"""

from vecsim.scenario.dependence.analysis import Dependence, analyse_dependence
from vecsim.scenario.dependence.source import is_stationary

__all__ = ["Dependence", "analyse_dependence", "is_stationary"]
