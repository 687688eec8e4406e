"""A daemon's log: one line for each event, on standard error."""

import logging
import os
import sys

from fogwalk.errors import plain

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}


class _OneLine(logging.Formatter):
    """Text from a peer or a service cannot forge a line or drive the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        text = plain(super().format(record))
        if "JOURNAL_STREAM" in os.environ:
            return f"<{_PRIORITIES.get(record.levelno, 3)}>{text}"
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname.lower()}: {text}"


def start_logging(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("fogwalk").setLevel(level)
