"""Keras on TensorFlow, imported without its start-up noise. No setting of the process is changed."""

from collections.abc import Iterator
from contextlib import contextmanager

from denserve_serving.errors import DenserveError
from denserve_serving.extras import require_training
from denserve_serving.stderr import captured_stderr

require_training()

# Some of TensorFlow's messages are written before it reads its log level, and others at its first operation.
with captured_stderr():
    import keras
    import tensorflow as tf

    with tf.device("/CPU:0"):
        tf.constant(0)

__all__ = ["float32_on_cpu", "keras", "tf"]


@contextmanager
def float32_on_cpu() -> Iterator[None]:
    """Make and run layers in float32 on the CPU, whatever the caller has chosen for models of their own.

    The dtype policy, device and executor belong to this thread, and are put back. Keras's floatx belongs to the
    process and is left alone, so whatever would take its type from floatx must be given float32.
    """
    if keras.backend.backend() != "tensorflow":
        raise DenserveError(
            f"this needs Keras on TensorFlow, and it runs on {keras.backend.backend()} in this process: "
            "set KERAS_BACKEND=tensorflow before Keras is imported, or use the command line"
        )
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        # The usual executor shares a function's operations among threads, which costs more than most of them do, and
        # can change the order of a sum.
        with tf.device("/CPU:0"), tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            yield
    finally:
        keras.config.set_dtype_policy(policy)
