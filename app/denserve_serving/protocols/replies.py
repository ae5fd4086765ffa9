"""A reply, and the one place where an error becomes a status and a body."""

import json
import logging

from msgspec import Struct

from denserve_serving import errors

RequestHeaders = dict[bytes, bytes]
Headers = list[tuple[bytes, bytes]]

JSON: Headers = [(b"content-type", b"application/json")]
logger = logging.getLogger("denserve")

RETRY_SECONDS = 1
_HEADERS = {401: [*JSON, (b"www-authenticate", b"Bearer")], 503: [*JSON, (b"retry-after", b"%d" % RETRY_SECONDS)]}
_STATUSES: list[tuple[type[Exception], int]] = [
    (errors.UnreadableError, 400),
    (errors.UnauthorizedError, 401),
    (errors.ForbiddenError, 403),
    (errors.NotFoundError, 404),
    (errors.TooLargeError, 413),
    (errors.InputError, 422),
    (errors.DenserveError, 503),
]


class Reply(Struct):
    status: int
    headers: Headers  # Replies share these lists, so replace one rather than change it.
    body: bytes
    error_code: str = ""
    request_id: bytes | None = None


def error_reply(error: Exception, invalid_status: int = 422) -> Reply:
    """Turn an error into a reply. `invalid_status` is the protocol's status for input that is readable, but wrong."""
    if not isinstance(error, errors.DenserveError):
        logger.error("a request failed unexpectedly", exc_info=error)
        return Reply(500, JSON, error_body("the service failed; its log has the cause", "internal"), "internal")
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    if status == 422:
        status = invalid_status
    return Reply(status, _HEADERS.get(status, JSON), error_body(str(error), error.code), error.code)


def error_body(message: str, code: str) -> bytes:
    return json.dumps({"error": message, "code": code}).encode()
