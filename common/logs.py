"""Structured logs, in which a repeating message is summarised."""

import logging
import sys
from datetime import UTC, datetime

import orjson

WINDOW_SECONDS = 60
BURST = 5
"""How often one template is logged in a window before the rest are only counted."""
EVERY_TIME = {"every_time": True}
"""The `extra` of a line that is never summarised."""


class Summarising(logging.StreamHandler):  # type: ignore[type-arg]
    def __init__(self) -> None:
        super().__init__(sys.stderr)
        self._window_end = 0.0
        self._repeats: dict[tuple[str, str], tuple[int, logging.LogRecord]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if record.created >= self._window_end:
            self._summarise()
            self._window_end = record.created + WINDOW_SECONDS
        if hasattr(record, "every_time"):
            super().emit(record)
            return
        key = (record.name, str(record.msg))
        count = self._repeats[key][0] + 1 if key in self._repeats else 1
        if count <= BURST:
            super().emit(record)
        record.exc_info = record.exc_text = None  # a traceback would keep its frames alive
        self._repeats[key] = (count, record)

    def close(self) -> None:
        self._summarise()
        super().close()

    def _summarise(self) -> None:
        repeats, self._repeats = self._repeats, {}
        for count, last in repeats.values():
            if count > BURST:
                last.msg, last.args = "%d more like this: %s", (count - BURST, last.getMessage())
                super().emit(last)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(entry).decode()


def set_up_logging(level: str, *, as_json: bool) -> None:
    handler = Summarising()
    plain = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S")
    handler.setFormatter(JsonLines() if as_json else plain)
    # Libraries stay at warnings: below that, httpx logs URLs, and a channel's URL is a secret.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("checker", "common", "farcheck", "scheduler"):
        logging.getLogger(package).setLevel(level.upper())
