"""Takes outcomes over HTTP into their model's inbox. It belongs to the event loop's thread."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from denserve_serving.budget import SMALL_BYTES, Budget
from denserve_serving.errors import TooLargeError, UnavailableError
from denserve_serving.protocols.compression import inflate
from denserve_serving.protocols.outcomes import OutcomeReader, read_request
from denserve_serving.scheduling.catalog import Catalog
from denserve_serving.settings import Settings
from denserve_serving.store.outcome_folder import OutcomeFolder

# As Python values, outcomes take ten times their size. This holds the usual limit of rows with room to spare.
MAX_BODY_BYTES = 16 << 20


class OutcomeReceiver:
    def __init__(self, log: Path, settings: Settings, budget: Budget) -> None:
        self._log = log
        self._max_rows = settings.max_rows
        self._max_bytes = min(MAX_BODY_BYTES, settings.max_body_bytes)
        self._budget = budget
        # With one thread, only one body at a time is inflated or parsed.
        self._thread = ThreadPoolExecutor(1, "denserve-outcomes")

    async def receive(self, chunks: AsyncIterator[bytes], encoding: bytes, catalog: Catalog) -> tuple[str, int]:
        """Keep all of a request's outcomes or none, and return their model's name and their count."""
        body = bytearray()
        try:
            async for chunk in chunks:
                size = len(body) + len(chunk)
                if size > self._max_bytes:
                    raise self._too_large()
                self._budget.check(max(size, SMALL_BYTES + 1), len(body))  # Many small ones may wait for a slow disk.
                self._budget.request_bytes += len(chunk)
                body += chunk
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._keep, body, encoding, catalog)
        finally:
            self._budget.request_bytes -= len(body)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _keep(self, body: bytearray, encoding: bytes, catalog: Catalog) -> tuple[str, int]:
        text = inflate(bytes(body), encoding, self._max_bytes)
        if text is None:
            raise self._too_large()
        name, sent = read_request(text, self._max_rows)
        entry = catalog.entry(name)
        if entry.live is None:
            raise entry.unavailable()
        outcomes = OutcomeReader(entry.name, entry.live.model.manifest).read_all(sent)
        try:
            OutcomeFolder(self._log, entry.name).receive(outcomes)
        except OSError as error:
            raise UnavailableError(f"the outcomes cannot be written: {error.strerror}", "not_written") from None
        return entry.name, len(outcomes)

    def _too_large(self) -> TooLargeError:
        return TooLargeError(f"the body is over the limit of {self._max_bytes:,} bytes", "body_too_large")
