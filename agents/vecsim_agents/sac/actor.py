"""A trained actor's mean action, compiled: running a controller needs no torch."""

import math

import numpy as np

from vecsim import InputError
from vecsim.control.learning import Arrays
from vecsim.core.arrays import Floats
from vecsim.core.jit import inlined, kernel

type Layers = tuple[Floats, Floats, Floats]  # each holds its weights by [input, output], and its bias in a last row


class MeanActor:
    """Maps features to the mean action. Raises InputError if `weights` are not those of a SAC actor."""

    def __init__(self, weights: Arrays) -> None:
        try:
            first, second, last = (
                np.vstack([weights[f"weight{n}"], weights[f"bias{n}"]], dtype="f4") for n in range(3)
            )
        except (KeyError, ValueError) as error:
            raise InputError(f"these are not the weights of a SAC actor ({type(error).__name__}: {error}).") from None
        self.layers: Layers = (
            first,
            second,
            last[:, : last.shape[1] // 2].copy(),
        )  # the other half gives the log standard deviations
        if (len(second) - 1, len(last) - 1) != (first.shape[1], second.shape[1]):
            raise InputError("these are not the weights of a SAC actor: its layers do not fit each other.")
        self.inputs, self.outputs = len(first) - 1, self.layers[2].shape[1]
        self.scratch = np.empty((3, max(layer.shape[1] for layer in self.layers)), np.float32)

    def __call__(self, features: Floats) -> Floats:
        rows = np.ascontiguousarray(features, np.float32).reshape(-1, features.shape[-1])
        self.check_sizes(rows.shape[1], self.outputs)
        actions = np.empty((len(rows), self.outputs))
        compute_actions(self.layers, rows, self.scratch, actions)
        return actions.reshape(*features.shape[:-1], -1)

    def check_sizes(self, inputs: int, outputs: int) -> None:
        """Raise InputError unless the actor has `inputs` features and `outputs` actions."""
        if (inputs, outputs) != (self.inputs, self.outputs):
            sizes = f"{self.inputs} features and {self.outputs} actions, not {inputs} and {outputs}"
            raise InputError(f"these weights are for {sizes}. Train your own.")


@kernel
def compute_actions(layers: Layers, features: Floats, scratch: Floats, actions: Floats) -> None:
    """Fill `actions[batch, entry]` from `features[batch, feature]`. `scratch` has a row for each layer."""
    for batch_index in range(len(features)):
        _apply_layer(layers[0], features[batch_index], -math.inf, scratch[0])
        _apply_layer(layers[1], scratch[0], 0.0, scratch[1])
        _apply_layer(layers[2], scratch[1], 0.0, scratch[2])
        for index in range(actions.shape[1]):
            actions[batch_index, index] = math.tanh(scratch[2, index])


@inlined
def _apply_layer(layer: Floats, inputs: Floats, threshold: float, outputs: Floats) -> None:
    """Inputs up to `threshold` count as zero, which is the ReLU of the layer before."""
    for output in range(layer.shape[1]):
        outputs[output] = layer[-1, output]
    for index in range(len(layer) - 1):
        value = inputs[index]
        if value and not value <= threshold:
            for output in range(layer.shape[1]):
                outputs[output] += value * layer[index, output]
