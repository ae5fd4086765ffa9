"""The one path from rows to answers. It knows no socket, path, header or status."""

import os

# onnxruntime reads this once, as it is imported. Every import of it is inside this package.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
