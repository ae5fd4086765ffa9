"""Gives a request its id: the caller's own or, where the prediction log is on, a new one."""

import os
import re
from itertools import count

from denserve_serving.protocols.replies import RequestHeaders

_SAFE = re.compile(rb"[ -~]{1,200}")  # To repeat in a header and a log.


class RequestIds:
    def __init__(self, makes_ids: bool) -> None:
        self._prefix = os.urandom(8).hex().encode() if makes_ids else None
        self._numbers = count(1)

    def of(self, headers: RequestHeaders) -> bytes | None:
        identity = headers.get(b"x-request-id")
        if identity is not None and _SAFE.fullmatch(identity):
            return identity
        if self._prefix is None:
            return None
        return b"%b-%d" % (self._prefix, next(self._numbers))
