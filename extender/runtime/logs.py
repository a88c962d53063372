"""Structured logs. Pass fields as `log.info("bound", extra={"pod": ...})`."""

import logging
from datetime import UTC, datetime
from typing import Any, Literal

import orjson

from extender.runtime.settings import Section

_BUILT_IN = {*logging.makeLogRecord({}).__dict__, "message", "asctime", "color_message"}


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe message that is logged."""
    format: Literal["json", "text"] = "json"
    """One JSON object per line, or plain text."""


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {key: value for key, value in record.__dict__.items() if key not in _BUILT_IN}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(line, default=str, option=orjson.OPT_NON_STR_KEYS).decode()


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        fields = (f"{key}={value!r}" for key, value in _fields(record).items())
        return " ".join([self.formatTime(record), record.levelname, record.message, *fields])


def configure_logs(settings: LogSettings) -> None:
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None  # The logging manual's way to skip the search for the caller.
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if settings.format == "json" else _TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("extender").setLevel(settings.level.upper())
