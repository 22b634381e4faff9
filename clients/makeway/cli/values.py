"""Reads the values of flags: resources, ports and KEY=VALUE pairs."""

import re
from collections.abc import Iterable

from makeway_protocol.errors import Invalid, shown
from makeway_protocol.quantities import parse_quantity


def parse_pairs(flag: str, texts: Iterable[str], expected: str, default: str | None = None) -> dict[str, str]:
    """From repeats of a flag, each KEY=VALUE or several joined by commas. A bare KEY has the `default`."""
    pairs: dict[str, str] = {}
    for text in texts:
        for part in text.split(","):
            key, equals, value = (piece.strip() for piece in part.partition("="))
            if not key or not (equals or default is not None):
                raise Invalid(f"{flag} is {shown(text)}: expected {expected}")
            if key in pairs:
                raise Invalid(f"{flag} has {shown(key)} twice: expected it once")
            pairs[key] = value if equals or default is None else default
    return pairs


def parse_resource_flags(texts: Iterable[str], **named: str | None) -> dict[str, str]:
    """From --resources, and from flags that are `named` after a resource, such as --cpu."""
    resources = parse_pairs("--resources", texts, "NAME=QUANTITY, as in cpu=8,memory=32Gi")
    fields = {name: f"{name} in --resources" for name in resources}
    for name, value in named.items():
        if value is not None:
            if name in resources:
                raise Invalid(f"both --{name} and --resources give {name}: expected one of them")
            resources[name], fields[name] = value, f"--{name}"
    for name, value in resources.items():
        if parse_quantity(name, value, fields[name]) and name == "memory" and not value.strip()[-1].isalpha():
            raise Invalid(f"{fields[name]} is {shown(value)}: expected a size with a unit, such as 512Mi or 4Gi")
    return resources


def parse_number(flag: str, text: str, expected: str, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or int(text) > most:
        raise Invalid(f"{flag} has {shown(text)}: expected {expected}")
    return int(text)


def parse_port(flag: str, text: str) -> int:
    return parse_number(flag, text, "a port number, at most 65535", 65535)
