"""One Keras network and its optimizer, stepped through many batches in a single TensorFlow call.

`model.fit` spends most of its time on a small network in Python, between batches.
"""

from typing import Any

import numpy as np

from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Task
from denserve_training.fitting.listed.hyperparameters import Hyperparameters
from denserve_training.network.layers import Dense
from denserve_training.network.quiet_keras import keras, tf

_OPTIMIZERS = {
    "adamw": keras.optimizers.Adam,  # With no weight decay, the two are one.
    "adam": keras.optimizers.Adam,
    "sgd": keras.optimizers.SGD,
    "rmsprop": keras.optimizers.RMSprop,
}
_WARM_UP_SHARE = 0.05


class Learner:
    """Make and use it inside `float32_on_cpu`."""

    def __init__(self, settings: Hyperparameters, task: Task, width: int, frozen: int) -> None:
        """Build a network that ends in logits. Its first `frozen` layers do not learn."""
        self._objective = settings.loss or task
        self._dense = _dense_layers(settings, frozen)
        self._network = keras.Sequential([keras.Input((width,), dtype="float32"), *self._dense])
        self._dropout = settings.dropout
        self._peak_rate = settings.learning_rate
        self._last_step = tf.Variable(1, dtype=tf.float32)
        self._seed = tf.Variable(0, dtype=tf.int64)
        self._optimizer = _OPTIMIZERS[settings.optimizer](self._learning_rate)
        self._optimizer.build(self._network.trainable_variables)
        self._variables = [*self._network.variables, *self._optimizer.variables, self._seed, self._last_step]
        self._blank = self.state()
        inputs = tf.TensorSpec([None, width])
        targets = tf.TensorSpec([None, 2])  # Each row's label, and its weight.
        batches = tf.TensorSpec([None, None], tf.int32)
        self._learn = tf.function(self._steps, input_signature=[inputs, targets, batches], autograph=False)
        self._validate = tf.function(self._loss, input_signature=[inputs, targets], autograph=False)

    def reset(self, random: np.random.Generator, output_bias: Array, restored: list[Dense], steps: int) -> None:
        """Start a fit of so many steps from new weights. The first layers take those of `restored`."""
        self.restore(self._blank)
        self._last_step.assign(max(1, steps))
        for index, layer in enumerate(self._dense):
            inputs, units = layer.kernel.shape
            limit = (6 / (inputs + units)) ** 0.5  # Glorot's.
            weights = random.uniform(-limit, limit, (inputs, units))
            if index < len(restored):
                weights[: len(restored[index].weights)] = restored[index].weights
                layer.set_weights([weights, restored[index].bias])
            elif layer is self._dense[-1]:
                layer.set_weights([weights, output_bias])
            else:
                layer.set_weights([weights, np.zeros(units)])
        self._seed.assign(random.integers(2**31))

    def learn(self, inputs: Any, targets: Any, batches: Array) -> float:
        """Take a step for each row of `batches`, which indexes the other two, and return the sum of the losses."""
        return float(self._learn(inputs, targets, batches.astype(np.int32)))

    def loss(self, inputs: Any, targets: Any) -> float:
        return float(self._validate(inputs, targets))

    def weights(self) -> list[Array]:
        """Return each layer's weights, then its bias."""
        return [variable.numpy() for layer in self._dense for variable in (layer.kernel, layer.bias)]

    def state(self) -> list[Array]:
        """Return all that the next step depends on: weights, dropout's seed, and the optimizer's moments and step."""
        return [variable.numpy() for variable in self._variables]

    def restore(self, state: list[Array]) -> None:
        for variable, value in zip(self._variables, state, strict=True):
            variable.assign(value)

    def _progress(self) -> Any:
        return tf.cast(self._optimizer.iterations, tf.float32) / self._last_step

    def _learning_rate(self) -> Any:
        """Rise from a tenth of the peak in a short warm-up, and then fall to zero along a cosine."""
        progress = self._progress()
        rising = 0.1 + 0.9 * progress / _WARM_UP_SHARE
        falling = (1 + tf.cos(np.pi * tf.maximum(0.0, progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2
        return self._peak_rate * tf.minimum(rising, falling)

    def _steps(self, inputs: Any, targets: Any, batches: Any) -> Any:
        def step(index: Any, total: Any) -> tuple[Any, Any]:
            return index + 1, total + self._step(tf.gather(inputs, batches[index]), tf.gather(targets, batches[index]))

        return tf.while_loop(lambda index, _: index < tf.shape(batches)[0], step, (0, 0.0), parallel_iterations=1)[1]

    def _step(self, inputs: Any, targets: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = self._loss(inputs, targets, training=True)
        weights = self._network.trainable_variables
        self._optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    def _loss(self, inputs: Any, targets: Any, training: bool = False) -> Any:
        step = tf.cast(self._optimizer.iterations, tf.int64)
        # Dropout fades out over the middle third: held to the end, it keeps a network from fitting clean data closely.
        rate = self._dropout * tf.clip_by_value(2 - 3 * self._progress(), 0, 1)
        for depth, layer in enumerate(self._dense[:-1]):
            inputs = layer(inputs)
            if training and self._dropout:
                chance = tf.random.stateless_uniform(tf.shape(inputs), [self._seed + depth, step])
                inputs *= tf.cast(chance >= rate, tf.float32) / (1 - rate)
        logits = self._dense[-1](inputs)
        labels, weights = tf.unstack(targets, axis=1)
        if self._objective == "binary":
            losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits[:, 0])
        elif self._objective == "multiclass":
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(labels, tf.int32), logits)
        elif self._objective == "squared":
            losses = tf.square(logits[:, 0] - labels)
        elif self._objective == "poisson":  # These two are deviances, which are 0 for a perfect answer.
            losses = 2 * (tf.exp(logits[:, 0]) - labels * (1 + logits[:, 0]) + tf.math.xlogy(labels, labels))
        else:
            root = tf.exp(logits[:, 0] / 2)
            losses = 4 * tf.square(root - tf.sqrt(labels)) / root
        return tf.reduce_mean(weights * losses)


def _dense_layers(settings: Hyperparameters, frozen: int) -> list[Any]:
    # `reset` sets the weights. A random initializer would draw from Python's random numbers, which are the caller's.
    *hidden, output = settings.layers
    layers = []
    for index, shape in enumerate([*hidden, output._replace(activation="linear")]):
        layers.append(
            keras.layers.Dense(shape.units, shape.activation, kernel_initializer="zeros", trainable=index >= frozen)
        )
    return layers
