"""Parsing a list of controllers, each with its label and options."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vecsim.control import ControllerLike
from vecsim.control.fixed import Fixed
from vecsim.control.registry import get_recorded_name, get_registered_controllers, load_class_from_file
from vecsim.core.errors import InputError
from vecsim.core.fields import Label
from vecsim.scenario.readers.yaml_text import read_value

ControllerSpecs = Sequence[ControllerLike] | Mapping[str, ControllerLike | tuple[ControllerLike, dict[str, Any]]]
_USER_CLASS = re.compile(r".+\.py:\w+")


class ControllerSpec(NamedTuple):
    label: str
    controller: ControllerLike
    options: dict[str, Any]  # by dotted key within the controller's section


def parse_controller_specs(controllers: ControllerSpecs) -> list[ControllerSpec]:
    """Parse the `controllers` of `compare`. Raises InputError if there is none, or if two have the same label."""
    if isinstance(controllers, Mapping):
        specs = [
            ControllerSpec(label, *item) if isinstance(item, tuple) else ControllerSpec(label, item, {})
            for label, item in controllers.items()
        ]
    else:
        specs = [
            parse_controller_spec(item) for item in ([controllers] if isinstance(controllers, str) else controllers)
        ]
    labels = [Label().parse(spec.label) for spec in specs]
    if not labels or len(set(labels)) < len(labels):
        raise InputError(f"each controller needs a label of its own, but got {labels}. Write label=name,option=value.")
    return [spec._replace(label=label) for label, spec in zip(labels, specs, strict=True)]


def parse_controller_spec(controller: ControllerLike) -> ControllerSpec:
    """Parse one controller, which as text may be written `label=name,option=value`."""
    if isinstance(controller, Path) or (isinstance(controller, str) and Path(controller).is_dir()):
        return ControllerSpec(str(controller)[-Label.MAX_LENGTH :], controller, {})
    if not isinstance(controller, str):
        return ControllerSpec(get_recorded_name(controller).removeprefix("python:"), controller, {})
    head, *settings = re.split(r",\s*(?=[\w.]+=)", controller)
    label, _, name = head.rpartition("=")
    options = {key: read_value(value, controller) for key, _, value in (text.partition("=") for text in settings)}
    return ControllerSpec(label or controller[-Label.MAX_LENGTH :], name, options)


def split_controllers(texts: Sequence[str]) -> list[str]:
    """Split comma-separated lists: `a,b` and `x=a,y=b` are two controllers each, and `a,option=1` is one."""
    controllers: list[str] = []
    for text in texts:
        first, *items = re.split(r",(?![^{\[]*[}\]])", text)
        controllers.append(first.strip())
        for item in items:
            if _is_option(item.strip(), controllers[-1]):
                controllers[-1] += f",{item.rstrip()}"
            else:
                controllers.append(item.strip())
    return controllers


def _is_option(item: str, controller: str) -> bool:
    """Whether `item` is an option of the preceding `controller`, and not the next controller.

    `key=value` is an option, unless `value` names a controller and `controller` has no option `key`.
    """
    key, equals, value = item.partition("=")
    if not (equals and re.fullmatch(r"[\w.]+", key)):
        return False
    is_user_class = _USER_CLASS.fullmatch(value) is not None
    if key == "weights" or not (
        is_user_class or value.lower() in get_registered_controllers() or (value and Path(value).is_dir())
    ):
        return True
    name = str(parse_controller_spec(controller).controller)
    if _USER_CLASS.fullmatch(name):
        controller_class = load_class_from_file(name)
    elif name.lower() in get_registered_controllers():
        controller_class = get_registered_controllers()[name.lower()].load()
    else:
        return False
    option = key.partition(".")[0]
    if options_model := getattr(controller_class, "Options", None):
        return option in options_model.model_fields
    if issubclass(controller_class, Fixed) and controller_class.__init__ is Fixed.__init__:
        return option in ("cpu", "split")
    parameters = inspect.signature(controller_class).parameters
    accepts_any_key = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return option in parameters or (accepts_any_key and not is_user_class)
