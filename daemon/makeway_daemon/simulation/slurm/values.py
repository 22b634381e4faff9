"""Values as Slurm writes them."""

import re
from datetime import UTC, datetime
from itertools import product
from math import prod

from makeway_protocol import limits
from makeway_protocol.errors import Invalid, LimitExceeded, shown

_NO_TIME = ("", "unknown", "none")
_NO_LIMIT = ("", "unlimited", "partition_limit", "invalid")
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)([KMGTP]?)", re.IGNORECASE)
_LENGTH = re.compile(r"(?:([0-9]{1,5})-)?(?:([0-9]{1,6}):)?([0-9]{1,2}):([0-9]{2})(?:\.[0-9]+)?")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([1-9][0-9]{0,8}))?)?")
_HOST = r"(?:[^\s\[\],]|\[[^\[\]]*\])+"


def refuse(field: str, text: str, expected: str) -> Invalid:
    return Invalid(f"{field} is {shown(text)}: expected {expected}")


def parse_count(text: str, field: str) -> int:
    """Large counts are abbreviated, as in 1.50K."""
    if not (match := _SIZE.fullmatch(text)) or ("." in text and not match[2]):
        raise refuse(field, text, "a whole number")
    return round(float(match[1]) * (1024 ** ("KMGTP".index(match[2].upper()) + 1) if match[2] else 1))


def parse_bytes(text: str, field: str) -> int:
    """Units are powers of 1024, and a bare number is in megabytes."""
    if not (match := _SIZE.fullmatch(text)):
        raise refuse(field, text, "a size such as 4000M or 16G")
    return parse_count(text if match[2] else f"{text}M", field)


def parse_time(text: str, field: str) -> float | None:
    """sacct gives no time zone, which does not matter to differences unless the clocks change."""
    if text.lower() in _NO_TIME:
        return None
    if re.fullmatch(r"[0-9]{9,10}", text):
        return float(text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise refuse(field, text, "a time such as 2025-03-01T09:30:00 (unset SLURM_TIME_FORMAT)") from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def parse_length(text: str, field: str) -> int | None:
    """Seconds, from Elapsed or Timelimit, or from ElapsedRaw (seconds) or TimelimitRaw (minutes)."""
    if text.lower() in _NO_LIMIT:
        return None
    if field.endswith("Raw"):
        return parse_count(text, field) * (60 if field == "TimelimitRaw" else 1)
    if not (match := _LENGTH.fullmatch(text)):
        raise refuse(field, text, "a length of time such as 1-12:30:00")
    return sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86_400, 3_600, 60, 1), strict=True))


def parse_tres(text: str, field: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in text.split(",")] if text else []
    if not all(name and value for name, _, value in pairs):
        raise refuse(field, text, "a list such as cpu=8,mem=32G,node=1")
    return {name: value for name, _, value in pairs}


def expand_numbers(text: str, field: str) -> list[str]:
    """From "08-11,20" or "0-30:10". Leading zeros are kept."""
    numbers: list[str] = []
    for item in text.split(","):
        if not (match := _RANGE.fullmatch(item)) or int(match[2] or match[1]) < int(match[1]):
            raise refuse(field, text, "numbers and rising ranges, such as 1-4,7")
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        check_size(len(numbers) + len(span), field)
        numbers += [str(number).zfill(len(match[1])) for number in span]
    return numbers


def expand_hosts(text: str, field: str) -> list[str]:
    """From "login,rack[1-2]n[01-16]"."""
    if text and not re.fullmatch(rf"{_HOST}(?:,{_HOST})*", text):
        raise refuse(field, text, "names with ranges in brackets, such as gpu[01-16]")
    hosts: list[str] = []
    for host in re.findall(_HOST, text):
        parts = re.split(r"[\[\]]", host)
        choices = [expand_numbers(part, field) if position % 2 else [part] for position, part in enumerate(parts)]
        check_size(len(hosts) + prod(map(len, choices)), field)
        hosts += map("".join, product(*choices))
    return hosts


def check_size(count: int, field: str) -> None:
    if count > limits.NODES:
        raise LimitExceeded(f"{field} stands for {count:,} names: expected at most {limits.NODES:,}")
