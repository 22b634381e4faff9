"""One line of the log, readable or JSON. Whatever a value holds, it stays within its field."""

import re
from datetime import datetime
from functools import lru_cache

import msgspec

from makeway_daemon.config import LogFormat
from makeway_protocol.quantities import format_resources

_BARE = re.compile(r"[\w./:@+=,-]+", re.ASCII)


def render(log_format: LogFormat, time: float, level: str, message: str, fields: dict[str, object]) -> str:
    """`message` is the program's own text. What users wrote belongs in `fields`."""
    if log_format == "json":
        return msgspec.json.encode({"time": _stamp(time), "level": level, "message": message} | fields).decode() + "\n"
    pairs = "".join([f" {key}={_value(value)}" for key, value in fields.items()])
    return f"{_stamp(time)} {level:<7} {message}{pairs}\n"


@lru_cache(maxsize=1)
def _stamp(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="milliseconds")


def _value(value: object) -> object:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, dict):
        return _resources(tuple(value.items()))
    return "-" if value is None else value


@lru_cache(maxsize=1024)
def _text(text: str) -> str:
    return text if _BARE.fullmatch(text) else repr(text)


@lru_cache(maxsize=1024)
def _resources(amounts: tuple[tuple[str, float], ...]) -> str:
    return _text(format_resources(dict(amounts)) or "-")
