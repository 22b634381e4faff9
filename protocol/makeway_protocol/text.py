"""Small pieces of wording for people."""

from collections.abc import Sequence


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
