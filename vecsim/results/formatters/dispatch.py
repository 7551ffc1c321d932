"""Selects the formatter for a summary by its kind."""

from collections.abc import Callable, Mapping
from typing import Any

from vecsim.results.description import Description
from vecsim.results.formatters.bounds import describe_bound
from vecsim.results.formatters.controllers import describe_comparison, describe_training
from vecsim.results.formatters.plans import describe_plan
from vecsim.results.formatters.runs import describe_check, describe_run, describe_tail_estimation, describe_validation
from vecsim.results.formatters.sweeps import describe_paper, describe_sweep

_FORMATTERS: dict[str, Callable[[Any], Description]] = {
    "sweep": describe_sweep,
    "paper": describe_paper,
    "bound": describe_bound,
    "check": describe_check,
    "compare": describe_comparison,
    "train": describe_training,
    "plan": describe_plan,
    "run": describe_run,
    "estimate-tail": describe_tail_estimation,
    "validate": describe_validation,
}


def describe_result(summary: Mapping[str, Any]) -> Description:
    """Format a finished summary of any kind. Raises KeyError if it lacks a key that its kind requires."""
    description = _FORMATTERS[summary["kind"]](summary)
    notes = summary.get("notes", []) + [
        f"Plug-in {plugin['file']} provides {', '.join(plugin['models'])}." for plugin in summary.get("plugins", ())
    ]
    if summary.get("engine") == "simpy":
        notes.append("The simpy engine made this result.")
    return description._replace(notes=description.notes + notes)
