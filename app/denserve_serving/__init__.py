"""The online side: the store, onnxruntime, and the service."""

import sys

if sys.platform == "win32":
    raise ImportError("denserve does not run on Windows itself: use WSL (wsl --install), or Docker")
