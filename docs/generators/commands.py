"""The reference of commands, generated from their own help."""

import inspect
from collections import defaultdict

from typer.main import get_command

from vecsim.cli.commands import app


def command_reference():
    """Return docs/commands.md."""
    group, commands_by_row = get_command(app), defaultdict(list)
    for name, command in group.commands.items():
        for parameter in command.params:
            commands_by_row[_format_row(parameter)].append(name)
    shared = {row: names for row, names in commands_by_row.items() if row.startswith("| `--") and len(names) > 1}
    lines = [
        "# Commands\n",
        "Generated from the code by `make docs`. Run each as `vecsim NAME` or `python -m vecsim NAME`.\n",
        inspect.cleandoc(group.help).rpartition("\n")[2] + " Progress and warnings go to standard error.\n",
        "## Shared options\n\n| option | meaning | commands |\n|---|---|---|",
        *(f"{row} {', '.join(names)} |" for row, names in shared.items()),
    ]
    for name, command in group.commands.items():
        lines += [f"\n## {name}\n\n{inspect.cleandoc(command.help)}\n\n| argument | meaning |\n|---|---|"]
        lines += [row for row in map(_format_row, command.params) if row not in shared]
    return "\n".join([*lines, ""])


def _format_row(parameter):
    if parameter.param_type_name == "option":
        value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
        usage = parameter.opts[0] + value
    else:
        usage = parameter.metavar or parameter.name.upper()
    default = f" By default {parameter.default}." if parameter.default else ""
    return f"| `{usage.replace('|', '\\|')}` | {parameter.help}{default} |"
