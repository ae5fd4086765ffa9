"""MLServer with onnxruntime: `python mlserver_server.py STORE PORT`.

Inference runs in its own process and its access log is off, which is its fastest setting on one core.
"""

import asyncio
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.settings import ModelParameters
from mlserver.types import InferenceRequest, InferenceResponse


class OnnxModel(MLModel):
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            self.settings.parameters.uri, options, providers=["CPUExecutionProvider"]
        )
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        rows = NumpyCodec.decode_input(payload.inputs[0]).astype(np.float32, copy=False)
        output = NumpyCodec.encode_output("probabilities", self.session.run(None, {"rows": rows})[0])
        return InferenceResponse(model_name=self.name, outputs=[output])


async def serve(store: Path, port: int) -> None:
    settings = Settings(host="127.0.0.1", http_port=port, grpc_port=0, metrics_port=0, parallel_workers=0, debug=False)
    models = [
        ModelSettings(name=file.parents[1].name, implementation=OnnxModel, parameters=ModelParameters(uri=str(file)))
        for file in store.glob("*/1/model.onnx")
    ]
    await MLServer(settings).start(models)


if __name__ == "__main__":
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    asyncio.run(serve(Path(sys.argv[1]), int(sys.argv[2])))
