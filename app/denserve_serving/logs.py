"""The service's log, on standard error. Messages hold no feature value and no key."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from denserve_serving.settings import Settings


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": time,
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={json.dumps(value)}" for name, value in getattr(record, "fields", {}).items())
        return f"{record.levelname}: {record.message}{fields}"


def log_config(
    settings: Settings, loggers: tuple[str, ...] = ("denserve", "uvicorn", "opentelemetry")
) -> dict[str, Any]:
    """Return a configuration for `logging.config.dictConfig`."""
    formatter = "TextFormatter"
    if settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty()):
        formatter = "JsonFormatter"
    levels = {name: "ERROR" if name == "opentelemetry" else "INFO" for name in loggers}  # It warns at every retry.
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"denserve": {"()": f"{__name__}.{formatter}"}},
        "handlers": {"denserve": {"class": "logging.StreamHandler", "formatter": "denserve"}},
        "loggers": {name: {"handlers": ["denserve"], "level": levels[name], "propagate": False} for name in loggers},
    }
