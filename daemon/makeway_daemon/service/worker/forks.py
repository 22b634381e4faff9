"""Slow work on a copy of the scheduler. A fork is an exact copy, and the partition carries on meanwhile."""

import ctypes
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import NamedTuple, NoReturn

from makeway_daemon.service import link

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int) -> None:
    """Elsewhere than on Linux a child ends when it next uses its link to the parent."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


class Errand(NamedTuple):
    produce: Callable[[], Iterable[bytes]]
    """Runs in the copy."""
    on_piece: Callable[[bytes], None]
    on_end: Callable[[str | None], None]
    """Gets None, or what went wrong."""


class _Child:
    def __init__(self, pid: int, errand: Errand) -> None:
        self.pid = pid
        self.errand = errand
        self.reader = link.FrameReader[tuple[bytes | None, str | None]](tuple[bytes | None, str | None])
        self.trace: str | None = None


class Forks:
    def __init__(self, poll: "select.poll") -> None:
        self._poll = poll
        self._children: dict[int, _Child] = {}

    def start(self, errand: Errand) -> None:
        parent = os.getpid()
        reading, writing = os.pipe()
        try:
            pid = os.fork()
        except OSError as error:
            os.close(reading)
            os.close(writing)
            errand.on_end(f"cannot fork: {error.strerror}")
            return
        if pid == 0:
            _run_child(parent, writing, errand.produce)
        os.close(writing)
        self._children[reading] = _Child(pid, errand)
        self._poll.register(reading, select.POLLIN)

    def read(self, descriptor: int) -> None:
        child = self._children[descriptor]
        if data := os.read(descriptor, 2**16):
            for piece, trace in child.reader.feed(data):
                child.trace = trace
                if piece is not None:
                    child.errand.on_piece(piece)
            return
        self._poll.unregister(descriptor)
        os.close(descriptor)
        del self._children[descriptor]
        status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        child.errand.on_end(child.trace or f"its process ended with status {status}" if status else None)


def _run_child(parent: int, pipe: int, produce: Callable[[], Iterable[bytes]]) -> NoReturn:
    """Never returns or unwinds: the journal's connection belongs to the parent, and must not even be closed here."""
    status = 1
    try:
        die_with_parent(parent)
        os.closerange(3, pipe)
        os.closerange(pipe + 1, pipe + 256)
        os.nice(5)
        with open(pipe, "wb", closefd=False) as output:
            try:
                output.writelines(link.frame((piece, None)) for piece in produce())
                status = 0
            except Exception:
                output.write(link.frame((None, traceback.format_exc())))
    finally:
        os._exit(status)
