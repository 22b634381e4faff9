"""Reads a TOML or JSON file that a user wrote."""

import json
import sys
import tomllib
from collections import Counter
from typing import Any

from makeway_protocol import limits
from makeway_protocol.errors import Invalid, LimitExceeded, shown


def file_name(path: str) -> str:
    return "standard input" if path == "-" else path


def read_text(path: str, limit: int = limits.MESSAGE_BYTES) -> str:
    """The text in `path` ("-" is standard input), which is at most `limit` bytes. Raises Invalid, naming the file."""
    name = file_name(path)
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise Invalid(f"cannot read {name}: {error.strerror}") from None
    if len(content) > limit:
        raise LimitExceeded(f"{name} is too large: expected at most {limit / 2**20:g} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Invalid(f"{name} is not UTF-8 text (at byte {error.start}): save it as UTF-8") from None


def read_file(path: str, limit: int = limits.MESSAGE_BYTES) -> Any:
    """The data in a file that `read_text` accepts."""
    text, name = read_text(path, limit), file_name(path)
    # No TOML document starts with a brace, so this settles it for a pipe too.
    is_json = path.lower().endswith(".json") or text.lstrip().startswith("{")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats) if is_json else tomllib.loads(text)
    except ValueError as error:
        raise Invalid(f"{name} is not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    except RecursionError:
        raise Invalid(f"{name} is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {shown(key)} appears twice in one object")
    return table
