"""Reads a Keras dense network from elsewhere. Its description is checked before Keras sees the file."""

import json
import zipfile
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from app.errors import InputError, show, show_all
from training.keras_files import PREPARED_INPUT
from training.network import Activate, Activation, Dense, Layer, LayerNorm, Scale
from training.quiet_keras import keras

_ACTIVATION_LAYERS = ("Activation", "ReLU", "LeakyReLU", "ELU", "Softmax")
_LAYERS = ("InputLayer", "Dense", "Normalization", "Rescaling", "BatchNormalization", "LayerNormalization", "Dropout")


def read_keras(path: Path) -> tuple[Any, list[Layer]]:
    """The Keras model, and its layers as plain arrays."""
    try:
        _check_description(_description(path))
        network = keras.saving.load_model(path, compile=False, safe_mode=True)
        if len(network.inputs) != 1 or len(network.outputs) != 1 or len(network.inputs[0].shape) != 2:
            raise InputError("it must have one input, of shape (rows, features), and one output")
        return network, [plain for layer in network.layers for plain in _convert(layer)]
    except InputError as error:
        raise InputError(f"cannot import {path}: {error}") from None
    except Exception as error:
        raise InputError(f"cannot read {path} as a Keras model: {str(error).strip()[:300]}") from None


def _description(path: Path) -> Any:
    """Keras, too, goes by the extension, so this is the description that it will read."""
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("config.json"))
    import h5py

    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise InputError("it holds only weights: save the whole model with model.save")
        return json.loads(file.attrs["model_config"])


def _check_description(model: Any) -> None:
    if model["class_name"] not in ("Sequential", "Functional", "Model"):
        raise InputError(f"it is a {show(model['class_name'])}, and only Sequential and Functional models are read")
    for layer in model["config"]["layers"]:
        kind, name = layer["class_name"], layer["config"].get("name")
        if kind not in (*_LAYERS, *_ACTIVATION_LAYERS):
            raise InputError(f"layer {show(name)} is a {kind}. These are read: {show_all(_LAYERS[1:])} and activations")
        if name == PREPARED_INPUT:
            raise InputError(
                "it is a store's model.keras, which lacks the input preparation: copy the version's folder"
            )
        if len(layer.get("inbound_nodes") or ()) > 1:
            raise InputError(f"layer {show(name)} is used twice, and only a single chain is read")
        if "activation" in layer["config"]:
            _activation(layer["config"]["activation"] or "linear", name)
    _refuse_code(model["config"])


def _refuse_code(value: Any) -> None:
    if isinstance(value, dict):
        package = str(value.get("module") or "keras").partition(".")[0]
        if value.get("class_name") in ("__lambda__", "function") or package not in ("keras", "tf_keras"):
            what = show(value.get("registered_name") or value.get("class_name"))
            raise InputError(f"it refers to code ({what}), which is never run")
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _refuse_code(inner)


def _activation(name: Any, layer: str) -> Activation:
    if name not in get_args(Activation):
        shown = name.get("config") if isinstance(name, dict) else name
        raise InputError(
            f"layer {show(layer)} has the activation {show(shown)}, not one of {show_all(get_args(Activation), 20)}"
        )
    return cast(Activation, name)


def _convert(layer: Any) -> list[Layer]:
    kind, config = type(layer).__name__, layer.get_config()

    def array(value: Any, default: float = 0) -> Any:
        return np.ravel(np.array(default if value is None else keras.ops.convert_to_numpy(value), np.float32))

    if config.get("axis") not in (None, -1, 1, [-1], [1], (-1,), (1,)) or config.get("rms_scaling"):
        raise InputError(f"layer {show(layer.name)} must work along the features, in the ordinary way")
    match kind:
        case "Dense":
            bias = array(layer.bias) if layer.use_bias else np.zeros(layer.units, np.float32)
            return [
                Dense(keras.ops.convert_to_numpy(layer.kernel), bias, _activation(config["activation"], layer.name))
            ]
        case "Normalization":
            mean, deviation = array(layer.mean), np.maximum(np.sqrt(array(layer.variance)), keras.config.epsilon())
            return [Scale(array(0), deviation, mean) if layer.invert else Scale(mean, 1 / deviation, array(0))]
        case "Rescaling":
            return [Scale(array(0), array(layer.scale), array(layer.offset))]
        case "BatchNormalization":  # As plain arithmetic: onnxruntime's own operator needs cuDNN on a GPU.
            factor = array(layer.gamma, 1) / np.sqrt(array(layer.moving_variance) + np.float32(layer.epsilon))
            return [Scale(array(layer.moving_mean), factor, array(layer.beta))]
        case "LayerNormalization":
            ones = np.ones(layer.output.shape[-1], np.float32)
            return [LayerNorm(array(layer.gamma, 1) * ones, array(layer.beta) * ones, layer.epsilon)]
        case "Activation":
            return [Activate(_activation(config["activation"], layer.name))]
        case "ReLU" if not layer.threshold:
            return [Activate("leaky_relu", float(layer.negative_slope), layer.max_value)]
        case "LeakyReLU":
            return [Activate("leaky_relu", float(layer.negative_slope))]
        case "ELU":
            return [Activate("elu", float(layer.alpha))]
        case "Softmax":
            return [Activate("softmax")]
        case "InputLayer" | "Dropout":
            return []
    raise InputError(f"layer {show(layer.name)} is a {kind} with settings that cannot be exported")
