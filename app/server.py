"""Runs the service on uvicorn."""

import os

import uvicorn

from app.api.connection import Connection
from app.api.lane import Lane
from app.inference.device import choose_device
from app.settings import PREFIX, Settings
from app.store.layout import Store


def serve(settings: Settings) -> None:
    # Both are found again as the service starts. Failing here gives one line in place of a worker's traceback.
    Store.for_reading(settings.models)
    if settings.device == "cuda":
        choose_device("cuda")
    # Workers are new processes, which read their settings from the environment.
    for name, value in settings.model_dump(exclude_none=True).items():
        os.environ[PREFIX + name.upper()] = ",".join(value) if isinstance(value, list) else str(value)
    uvicorn.run(
        "app.main:app",
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        http=Lane if settings.fast_lane else Connection,
        lifespan="on",
        ws="none",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
