"""Every refusal, as an exception whose `code` is its name on the wire."""

import difflib
from collections.abc import Iterable
from itertools import islice
from typing import Any, ClassVar

_LONGEST_COMPARED = 48
_MOST_COMPARED = 2_000


class MakewayError(Exception):
    """A request that changed nothing, and why."""

    code: ClassVar[str] = "internal"

    def __init__(self, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.details = details or {}

    def to_wire(self) -> tuple[str, str, dict[str, Any]]:
        return self.code, self.message, self.details


class Invalid(MakewayError):
    """The request, config or scenario is malformed."""

    code = "invalid"


class NotFound(MakewayError):
    """No such job, node, queue or partition."""

    code = "not_found"


class Conflict(MakewayError):
    """The request contradicts what is already there."""

    code = "conflict"


class Gap(MakewayError):
    """The events after this cursor are no longer held."""

    code = "gap"


class Forbidden(MakewayError):
    """The caller is known, and may not do this."""

    code = "forbidden"


class Unauthenticated(MakewayError):
    """The connection has no valid token."""

    code = "unauthenticated"


class LimitExceeded(MakewayError):
    """The request is past one of the stated limits."""

    code = "limit"


class Unavailable(MakewayError):
    """The daemon cannot serve this now. The request may be retried."""

    code = "unavailable"


class NotLeader(Unavailable):
    """Another daemon leads the partition. `details["leader"]` is its address."""

    code = "not_leader"


def from_wire(code: str, message: str, details: dict[str, Any] | None) -> MakewayError:
    kinds = (Invalid, NotFound, Conflict, Gap, Forbidden, Unauthenticated, LimitExceeded, Unavailable, NotLeader)
    return next((kind for kind in kinds if kind.code == code), MakewayError)(message, details)


def shown(value: object) -> str:
    """A user's value for a message: escaped, and short however long it was."""
    text = repr(list(value) if isinstance(value, tuple) else value)
    return text if len(text) <= 80 else text[:77] + "..."


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a name that may be misspelt."""
    # The cost of comparing two names grows with the square of their length.
    names = list(islice((name for name in known if len(name) <= _LONGEST_COMPARED), _MOST_COMPARED))
    close = difflib.get_close_matches(word, names, n=1) if len(word) <= _LONGEST_COMPARED else []
    return f"; did you mean {close[0]!r}?" if close else ""
