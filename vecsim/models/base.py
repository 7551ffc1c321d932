"""The base class of all models, and the decorator that names one."""

import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from pydantic import Field, model_validator

from vecsim.core.errors import InputError, format_value
from vecsim.core.fields import Number
from vecsim.models.capabilities import Capability, CapabilitySection
from vecsim.models.pickling import PicklableClass, create_instance

type KernelParameters = dict[str, float | int | bool | np.ndarray]

MODEL_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")


class Model(CapabilitySection):
    """A component that a scenario selects by name. Its fields are its options, in SI units."""

    kind: ClassVar[str] = ""  # for messages, such as "arrival process"
    kernel_name: ClassVar[str] = ""  # the method that the engine compiles
    registered_name: ClassVar[str] = ""
    has_kernel: ClassVar[bool] = False
    capabilities: ClassVar[Capability] = Capability.NONE
    kernel_capabilities: ClassVar[Capability] = Capability.HAS_NO_BOUND  # added if the class defines the kernel

    model: str = Field("", description="The model's registered name.")

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        cls.has_kernel = sum(cls.kernel_name in vars(base) for base in cls.__mro__) > 1  # its kind has a stub
        if cls.has_kernel:
            cls.capabilities |= cls.kernel_capabilities
        for field in cls.model_fields.values():  # a default may be written with a unit, as in a scenario
            number = next((item for item in field.metadata if isinstance(item, Number)), None)
            if number and isinstance(field.default, str):
                field.default = number.parse(field.default)

    @model_validator(mode="after")
    def _set_model_name(self) -> Any:
        self.__dict__["model"] = self.registered_name or self.model
        self.model_fields_set.add("model")
        return self

    @classmethod
    def is_builtin(cls) -> bool:
        """Return whether the class is part of vecsim."""
        return cls.__module__.startswith("vecsim.models.")

    def get_kernel_parameters(self) -> KernelParameters:
        """Return the fields of the record that a compiled kernel receives as `self`.

        By default these are all numeric, boolean and list-of-numbers options. Override this to add derived values,
        which must also be attributes of the model.
        """
        parameters: KernelParameters = {}
        for name in type(self).model_fields:
            value = getattr(self, name)
            if isinstance(value, bool | int | float):
                parameters[name] = value
            elif isinstance(value, list | tuple | np.ndarray) and (array := _convert_to_array(value)) is not None:
                parameters[name] = array
        return parameters

    def list_capabilities(self) -> Iterator[tuple[str, Capability]]:
        if self.capabilities:
            yield "", self.capabilities
        yield from super().list_capabilities()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self.is_builtin():
            return super().__reduce_ex__(protocol)
        return create_instance, (PicklableClass(type(self)),), self.__getstate__()


def _convert_to_array(values: object) -> np.ndarray | None:
    try:
        array = np.asarray(values)
    except ValueError:  # rows of different lengths
        return None
    return array if array.dtype.kind in "biuf" else None


def register_model[ModelClass: type[Model]](name: str) -> Callable[[ModelClass], ModelClass]:
    """Return a class decorator that names a model. The kind of model follows from the base class.

    Scenarios can select the model once its class, module or file is passed as a plug-in, or is listed in the
    entry-point group `vecsim.models`.

    Args:
        name: Lowercase letters, digits, `_` and `-`, starting with a letter.

    Raises:
        InputError: If `name` is invalid, or the class has no model base class or does not define its kernel.
    """
    if not isinstance(name, str) or not MODEL_NAME.fullmatch(name):
        raise InputError(
            f"register_model: `name` is {format_value(name)}. Use up to 64 lowercase letters, digits, `_` and `-`, "
            'as in @register_model("my_model").'
        )

    def set_name(model_class: ModelClass) -> ModelClass:
        if not (isinstance(model_class, type) and issubclass(model_class, Model) and model_class.kind):
            raise InputError(
                f"register_model({name!r}): the class must derive from ArrivalModel, ChannelModel, LinkModel, "
                "QueueDiscipline or MetricModel."
            )
        if not (model_class.has_kernel or model_class.is_builtin()):
            problem = f"{model_class.__name__} does not define the method `{model_class.kernel_name}`"
            raise InputError(f"register_model({name!r}): {problem}. Add it.")
        parents = [base for base in model_class.__mro__[1:] if issubclass(base, Model) and base.is_builtin()]
        if not model_class.is_builtin() and "kernel_name" not in vars(parents[0]):
            problem = f"{model_class.__name__} derives from the built-in {parents[0].__name__}, which has no kernel"
            raise InputError(f"register_model({name!r}): {problem}. Derive it from the base class of its kind.")
        model_class.registered_name = name
        return model_class

    return set_name
