"""The daemon's log, on standard error. Pass users' text with `logger.bind`, never in the message."""

import sys
from typing import TYPE_CHECKING

from loguru import logger

from makeway_daemon.config import LogFormat
from makeway_daemon.service.log_lines import render

if TYPE_CHECKING:
    from loguru import Message


def set_up(log_format: LogFormat) -> None:
    def write(message: "Message") -> None:
        record = message.record
        text, fields = record["message"], record["extra"]
        if not fields.get("rendered"):
            text = render(log_format, record["time"].timestamp(), record["level"].name, text, fields)
        sys.stderr.write(text)
        sys.stderr.flush()

    logger.remove()
    logger.add(write, level="INFO", format="{message}")


def relay(lines: str) -> None:
    """A worker renders a whole batch of lines, since a call for each of 20,000 victims would stall the front."""
    logger.bind(rendered=True).info(lines)
