"""Writes graphs of the default network for the GPU tests, which run where there may be no TensorFlow.

Run it again when the graph's operators change. Each takes two categories of 13 values, a number, and one with gaps.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import denserve

random = np.random.default_rng(0)
shops, brands = random.integers(13, size=(2, 2000))
numbers = random.normal(size=(2, 2000))
effects = random.normal(size=(13, 13))[shops, brands] + numbers[0]
table = pd.DataFrame({"shop": pd.Categorical(shops), "brand": pd.Categorical(brands), "a": numbers[0]})
table["b"] = np.where(numbers[1] > -1, numbers[1], np.nan)
targets = {
    "binary": effects > 0,
    "multiclass": np.digitize(effects, [-1, 1]),
    "counts": random.poisson(np.exp(effects)) / 2,
}
for name, labels in targets.items():
    model = denserve.train(table.assign(y=labels), "y", epochs=5).outcome.model
    Path(__file__).with_name(f"{name}.onnx").write_bytes(model.session.graph)
