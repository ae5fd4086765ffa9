"""Tells a caller that has closed only its sending half from one that has gone.

The two look alike until something is written: then the second answers with a reset. Every reply starts with the "H" of
"HTTP", so that byte can be sent before the rest is known.
"""

import asyncio
import socket
from typing import Any


class HeadStart:
    """Stands in for a transport, and sends the next reply's first byte at once."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._sent_bytes = 1
        transport.write(b"H")

    def write(self, data: bytes) -> None:
        self._transport.write(data[self._sent_bytes :])
        self._sent_bytes = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


def has_gone(transport: asyncio.Transport) -> bool:
    """Return whether the other end has reset the connection. Nothing else would notice, since nothing reads it."""
    return bool(transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
