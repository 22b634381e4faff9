"""Turns plain data into typed messages, with errors that name the field, the value and what was expected."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from makeway_protocol.errors import Invalid, shown, suggestion

T = TypeVar("T")

_STEP = re.compile(r"\.(\w+)|\[(\d+|\.\.\.)\]")
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "a string",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


def convert(data: object, kind: type[T], where: str = "") -> T:
    """`data` as a `kind`, or Invalid. `where` is the path of `data` in whatever the user wrote."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise _explain(str(error), data, inspect.type_info(kind), where) from None


def _explain(message: str, data: Any, kind: Any, where: str) -> Invalid:
    complaint, _, location = message.rpartition(" - at `") if " - at `" in message else (message, "", "")
    for attribute, position in _STEP.findall(location):
        kind = _plain(kind)
        if attribute:
            data, where = data[attribute], f"{where}.{attribute}"
            kind = next(field.type for field in kind.fields if field.encode_name == attribute)
        elif position != "...":
            data, where = data[int(position)], f"{where}[{position}]"
            kind = kind.item_types[int(position)] if isinstance(kind, inspect.TupleType) else kind.item_type
        else:
            break  # msgspec does not say which entry of a table is wrong, so the message shows the table
    field = where.lstrip(".")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", complaint, re.DOTALL):
        known = [entry.encode_name for entry in getattr(_plain(kind), "fields", ())]
        hint = suggestion(unknown[1], known) or f"; expected one of {', '.join(known)}"
        text = f"unknown key {shown(unknown[1])}{f' in {field}' if field else ''}{hint}"
    elif missing := re.fullmatch(r"Object missing required field `(.*)`", complaint):
        field = f"{field}.{missing[1]}".lstrip(".")
        text = f"{field} is missing"
    else:
        text = f"{field or 'the input'} is {shown(data)}: expected {_expectation(complaint, _plain(kind))}"
    return Invalid(text, {"field": field})


def _plain(kind: Any) -> Any:
    """The type without its annotations, and without None or a shorthand string as alternatives."""
    if isinstance(kind, inspect.UnionType):
        kind = next(
            (one for one in kind.types if isinstance(one, inspect.StructType)),
            kind.types[0],
        )
    return _plain(kind.type) if isinstance(kind, inspect.Metadata) else kind


def _expectation(complaint: str, kind: Any) -> str:
    if isinstance(kind, inspect.LiteralType):
        return " or ".join(map(repr, kind.values))
    if "matching regex" in complaint:
        return "text without control characters"
    wanted = complaint.removeprefix("Expected ").partition(", got ")[0]
    wanted = re.sub(
        r"`([\w |]+)`",
        lambda match: " or ".join(_KINDS.get(name, name) for name in match[1].split(" | ") if name != "null"),
        wanted,
    )
    return wanted.replace(">=", "at least").replace("<=", "at most").replace("number at", "number of at")
