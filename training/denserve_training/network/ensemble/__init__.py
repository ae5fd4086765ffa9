"""The default network: how it reads a row, its layers, and its ONNX graph."""
