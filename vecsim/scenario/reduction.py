"""The `reduced_from` section, which marks a scenario as one site of a network."""

from pydantic import Field

from vecsim.core.fields import Name, Section


class Reduction(Section):
    """Written by `at_site`. The site's real delays can be far larger, so such a scenario has no rigorous bound."""

    site: Name = Field(description="The site's name in the network.")
    dropped_keys: list[Name] = Field(description="The network's keys that were removed, or replaced by a mean.")
