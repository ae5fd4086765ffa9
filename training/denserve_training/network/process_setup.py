"""Process-wide settings for TensorFlow. They are for the command line: a caller's own process keeps its own."""

import logging
import os

from denserve_serving.cpus import usable_cpus


def configure_tensorflow_process() -> None:
    """Make TensorFlow quiet, and make it give the same model from the same seed. Call it before TensorFlow loads."""
    os.environ.update(
        KERAS_BACKEND="tensorflow",
        TF_CPP_MIN_LOG_LEVEL="3",
        # oneDNN and threads each change the order of a sum, and a small network gains nothing from them.
        TF_ENABLE_ONEDNN_OPTS="0",
        TF_NUM_INTRAOP_THREADS="1",
        TF_NUM_INTEROP_THREADS=str(usable_cpus()),  # Each of the fits that run side by side takes one.
        # Training runs on the CPU, but a GPU build would still reserve all the memory of any GPU that it sees.
        TF_FORCE_GPU_ALLOW_GROWTH="true",
    )
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
