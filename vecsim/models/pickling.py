"""Pickling plug-in classes by value, so that a worker process needs no copy of their file."""

import pickle
from typing import Any, NamedTuple

lazy import cloudpickle

# Each class is serialized once, and each payload is loaded once, so a round trip returns the identical class.
_payloads: dict[type, bytes] = {}
_classes: dict[bytes, type] = {}


class PicklableClass(NamedTuple):
    """Unpickles as `model_class` itself. Unlike the class, it also works with the standard pickler."""

    model_class: type

    def __reduce__(self) -> tuple[Any, ...]:
        if self.model_class not in _payloads:
            payload = _payloads[self.model_class] = cloudpickle.dumps(self.model_class)
            _classes[payload] = self.model_class
        return load_class, (_payloads[self.model_class],)


def load_class(payload: bytes) -> type:
    """Return the class that `PicklableClass` serialized as `payload`."""
    if payload not in _classes:
        _classes[payload] = pickle.loads(payload)
        _payloads.setdefault(_classes[payload], payload)
    return _classes[payload]


def create_instance(model_class: type) -> object:
    """Return an uninitialized instance, whose state pickle then sets."""
    return object.__new__(model_class)
