"""A daemon's log: one line for each event, on standard error."""

import logging
import os
import re
import sys

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}
#: What the loop logs when a write, ours or aiomqtt's, races with a connection's end. The end itself
#: is handled and logged where it matters.
_LATE_WRITE = re.compile(r"SSL connection is closed|Exception in callback .*Loop\.add_writer")


class _OneLine(logging.Formatter):
    """Text from a peer or a service cannot forge a line or drive the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in super().format(record))
        if "JOURNAL_STREAM" in os.environ:
            return f"<{_PRIORITIES.get(record.levelno, 3)}>{text}"
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname.lower()}: {text}"


def start_logging(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OneLine())
    handler.addFilter(lambda record: not _LATE_WRITE.match(str(record.msg)))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("fogwalk").setLevel(level)
