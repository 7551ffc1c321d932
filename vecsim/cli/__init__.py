"""The command line: parse, call, print."""

import atexit
import gc
import logging
import signal
import sys

from typer import Typer

from vecsim.cli.commands import app
from vecsim.core.errors import VecsimError


def main() -> None:
    """Run the `vecsim` command."""
    run_app(app, prog_name="vecsim")


def run_app(commands: Typer, **options: str) -> None:
    """Call `commands` with `options`. An expected error is printed without a traceback, and sets the exit status."""
    gc.set_threshold(200_000)  # imports make many lasting objects, and collecting among them takes a fifth of a run
    atexit.register(_skip_last_collection)
    logging.basicConfig(format="%(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stopped job cleans up as after Ctrl-C
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        commands(**options)
    except (VecsimError, OSError, MemoryError) as error:
        print(f"Error: {str(error) or 'out of memory'}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))


def _skip_last_collection() -> None:
    if "torch" not in sys.modules:  # its extensions would report each frozen object as a leak
        gc.freeze()
