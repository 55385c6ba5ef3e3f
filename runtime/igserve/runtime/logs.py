"""The log, on the error stream, as text or as a line of JSON for each record."""

import json
import logging
from datetime import UTC, datetime
from typing import NamedTuple


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in getattr(record, "fields", {}).items())
        return f"{self.formatTime(record, '%H:%M:%S')} {record.getMessage()}{fields}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        return json.dumps(line | getattr(record, "fields", {}))


class LogStyle(NamedTuple):
    as_json: bool = False
    level: str = "info"

    def apply(self) -> None:
        handler, log = logging.StreamHandler(), logging.getLogger("igserve")
        handler.setFormatter(_Json() if self.as_json else _Text())
        log.handlers = [handler]
        log.setLevel(self.level.upper())
