"""One budget for what a worker holds for requests: bodies, rows, answers, unread replies and the log's queue."""

from denserve_serving.errors import TooLargeError, UnavailableError

DEFAULT_BYTES = 256 << 20
# A request that holds no more than this is outside the budget, so that nothing can crowd it out.
SMALL_BYTES = 1 << 16
# Shares of the budget. Large requests may fill only a part of it, which leaves room for the others.
_LARGE_REQUEST = 1 / 32
_FOR_LARGE_REQUESTS = 3 / 4
_FOR_THE_LOG = 1 / 2
_NEARLY_IDLE = 1 / 16


class Budget:
    """It belongs to the event loop's thread."""

    def __init__(self, max_bytes: int = DEFAULT_BYTES) -> None:
        self.request_bytes = 0
        self.log_bytes = 0
        self._max_bytes = max_bytes
        self._max_answer_bytes = int(_FOR_LARGE_REQUESTS * max(max_bytes, DEFAULT_BYTES))

    @property
    def held_bytes(self) -> int:
        return self.request_bytes + self.log_bytes

    def check(self, size: int, held: int = 0) -> None:
        """Raise unless a request that holds `held` bytes may hold `size`. One that is nearly alone always may."""
        others = self.request_bytes - held
        if size <= max(SMALL_BYTES, held) or others <= _NEARLY_IDLE * self._max_bytes:
            return
        limit: float = self._max_bytes
        if size > _LARGE_REQUEST * self._max_bytes:
            limit *= _FOR_LARGE_REQUESTS
        if others + self.log_bytes + size > limit:
            raise UnavailableError("too many large requests are in flight: try again shortly", "overloaded")

    def check_answers(self, count: int, bytes_each: int) -> None:
        """Refuse rows whose answers alone would take too much."""
        if count * bytes_each > self._max_answer_bytes:
            raise TooLargeError(
                f"the answers to {count:,} rows would take over {self._max_answer_bytes:,} bytes: "
                f"send this model at most {self._max_answer_bytes // bytes_each:,} rows at a time",
                "reply_too_large",
            )

    def take_for_log(self, size: int) -> bool:
        """Count `size` bytes as waiting to be logged, and return True, if the log has any room left."""
        if self.log_bytes > _FOR_THE_LOG * self._max_bytes:
            return False
        self.log_bytes += size
        return True

    def release_from_log(self, size: int) -> None:
        self.log_bytes -= size
