"""Small pieces of wording for people."""

from collections.abc import Sequence
from unicodedata import combining, east_asian_width

WAITING_FOR = {
    "after": "other jobs must finish first",
    "backoff": "pausing before a retry",
    "gang_incomplete": "the gang has too few members",
    "preempting": "victims are leaving",
    "quota": "at a queue's limit",
    "no_nodes": "there are no nodes",
    "filtered": "no node passes its filters",
    "gang": "no room for the whole gang",
    "capacity": "no room",
}
"""Each `reason` of Blocked, in words."""


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal or start a new line written as an escape."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(items: Sequence[str], total: int) -> str:
    """The first few of `total` things."""
    rest = total - len(items)
    return ", ".join(items) + (f" and {rest:,} more" if rest else "")


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """One printable line a row, with the cells lined up."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]).rstrip()
        for row in cells
    ]


def _width(text: str) -> int:
    """How many cells of a terminal `text` takes."""
    if text.isascii():
        return len(text)
    return sum(0 if combining(character) else 1 + (east_asian_width(character) in "WF") for character in text)
