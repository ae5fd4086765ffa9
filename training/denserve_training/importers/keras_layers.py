"""Turns the descriptions and weights of Keras layers into plain layers. It does not import Keras."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast, get_args

import numpy as np

from denserve_serving.errors import InputError, show, show_all
from denserve_serving.runtime.session import Array
from denserve_training.network.layers import Activate, Activation, Dense, Layer, LayerNorm, ParametricRelu, Scale

Config = dict[str, Any]

_COMPUTING = ("Dense", "Flatten", "Normalization", "Rescaling", "BatchNormalization", "LayerNormalization")
_ACTIVATIONS = ("Activation", "ReLU", "LeakyReLU", "ELU", "Softmax")
# These do nothing outside training.
_NOISE = ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise")
_PASSIVE = ("InputLayer", "Identity", "ActivityRegularization", *_NOISE)
_OLD_NAMES = {"BatchNormalizationV1": "BatchNormalization", "BatchNormalizationV2": "BatchNormalization"}
_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")
# Keras 2 and 3 agree on these defaults.
_MIN_DEVIATION = 1e-7
_NORM_EPSILON = 1e-3
_LEAKY_RELU_LAYER_SLOPE = 0.3
# In Keras 3 it is 1/6.
_KERAS2_HARD_SIGMOID_SLOPE = 0.2


@dataclass(frozen=True)
class KerasLayer:
    kind: str
    config: Config
    weights: list[Array]

    @property
    def name(self) -> str:
        return str(self.config.get("name"))


@dataclass(frozen=True)
class KerasNetwork:
    layers: list[Layer]  # They take each row flattened.
    row_shape: tuple[int, ...]
    input_name: str
    output_name: str
    predict: Callable[[Array], Array] | None = None  # Keras's own answers to flattened rows, where it can give them.


def layer_entries(model: Any) -> list[Config]:
    """List the layers in a model's description, and refuse it if one is of a kind that is not read."""
    if model["class_name"] == "KerasEnsemble":
        raise InputError("it is a store's model.keras, which lacks the preprocessing: copy the version's folder")
    if model["class_name"] not in ("Sequential", "Functional", "Model"):
        raise InputError(f"it is a {show(model['class_name'])}, and only Sequential and Functional models are read")
    config = model["config"]
    entries: list[Config] = config if isinstance(config, list) else config["layers"]  # A list up to Keras 2.2.2.
    for entry in entries:
        kind = kind_of(entry)
        name = show(entry["config"].get("name"))
        if kind not in (*_COMPUTING, *_ACTIVATIONS, "PReLU", *_PASSIVE):
            raise InputError(
                f"layer {name} is a {kind}. These are read: {show_all(_COMPUTING)}, dropout and activations"
            )
        if not _is_from_keras(entry):
            raise InputError(f"layer {name} refers to code (its own {kind} class), which is never run")
        if len(entry.get("inbound_nodes") or ()) > 1:
            raise InputError(f"layer {name} is used twice, and only a single chain is read")
        if "activation" in entry["config"]:
            _activation(entry["config"]["activation"], name, keras2=False)
    return entries


def kind_of(entry: Config) -> str:
    kind: str = entry["class_name"]
    return _OLD_NAMES.get(kind, kind)


def weight_count(kind: str, config: Config) -> int:
    """Count the arrays that Keras saves for a layer."""
    scaling = bool(config.get("scale", True)) + bool(config.get("center", True))
    match kind:
        case "Dense":
            return 1 + bool(config.get("use_bias", True))
        case "BatchNormalization":
            return scaling + 2
        case "LayerNormalization":
            return scaling
        case "Normalization" if config.get("mean") is None:
            return 3
        case "PReLU":
            return 1
    return 0


def plain_layers(layers: list[KerasLayer], row_shape: tuple[int | None, ...], keras2: bool) -> list[Layer]:
    """Convert a chain of layers whose input has rows of this shape."""
    if not row_shape or None in row_shape:
        raise InputError("its input must have a fixed size for each row")
    width = math.prod(size for size in row_shape if size is not None)
    is_flat = len(row_shape) == 1
    plain: list[Layer] = []
    for layer in layers:
        if not all(np.isfinite(array).all() for array in layer.weights):
            raise InputError(f"layer {show(layer.name)} has weights that are NaN or infinite: its training failed")
        if not is_flat:
            _check_before_flatten(layer, row_shape)
            is_flat = layer.kind == "Flatten"
        plain += _convert(layer, width, keras2)
        if layer.kind == "Dense":
            width = layer.config["units"]
    if not any(isinstance(layer, Dense) for layer in plain):
        raise InputError("it has no Dense layer")
    return [layer for layer in plain if not isinstance(layer, Activate) or layer.activation != "linear"]


def _check_before_flatten(layer: KerasLayer, row_shape: tuple[int | None, ...]) -> None:
    """Refuse a layer that would answer otherwise if the rows were flattened first."""
    config = layer.config
    if layer.kind in _PASSIVE or (layer.kind == "Flatten" and config.get("data_format") != "channels_first"):
        return
    if layer.kind == "Rescaling" and _numbers(config["scale"]).size == _numbers(config.get("offset", 0)).size == 1:
        return
    raise InputError(
        f"layer {show(layer.name)} works on rows of shape {list(row_shape)}. "
        "Only flat rows are read, or a Flatten (channels last) that comes first"
    )


def _convert(layer: KerasLayer, width: int, keras2: bool) -> list[Layer]:
    config = layer.config
    name = show(layer.name)
    weights = list(layer.weights)
    zeros = np.zeros(width, np.float32)

    def per_feature(values: Any) -> Array:
        return np.broadcast_to(_numbers(values), width).copy()

    _check_axis(config, name)
    match layer.kind:
        case "Dense":
            units = config["units"]
            bias = weights[1] if config.get("use_bias", True) else np.zeros(units)
            if weights[0].shape != (width, units) or bias.shape != (units,):
                raise InputError(f"the weights of layer {name} do not fit its {width} inputs and {units} units")
            return [Dense(weights[0], bias, "linear"), _activation(config.get("activation"), name, keras2)]
        case "Normalization":
            if config.get("mean") is None:
                mean, variance = weights[:2]
            else:
                mean = config["mean"]
                variance = config["variance"]
            deviation = np.maximum(np.sqrt(per_feature(variance)), np.float32(_MIN_DEVIATION))
            if config.get("invert"):
                return [Scale(zeros, deviation, per_feature(mean))]
            return [Scale(per_feature(mean), 1 / deviation, zeros)]
        case "Rescaling":
            return [Scale(zeros, per_feature(config["scale"]), per_feature(config.get("offset", 0)))]
        case "BatchNormalization" | "LayerNormalization":
            gamma = per_feature(weights.pop(0) if config.get("scale", True) else 1)
            beta = per_feature(weights.pop(0) if config.get("center", True) else 0)
            epsilon = float(config.get("epsilon", _NORM_EPSILON))
            if layer.kind == "LayerNormalization":
                return [LayerNorm(gamma, beta, epsilon)]
            # As plain arithmetic: onnxruntime's own operator needs cuDNN on a GPU.
            deviation = np.sqrt(per_feature(weights[1]) + np.float32(epsilon))
            return [Scale(per_feature(weights[0]), gamma / deviation, beta)]
        case "PReLU":
            return [ParametricRelu(per_feature(weights[0]))]
    if layer.kind in _ACTIVATIONS:
        return [_activation_layer(layer.kind, config, name, keras2)]
    return []


def _check_axis(config: Config, name: str) -> None:
    if config.get("axis") not in (None, -1, 1, [], [-1], [1], (), (-1,), (1,)) or config.get("rms_scaling"):
        raise InputError(f"layer {name} must work along the features, in the ordinary way")


def _activation(value: Any, name: str, keras2: bool) -> Activate:
    """Read a layer's `activation`: a name, a reference to one of Keras's functions, or an activation layer."""
    if isinstance(value, dict):
        kind = value.get("class_name")
        if kind in _ACTIVATIONS and _is_from_keras(value):
            return _activation_layer(kind, value["config"], name, keras2)
        if kind in (None, "__lambda__"):
            raise InputError(f"layer {name} refers to code (a lambda as its activation), which is never run")
        if kind != "function":
            raise InputError(f"layer {name} has a {show(kind)} as its activation, which is not read")
        if not _is_from_keras(value):
            raise InputError(
                f"layer {name} refers to code (the activation {show(value['config'])}), which is never run"
            )
        value = value["config"]
    if value == "hard_sigmoid" and keras2:
        return Activate("hard_sigmoid", _KERAS2_HARD_SIGMOID_SLOPE)
    if value in _ACTIVATIONS[1:]:  # Keras 2 takes a layer's name for that layer with its defaults.
        return _activation_layer(value, {}, name, keras2)
    value = {None: "linear", "softmax_v2": "softmax"}.get(value, value)
    if value not in get_args(Activation):
        raise InputError(
            f"layer {name} has the activation {show(value)}, not one of {show_all(get_args(Activation), 20)}"
        )
    return Activate(cast(Activation, value))


def _activation_layer(kind: str, config: Config, name: str, keras2: bool) -> Activate:
    _check_axis(config, name)
    match kind:
        case "Activation":
            return _activation(config["activation"], name, keras2)
        case "ReLU":
            if _number(config.get("threshold", 0)):
                raise InputError(f"layer {name} is a ReLU with a threshold, which is not read")
            max_value = config.get("max_value")
            if max_value is not None:
                max_value = _number(max_value)
            return Activate("leaky_relu", _number(config.get("negative_slope", 0)), max_value)
        case "LeakyReLU":
            slope = config.get("negative_slope", config.get("alpha", _LEAKY_RELU_LAYER_SLOPE))
            return Activate("leaky_relu", _number(slope))
        case "ELU":
            return Activate("elu", _number(config.get("alpha", 1)))
    return Activate("softmax")


def _is_from_keras(entry: Config) -> bool:
    """Say whether a class is Keras's own. An .h5 file names no modules."""
    return str(entry.get("module") or "keras").partition(".")[0] in _KERAS_PACKAGES


def _numbers(value: Any) -> Array:
    """Read a number or an array from a description, where Keras may have wrapped it in an object."""
    if isinstance(value, dict):
        value = value.get("config", value)["value"]
    return np.asarray(value, np.float32).ravel()


def _number(value: Any) -> float:
    return float(_numbers(value).item())
