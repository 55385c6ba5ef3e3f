"""The log, on the error stream, as text or as a line of JSON for each record."""

import json
import logging
import re
import traceback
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


def stacks_of(error: BaseException) -> str:
    """The type and stack of an error and its causes. Their messages are left out, as they may quote a request."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    return "caused by ".join(f"{type(each).__name__}\n{_stack_of(each)}" for each in chain)


def _stack_of(error: BaseException) -> str:
    if type(error).__name__ == "_RemoteTraceback":  # a parsing process's stack, which comes as text
        return "".join(re.findall(r'(?m)^  File "[^"]+", line \d+, in \S+\n', str(error)))
    return "".join(traceback.format_tb(error.__traceback__))
