"""`uvicorn app.main:app` serves the store, with settings from DENSERVE_* variables."""

from app.api.service import Service
from app.logs import start_logging
from app.settings import Settings

start_logging()
app = Service(Settings())
