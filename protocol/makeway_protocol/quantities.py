"""Amounts of resources. Inside they are whole thousandths, so that arithmetic is exact."""

import re
from collections.abc import Mapping
from fractions import Fraction

from makeway_protocol import limits
from makeway_protocol.errors import Invalid, shown

Quantity = int | float | str
Number = int | float
WHOLE = 1000
_LARGEST_INTEGER = 2**63 * WHOLE  # that msgpack can carry

_QUANTITY = re.compile(
    r"\+?(?P<number>(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,3})?)\s?(?P<unit>[a-zA-Z]{0,3})"
)
_UNITS = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgtpe", 1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}


def parse_quantity(resource: str, value: Quantity, field: str | None = None, most: int = limits.QUANTITY) -> int:
    """Thousandths, from a number or a string such as "500m", "4Gi", "4 GiB" or "4GB"."""

    def refuse(expected: str) -> Invalid:
        field_name = field or resource
        return Invalid(f"{field_name} is {shown(value)}: expected {expected}", {"field": field_name})

    if type(value) is int and 0 <= value <= most:
        return value * WHOLE
    match = _QUANTITY.fullmatch(str(value).strip())
    if match is None or match["unit"].lower() not in _UNITS:
        example = {"cpu": '"500m"', "memory": '"4Gi"'}.get(resource, '"500m" or "4Gi"')
        raise refuse(f"a number that is not negative, or a quantity such as {example}")
    if match["unit"] == "m" and resource == "memory":
        raise refuse(f'a size such as "{match["number"]}Mi"; "m" means thousandths of a byte')
    exact = Fraction(match["number"]) * (1 if match["unit"] == "m" else WHOLE * _UNITS[match["unit"].lower()])
    if exact > most * WHOLE:
        raise refuse(f"at most {most:.0e}")
    if exact and not round(exact):
        raise refuse("0, or at least 0.001")
    return round(exact)


def parse_resources(
    table: Mapping[str, Quantity], field: str = "resources", most: int = limits.QUANTITY
) -> dict[str, int]:
    return {name: parse_quantity(name, value, f"{field}.{name}", most) for name, value in table.items()}


def to_number(thousandths: int) -> Number:
    is_whole = not thousandths % WHOLE and thousandths < _LARGEST_INTEGER
    return thousandths // WHOLE if is_whole else thousandths / WHOLE


def to_numbers(amounts: Mapping[str, int]) -> dict[str, Number]:
    """Amounts as they are published: plain numbers, with zeros left out."""
    return {name: to_number(amount) for name, amount in amounts.items() if amount}


def format_quantity(resource: str, number: Number) -> str:
    """A published amount, for people."""
    if resource == "memory":
        for power, unit in ((5, "Pi"), (4, "Ti"), (3, "Gi"), (2, "Mi"), (1, "Ki")):
            if number >= 1024**power:
                return f"{round(number / 1024**power, 2):g}{unit}"
    return f"{number:.3f}".rstrip("0").rstrip(".")


def format_resources(resources: Mapping[str, Number]) -> str:
    return ",".join(f"{name}={format_quantity(name, number)}" for name, number in resources.items())
