"""A command's output on its way from the node's agent, through the daemon, to a reader. It is never journalled."""

from typing import Literal

from makeway_protocol.records import Record

STDOUT, STDERR = 1, 2


class Output(Record):
    """The result of `read_output`. `unknown` means that the command has not started yet, or that its output is gone."""

    state: Literal["open", "complete", "unknown", "unreachable", "forbidden"]
    pieces: list[tuple[int, bytes]] = []
    """Each with its stream, STDOUT or STDERR."""
    offset: int = 0
    """Where to read on."""
    dropped: int = 0
    """About how many bytes before these are no longer kept. With `complete`, how many the disk did not take."""
    written: int = 0
    """The offset that the command has reached."""


class Query(Record):
    """A `read_output`, as the agent gets it."""

    ticket: int
    user: str | None
    """The reader, who must be the owner. None for an administrator."""
    job: str
    allocation: int
    started: float | None
    offset: int
