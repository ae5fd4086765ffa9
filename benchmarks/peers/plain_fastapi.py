"""The FastAPI app that one would write by hand: `python plain_fastapi.py STORE PORT`.

It takes each speed-up that keeps it plain: `async def` (no thread pool), a typed reply (which pydantic serialises
in Rust), uvloop, httptools, no access log, and one onnxruntime thread for its one core.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Question(BaseModel):
    model: str
    instances: list[list[float]]


class Answer(BaseModel):
    predictions: list[int]
    probabilities: list[float]


def create_app(store: Path) -> FastAPI:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    sessions = {
        file.parents[1].name: onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        for file in store.glob("*/1/model.onnx")
    }
    app = FastAPI(telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False})

    @app.post("/predict")
    async def predict(question: Question) -> Answer:
        rows = np.array(question.instances, np.float32)
        probabilities = sessions[question.model].run(None, {"rows": rows})[0][:, 0]
        return Answer(predictions=(probabilities >= 0.5).astype(int).tolist(), probabilities=probabilities.tolist())

    return app


if __name__ == "__main__":
    uvicorn.run(
        create_app(Path(sys.argv[1])),
        host="127.0.0.1",
        port=int(sys.argv[2]),
        loop="uvloop",
        http="httptools",
        ws="none",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
