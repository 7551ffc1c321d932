"""The field type of a key that selects a model: `NAME`, or `{model: NAME, option: ...}`."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationInfo
from pydantic_core import core_schema

from vecsim.core.fields import KeyPathError, prefix_error_keys
from vecsim.models.base import Model
from vecsim.models.registry import ModelRegistry

SCHEMA_MARKER = "x-model-kind"  # `build_json_schema` replaces a node that has it with the built-in models


@dataclass(frozen=True)
class ValidationContext:
    """What validators need from outside the data."""

    registry: ModelRegistry = field(default_factory=ModelRegistry)
    is_saved_result: bool = False


def get_context(info: ValidationInfo) -> ValidationContext:
    """Return the context of a validation. Without one, only built-in and installed models are found."""
    return info.context if isinstance(info.context, ValidationContext) else ValidationContext()


def split_model_name(raw_value: dict[str, Any]) -> tuple[object, dict[str, Any]]:
    """Return the value of the key `model` in any letter case, or None, and the other keys."""
    keys = [key for key in raw_value if str(key).lower() == "model"]
    if len(keys) > 1:
        raise KeyPathError((keys[1],), "the key 'model' is repeated. Keep one.")
    return raw_value[keys[0]] if keys else None, {key: value for key, value in raw_value.items() if key not in keys}


@dataclass(frozen=True, eq=False)
class ModelChoice:
    """Annotates a field that holds an instance of a registered subclass of `base`."""

    base: type[Model]

    def parse(self, raw_value: Any, info: ValidationInfo) -> Model:
        """Look up the class in the registry of the validation context, and validate the options with it."""
        if isinstance(raw_value, self.base):
            return raw_value
        name, options = split_model_name(raw_value) if isinstance(raw_value, dict) else (raw_value, {})
        with prefix_error_keys(*["model"] * isinstance(raw_value, dict)):
            if name is None and isinstance(raw_value, dict):
                raise ValueError(f"this key is missing. Add it, with the name of the {self.base.kind}.")
            model_class = get_context(info).registry.find_class(self.base, name)
        return model_class.model_validate({"model": str(name).lower(), **options}, context=info.context)

    def write(self, model: Model, info: core_schema.SerializationInfo) -> str | dict[str, Any]:
        """Return the model as a scenario writes it: only its name if it has no options."""
        data = model.model_dump(exclude_none=info.exclude_none, exclude_unset=info.exclude_unset)
        return data if len(data) > 1 else model.model

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(self.write, info_arg=True)
        return core_schema.with_info_plain_validator_function(self.parse, serialization=serializer)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {SCHEMA_MARKER: self.base.__name__}
