"""Finding model classes: built in, installed as entry points, or passed as plug-ins."""

import functools
import importlib
import logging
import os
import sys
import types
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
lazy import hashlib
lazy import pkgutil
lazy from importlib.metadata import entry_points

from vecsim.core.errors import InputError, format_value, suggest_choice
from vecsim.models.base import MODEL_NAME, Model
from vecsim.models.pickling import PicklableClass
lazy from vecsim.models.placeholders import get_placeholder_class

type Plugin = str | os.PathLike[str] | type[Model] | types.ModuleType
type Plugins = Plugin | Iterable[Plugin]

ENTRY_POINT_GROUP = "vecsim.models"
_BUILTIN_PACKAGES = ("arrivals", "channel", "links", "queues", "metrics")


class PluginRecord(NamedTuple):
    """What a result records about one plug-in."""

    name: str  # of the file, the module or the class
    checksum: str | None  # the SHA-256 of a file's content
    models: tuple[str, ...]


@dataclass(frozen=True)
class ModelRegistry:
    """The models that one scenario can select. It is immutable, and is pickled with the scenario."""

    plugin_classes: tuple[type[Model], ...] = ()
    allows_missing: bool = False  # whether an unknown name gives a placeholder, which cannot be simulated
    records: tuple[PluginRecord, ...] = ()

    def add_plugins(self, plugins: Plugins) -> ModelRegistry:
        """Return a copy with the models of `plugins`, which replace earlier plug-ins of the same kind and name.

        Raises:
            InputError: If a plug-in cannot be loaded or has no model, or if two models have the same kind and name.
        """
        is_single = isinstance(plugins, str | os.PathLike) or not isinstance(plugins, Iterable)
        added: dict[tuple[str, str], type[Model]] = {}
        records = {record.name: record for record in self.records}
        builtin_keys = set(map(_get_key, list_builtin_models()))
        # A file that is listed twice runs once.
        listed: Iterable[Any] = [plugins] if is_single else plugins  # type: ignore[assignment]
        for plugin in {
            Path(each).resolve() if isinstance(each, str | os.PathLike) else id(each): each for each in listed
        }.values():
            plugin_classes = load_plugin(plugin)
            record = _create_record(plugin, plugin_classes)
            records[record.name] = record
            for model_class in plugin_classes:
                kind, name = key = _get_key(model_class)
                if key in builtin_keys or added.setdefault(key, model_class) is not model_class:
                    raise InputError(
                        f"the plug-in class {model_class.__name__} registers the {kind} {name!r}, which already "
                        "exists. Give it another name in `register_model`."
                    )
        classes = {_get_key(model_class): model_class for model_class in self.plugin_classes} | added
        return ModelRegistry(tuple(classes.values()), self.allows_missing, tuple(records.values()))

    def find_class[Kind: Model](self, base: type[Kind], name: object) -> type[Kind]:
        """Return the subclass of `base` that is registered as `name`, in any letter case.

        Raises:
            ValueError: If there is none.
        """
        key = name.lower() if isinstance(name, str) else ""
        if model_class := find_builtin_model(base, key):
            return model_class
        classes = _index_by_name(base, (*self.plugin_classes, *list_builtin_models()))
        if key not in classes:  # listing the entry points takes tens of milliseconds
            classes |= _index_by_name(base, list_installed_models())
        if key in classes:
            return classes[key]
        if self.allows_missing and MODEL_NAME.fullmatch(key):
            return get_placeholder_class(base)
        suggestion = f"{suggest_choice(str(name), classes)} " if classes else ""
        raise ValueError(
            f"there is no {base.kind} {format_value(name)}. {suggestion}If a plug-in defines it, add "
            "`--plugin FILE.py` (in Python, `plugins=`): a scenario never runs code."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelRegistry, (tuple(map(PicklableClass, self.plugin_classes)), self.allows_missing, self.records)


def _create_record(plugin: Any, classes: list[type[Model]]) -> PluginRecord:
    names = tuple(model_class.registered_name for model_class in classes)
    if isinstance(plugin, str | os.PathLike):
        return PluginRecord(Path(plugin).name, hashlib.sha256(Path(plugin).read_bytes()).hexdigest(), names)
    return PluginRecord(plugin.__name__, None, names)


def _get_key(model_class: type[Model]) -> tuple[str, str]:
    return model_class.kind, model_class.registered_name


def _index_by_name[Kind: Model](base: type[Kind], classes: Iterable[type[Model]]) -> dict[str, type[Kind]]:
    return {model_class.registered_name: model_class for model_class in classes if issubclass(model_class, base)}


def _list_registered_classes(module: types.ModuleType) -> list[type[Model]]:
    classes = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Model))
    return list(dict.fromkeys(each for each in classes if vars(each).get("registered_name")))


def find_builtin_model[Kind: Model](base: type[Kind], name: str) -> type[Kind] | None:
    """Return the built-in subclass of `base` with this name, or None. Only its module, `name`.py, is imported."""
    package = base.__module__.rpartition(".")[0]
    classes = _import_builtin_models(f"{package}.{name}") if MODEL_NAME.fullmatch(name) else []
    return _index_by_name(base, classes).get(name)


@functools.lru_cache(maxsize=256)
def _import_builtin_models(module_name: str) -> list[type[Model]]:
    classes = _list_registered_classes(importlib.import_module(module_name)) if find_spec(module_name) else []
    return [model_class for model_class in classes if model_class.__module__ == module_name]


@functools.cache
def list_builtin_models(base: type[Model] = Model) -> tuple[type[Model], ...]:
    """Return the registered subclasses of `base` in the modules of this package."""
    if base is not Model:
        return tuple(model_class for model_class in list_builtin_models() if issubclass(model_class, base))
    packages = [importlib.import_module(f"vecsim.models.{name}") for name in _BUILTIN_PACKAGES]
    names = [info.name for each in packages for info in pkgutil.iter_modules(each.__path__, f"{each.__name__}.")]
    # The modules of arrival envelopes define no model, and import Numba.
    return tuple([*_import_builtin_models(name) for name in names if not name.endswith("envelope")])


@functools.cache
def list_installed_models() -> tuple[type[Model], ...]:
    """Return the models of the entry-point group. An entry point that cannot be loaded is skipped with a warning."""
    classes = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            classes += load_plugin(entry_point.load())
        except Exception as error:
            logging.getLogger("vecsim").warning(
                "Warning: the entry point %r of %s raised %r.", entry_point.name, ENTRY_POINT_GROUP, error
            )
    return tuple(classes)


def load_plugin(plugin: Plugin) -> list[type[Model]]:
    """Return the registered model classes of a Python file, a module or a class. A file is executed.

    Raises:
        InputError: If the file cannot be read or raises an exception, or if there is no registered model.
    """
    if isinstance(plugin, str | os.PathLike):
        description, path = f"--plugin {plugin}", Path(plugin).resolve()
        if not path.is_file():
            raise InputError(f"{description}: there is no such file. Give the path of a Python file.")
        try:
            classes = _list_registered_classes(_execute_file(path, path.read_bytes()))
        except Exception as error:
            raise InputError(f"{description}: running the file raised {type(error).__name__}: {error}") from error
    elif isinstance(plugin, types.ModuleType):
        description, classes = f"the plug-in module {plugin.__name__}", _list_registered_classes(plugin)
    elif isinstance(plugin, type):
        description = f"the plug-in class {plugin.__name__}"
        classes = [plugin] if issubclass(plugin, Model) and vars(plugin).get("registered_name") else []
    else:
        raise InputError(f"`plugins` contains {format_value(plugin)}. Give file paths, modules or model classes.")
    if not (classes := [model_class for model_class in classes if not model_class.is_builtin()]):
        raise InputError(f'{description} registers no model. Decorate a model class with @register_model("name").')
    return classes


def _execute_file(path: Path, source: bytes) -> types.ModuleType:
    module = types.ModuleType(f"vecsim_plugin_{path.stem}")
    module.__file__ = str(path)
    # Pydantic resolves annotations through sys.modules. Once the module is removed, its classes pickle by value.
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    finally:
        del sys.modules[module.__name__]
    return module
