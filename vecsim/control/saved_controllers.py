"""The controller that a result directory holds."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from vecsim.core.errors import InputError
from vecsim.models import Capability
from vecsim.scenario import Scenario
from vecsim.scenario.files import open_document
from vecsim.scenario.input_warnings import warn_once
from vecsim.scenario.roads.site_overrides import override_sites

_MAXIMUM_LISTED_SITES = 4


class SavedController:
    """A controller from `plan` or `train`. It sets allocations or weights, and never the scenario's hardware.

    Args:
        directory: A finished result. Raises InputError if it is not one, or is an infeasible plan for one site.
    """

    def __init__(self, directory: Path) -> None:
        if not (directory / "summary.json").is_file():
            raise InputError(
                f"--controller {directory}: this directory holds no finished result. Give one from plan or train."
            )
        document = open_document(directory / "scenario.yaml")
        # The controller does not depend on the plug-in models that it was planned or trained with.
        document = replace(document, registry=replace(document.registry, allows_missing=True))
        self._directory, self._saved = directory, Scenario.from_document(document)
        self._is_infeasible = b'"feasible": false' in (directory / "summary.json").read_bytes()
        self.is_fixed = self._saved.controller.name.lower() == "fixed"
        if self._is_infeasible and not self._saved.find_keys(Capability.NEEDS_VEHICLE_STATE):
            raise InputError(f"--controller {directory}: this plan found no allocation that meets every target.")

    def get_section(self) -> dict[str, Any]:
        """The scenario's `controller` section."""
        path = self._saved.weights_file
        return self._saved.controller.model_dump() | ({"weights": str(path)} if path else {})

    def apply_to_sites(self, scenario: Scenario) -> Scenario:
        """Copy `scenario`, which has this controller's section, with the saved allocation of each site."""
        saved = self._saved
        if not self.is_fixed or not saved.sites:
            return scenario
        if scenario.controller != saved.controller:
            raise InputError(
                f"--controller {self._directory}: each site has its own allocation, so a controller option would have "
                f"no effect. Change the site in {self._directory / 'scenario.yaml'}."
            )
        overrides = [
            {"controller": saved.controller.options | (saved.layout.site_configs[index].controller or {})}
            for index in self._match_sites(scenario)
        ]
        return override_sites(scenario, overrides)

    def list_warnings(self, scenario: Scenario) -> tuple[str, ...]:
        """Log and return the reasons why the plan may miss its targets in `scenario`."""
        if not self.is_fixed:
            return ()
        warnings = [f"the plan in {self._directory} was not confirmed to meet every target."] * self._is_infeasible
        planned, actual = _get_cores(self._saved), _get_cores(scenario)
        if not self._saved.sites:
            planned = dict.fromkeys(actual, *planned.values())
        elif len(planned) == len(actual) == 1:
            planned = dict(zip(actual, planned.values(), strict=True))
        differences = [
            (f"site {name}" if len(actual) > 1 else "the server") + f" has {cores} and not {planned[name]}"
            for name, cores in actual.items()
            if cores != planned[name]
        ]
        if differences:
            more = len(differences) - _MAXIMUM_LISTED_SITES
            examples = ", ".join(differences[:_MAXIMUM_LISTED_SITES]) + f", and {more} more sites differ" * (more > 0)
            warnings.append(
                f"the plan in {self._directory} was made for other numbers of cores: {examples}. Its shares apply to "
                f"this scenario's cores. To give every controller the plan's cores, use "
                f"{self._directory / 'scenario.yaml'} as the scenario."
            )
        for warning in warnings:
            warn_once(warning)
        return tuple(warnings)

    def _match_sites(self, scenario: Scenario) -> list[int]:
        """The index of the saved site for each site of `scenario`. Several sites are matched by name."""
        saved_names, names = self._saved.layout.names, scenario.layout.names
        if len(saved_names) == len(names) == 1:
            return [0]
        if missing := [name for name in names if name not in saved_names]:
            raise InputError(
                f"--controller {self._directory}: this plan has no allocation for site {missing[0]!r}. "
                "Plan again with this scenario's sites."
            )
        return [saved_names.index(name) for name in names]


def _get_cores(scenario: Scenario) -> dict[str, int]:
    if not scenario.sites:
        return {"1": scenario.server.cores}
    layout = scenario.layout
    return {name: site.server.cores for name, site in zip(layout.names, layout.site_configs, strict=True)}
