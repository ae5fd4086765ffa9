"""Inflates a request's body, no further than the size limit."""

import gzip
import io
import zlib

from denserve_serving.errors import UnreadableError, show


def inflate(body: bytes, encoding: bytes, limit: int) -> bytes | None:
    """Return the inflated body, or None if it inflates past `limit`."""
    name = encoding.decode("latin-1").strip().lower()
    try:
        if name in ("gzip", "x-gzip"):
            data = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
            whole = True
        elif name == "deflate":
            stream = zlib.decompressobj()
            data = stream.decompress(body, limit + 1)
            whole = stream.eof and not stream.unused_data
        elif name in ("identity", ""):
            data = body
            whole = True
        else:
            raise UnreadableError(
                f"Content-Encoding {show(name)} is not supported: use gzip or deflate", "bad_encoding"
            )
    except OSError, EOFError, zlib.error:
        data = b""
        whole = False
    if len(data) > limit:
        return None
    if not whole:
        raise UnreadableError(f"the body is not valid {name} data", "bad_encoding")
    return data
