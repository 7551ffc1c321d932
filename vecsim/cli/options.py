"""The options that mean the same in every command."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from vecsim.core.errors import InputError
lazy from vecsim.control import Setup, create_setup
lazy from vecsim.scenario.readers.yaml_text import read_value
lazy from vecsim.studies.controller_specs import split_controllers
lazy from vecsim.studies.options import merge_options

ScenarioPath = Annotated[Path, Argument(metavar="SCENARIO", help="A scenario file.", show_default=False)]
Controller = Annotated[
    str | None, Option(metavar="NAME|DIRECTORY|FILE.py:Class", help="Use this controller in place of the scenario's.")
]
Duration = Annotated[str | None, Option(metavar="TIME", help="Simulated time, with its unit, such as 60s.")]
Seed = Annotated[int | None, Option(metavar="N", help="The seed of every random draw.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a scenario key, as in vehicles.count=80.")
]
PluginFiles = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE.py", help="Run this file, and use its models. May be repeated.")
]
Engine = Annotated[str, Option(metavar="compiled|simpy", help="The engine. simpy is the slower, readable reference.")]
Replications = Annotated[int | None, Option(metavar="N", help="Independent runs. By default, enough of them.")]
Jobs = Annotated[int | None, Option(metavar="N", help="How many cores to use. By default, all.")]
Out = Annotated[
    Path | None, Option(metavar="DIRECTORY", help="The output directory. By default, a new one under runs/.")
]
Resume = Annotated[bool, Option("--resume", help="Continue the unfinished work in the --out directory.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")]
RareEvents = Annotated[
    bool,
    Option("--rare-events", help="Use rare-event estimates for the miss rates and verdicts, as estimate-tail does."),
]
RareEventBudget = Annotated[
    str | None,
    Option(metavar="TIME", help="With --rare-events, real time for each controller or point. By default 60 s."),
]
Json = Annotated[bool, Option("--json", help="Print only the summary, as JSON.")]


def read_changes(
    settings: list[str] | None, duration: str | None = None, seed: int | None = None, replications: int | None = None
) -> dict[str, Any]:
    """Return the scenario values by dotted key that the options set. Raises InputError for a malformed --set."""
    changes: dict[str, Any] = {}
    for setting in settings or ():
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not (key and equals and value):
            raise InputError(
                f"--set {setting}: write KEY=VALUE, as in vehicles.count=80. The value null removes a key."
            )
        changes.pop(key, None)  # the last one given applies last
        changes[key] = read_value(value, f"--set {key}")
    return merge_options(changes, duration, seed, replications)


def read_setup(
    scenario: Path,
    controller: str | None,
    changes: dict[str, Any],
    plugins: list[Path] | None,
    engine: str = "compiled",
) -> Setup:
    """Load the scenario, the controller and the plug-ins that the options name."""
    with redirect_user_output():
        return create_setup(scenario, controller, changes, plugins=plugins or (), engine=engine)


def redirect_user_output() -> contextlib.AbstractContextManager[object]:
    """Return a context in which a user's code prints to standard error, as standard output is for the summary."""
    return contextlib.redirect_stdout(sys.stderr)


def read_axes(texts: list[str] | None) -> dict[str, list[Any]]:
    """Return the values of each --vary option by key. Raises InputError for a malformed or repeated one."""
    axes: dict[str, list[Any]] = {}
    for text in texts or ():
        key, equals, values = (part.strip() for part in text.partition("="))
        if not (key and equals and values) or key in axes:
            raise InputError(f"--vary {text}: write KEY=A,B,C, as in vehicles.count=40,60,80, and each key once.")
        axes[key] = split_controllers([values]) if key == "controller" else read_value(f"[{values}]", f"--vary {key}")
    return axes
