"""The files that are written from the code. `make docs` saves them, and a test keeps them current."""

import json

from docs.generators.api import api_reference
from docs.generators.combinations import generate_combinations
from docs.generators.commands import command_reference
from docs.generators.keys import generate_key_reference
from vecsim.scenario.json_schema import build_json_schema

GENERATED = {
    "docs/api.md": api_reference,
    "docs/combinations.md": generate_combinations,
    "docs/commands.md": command_reference,
    "docs/keys.md": generate_key_reference,
    "scenarios/schema.json": lambda: json.dumps(build_json_schema(), indent=1) + "\n",
}
