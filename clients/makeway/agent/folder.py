"""One allocation's folder: all that the agent and the supervisor share, so that either may outlive the other."""

import struct
import time
from enum import IntEnum
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from makeway_protocol.disk import sync

_SECTOR = 512


class Order(Struct):
    """What a supervisor is to run. It reaches the supervisor through memory, and is never on the node's disk."""

    user: str
    command: list[str]
    directory: str
    environment: dict[str, str]
    umask: int
    cpu: float | None
    memory: float | None
    cgroup: str | None
    grace: float
    output_limit: int


Ending = Literal["exited", "told", "lost"]
"""By itself; after the daemon's notice; or through no fault of its own, such as a reboot."""


class Outcome(Struct):
    ending: Ending
    status: int | None = None
    message: str | None = None
    """Goes into events that everyone sees, so it never quotes the command or its directory."""
    unwritten: int = 0
    """Bytes of output that the disk did not take."""


class Word(IntEnum):
    """What the agent tells a supervisor. Each comes with the times for SIGTERM and for SIGKILL."""

    LEASE = 1
    NOTICE = 2


MESSAGE = struct.Struct("=Bdd")


def uptime() -> float:
    """The clock of all deadlines on a node: it cannot be set, and it runs on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def write_durably(path: Path, value: Struct) -> None:
    """All of it or nothing, even across a power cut."""
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.encode(value))
    sync(draft)
    draft.replace(path)
    sync(path.parent)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.line = path / "line"
        """A named pipe. It has a reader for exactly as long as a supervisor lives."""
        self._state = path / "state"

    @property
    def begun(self) -> bool:
        return self._state.exists()

    def begin(self) -> None:
        """Succeeds once only, and before the command starts. It also sets aside the disk space for the outcome."""
        with self._state.open("xb") as file:
            file.write(b" " * _SECTOR)
        for path in (self._state, self.path, self.path.parent):
            sync(path)

    def end(self, outcome: Outcome) -> None:
        with self._state.open("r+b") as file:
            file.write(msgspec.json.encode(outcome).ljust(_SECTOR))
        sync(self._state)

    def outcome(self) -> Outcome | None:
        try:
            return msgspec.json.decode(self._state.read_bytes(), type=Outcome)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
