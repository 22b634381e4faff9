"""Turns plain data into typed messages, with errors that name the field, the value and what was expected."""

import re
from itertools import islice
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from makeway_protocol import limits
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
    data, kind, field = _follow(location, data, kind, where)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", complaint, re.DOTALL):
        text = f"unknown key {shown(unknown[1])}{f' in {field}' if field else ''}{_hint(unknown[1], kind)}"
    elif missing := re.fullmatch(r"Object missing required field `(.*)`", complaint):
        field = f"{field}.{missing[1]}".lstrip(".")
        text = f"{field} is missing"
    else:
        each = "each key to be " if location.startswith("key") else ""
        text = f"{field or 'the input'} is {shown(data)}: expected {each}{_expectation(complaint, kind)}"
    return Invalid(text, {"field": field})


def _follow(location: str, data: Any, kind: Any, where: str) -> tuple[Any, Any, str]:
    """The value that msgspec's `location` points to, with its type and its path."""
    annotation = None
    for attribute, position in _STEP.findall(location):
        kind, table_type, annotation = _plain(kind), annotation, None
        if attribute:
            data, where = data[attribute], f"{where}.{attribute}"
            annotation = next(one.type for one in msgspec.structs.fields(kind.cls) if one.encode_name == attribute)
            kind = next(field.type for field in kind.fields if field.encode_name == attribute)
        elif position != "...":
            data, where = data[int(position)], f"{where}[{position}]"
            kind = kind.item_types[int(position)] if isinstance(kind, inspect.TupleType) else kind.item_type
        elif table_type and isinstance(key := _wrong_entry(data, table_type), str):
            data, kind = data[key], kind.value_type
            where += f".{key}" if re.fullmatch(r"[\w/-]{1,60}", key) else f".{shown(key)}"
        else:
            break
    return data, _plain(kind), where.lstrip(".")


def _wrong_entry(table: dict[Any, Any], table_type: Any) -> object:
    """msgspec does not say which it is."""
    for key, value in islice(table.items(), limits.LIST_LENGTH):
        try:
            msgspec.convert({key: value}, table_type)
        except msgspec.ValidationError:
            return key
    return None


def _hint(key: str, kind: Any) -> str:
    fields = getattr(kind, "fields", ())
    for field in fields:
        inner = _plain(getattr(_plain(field.type), "item_type", field.type))
        if any(one.encode_name == key for one in getattr(inner, "fields", ())):
            return f"; it belongs under {field.encode_name}"
    known = [field.encode_name for field in fields]
    return suggestion(key, known) or f"; expected one of {', '.join(known)}"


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
        is_name = r"(?!\\s)" in complaint
        return f"text without control characters{', and with no space at either end' if is_name else ''}"
    if complaint.endswith("of length >= 1"):
        return f"{'a string' if '`str`' in complaint else 'a list'} that is not empty"
    wanted = complaint.removeprefix("Expected ").partition(", got ")[0].replace("int | float", "float")
    wanted = re.sub(
        r"`([\w |]+)`",
        lambda match: " or ".join(_KINDS.get(name, name) for name in match[1].split(" | ") if name != "null"),
        wanted,
    )
    return wanted.replace(">=", "at least").replace("<=", "at most").replace("number at", "number of at")
