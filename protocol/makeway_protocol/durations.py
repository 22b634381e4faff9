"""Lengths of time: seconds, or strings such as "30s" and "1h30m"."""

import re

from makeway_protocol import limits
from makeway_protocol.errors import Invalid, shown

Duration = int | float | str

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,12})?|\.[0-9]{1,12}"
_PART = re.compile(rf"({_NUMBER}) ?(ms|[wdhms]) ?")
_PARTS = re.compile(rf"(?:{_PART.pattern}){{1,6}}")


def parse_duration(value: Duration, field: str) -> float:
    seconds: float = -1
    if not isinstance(value, str):
        seconds = value
    elif re.fullmatch(_NUMBER, text := value.strip()):
        seconds = float(text)
    elif _PARTS.fullmatch(text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    if not 0 <= seconds <= limits.DURATION:
        expected = 'seconds, or a duration such as "30s" or "1h30m", from 0 to 100 years'
        raise Invalid(f"{field} is {shown(value)}: expected {expected}", {"field": field})
    return float(seconds)


def format_duration(seconds: float) -> str:
    """The two largest units, for people."""
    if seconds < 10:
        return f"{round(max(seconds, 0), 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s")]
    first = next(position for position, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)
