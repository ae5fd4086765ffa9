"""LightGBM or CatBoost behind mosec, for named rows: `python boosting_server.py STORE PORT BATCH LIBRARY`.

A BATCH of 1 turns batching off, and otherwise a batch waits up to 1 ms. It checks nothing in a row.
"""

import json
import math
import sys
from operator import itemgetter
from pathlib import Path

import numpy as np
import orjson
from mosec import Server, Worker

FOLDER = Path(sys.argv[1], ".peers")
PORT = sys.argv[2]
BATCH = int(sys.argv[3])
LIBRARY = sys.argv[4]
FEATURES = json.loads((FOLDER / "features.json").read_text())  # Each one's categories, or None for a number.


class LightGBM:
    def __init__(self) -> None:
        import lightgbm

        self.booster = lightgbm.Booster(model_file=FOLDER / "lightgbm.txt")
        self.cells = itemgetter(*FEATURES)
        self.codes = [values and {value: code for code, value in enumerate(values)} for values in FEATURES.values()]

    def probabilities(self, rows: list[dict]) -> np.ndarray:
        columns = zip(self.codes, zip(*map(self.cells, rows), strict=True), strict=True)
        encoded = [[codes.get(cell, math.nan) for cell in cells] if codes else cells for codes, cells in columns]
        return self.booster.predict(np.array(encoded, np.float64).T, num_threads=1)


class CatBoost:
    def __init__(self) -> None:
        import catboost

        self.model = catboost.CatBoostClassifier().load_model(FOLDER / "catboost.cbm")
        self.cells = itemgetter(*FEATURES)

    def probabilities(self, rows: list[dict]) -> np.ndarray:
        filled = [
            cells if None not in cells else ["" if cell is None else cell for cell in cells]
            for cells in map(self.cells, rows)
        ]
        return np.ascontiguousarray(self.model.predict_proba(filled, thread_count=1)[:, 1])


class Predictor(Worker):
    def __init__(self) -> None:
        super().__init__()
        self.model = {"lightgbm": LightGBM, "catboost": CatBoost}[LIBRARY]()

    def deserialize(self, data: bytes) -> dict:
        return orjson.loads(data)

    def serialize(self, data: dict) -> bytes:
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)

    def forward(self, data: dict | list[dict]) -> dict | list[dict]:
        requests = [data] if BATCH == 1 else data
        probabilities = self.model.probabilities([row for request in requests for row in request["instances"]])
        predictions = (probabilities >= 0.5).view(np.uint8)
        replies = []
        start = 0
        for request in requests:
            cut = slice(start, start := start + len(request["instances"]))
            replies.append({"predictions": predictions[cut], "probabilities": probabilities[cut]})
        return replies[0] if BATCH == 1 else replies


if __name__ == "__main__":
    sys.argv[5:] = ["--address", "127.0.0.1", "--port", PORT, "--timeout", "20000", "--log-level", "error"]
    server = Server()
    server.append_worker(Predictor, num=1, max_batch_size=BATCH, max_wait_time=1, route="/predict")
    server.run()
