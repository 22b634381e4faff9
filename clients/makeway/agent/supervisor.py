"""The parent of one command. It outlives the agent, keeps the output and the exit status, and leaves no process behind.

Run as `python -m makeway.agent.supervisor FOLDER LINE`, with an Order on standard input.
"""

import contextlib
import math
import os
import select
import signal
import sys
import time
from pathlib import Path

import msgspec
import psutil

from makeway.agent.cgroups import Cgroup
from makeway.agent.folder import MESSAGE, Ending, Folder, Order, Outcome, Word, uptime
from makeway.agent.spawn import CANNOT_RUN, Refused, adopt_orphans, spawn
from makeway.agent.spool import LARGEST_PIECE, SpoolWriter

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LONGEST_NAP = 1.0  # poll's clock stands still while the machine sleeps
_LAST_PIECES = 64  # a process outside the job may have been handed the pipe, and write for ever


class Supervisor:
    def __init__(self, folder: Folder, line: int, order: Order) -> None:
        self._line = line
        self._order = order
        self._cgroup = Cgroup(order.cgroup) if order.cgroup else None
        self._spool = SpoolWriter(folder.path, order.output_limit)
        self._streams: dict[int, int] = {}
        self._poll = select.poll()
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_STOP_SIGNALS):
            signal.signal(number, lambda *_: None)
        for descriptor in (line, self._signals):
            self._poll.register(descriptor, select.POLLIN)
        self._pid = 0
        self._status: int | None = None
        self._lease = (math.inf, math.inf)
        self._kill_at = math.inf
        self._stopped: tuple[Ending, str | None] | None = None

    def run(self) -> Outcome:
        self._heed_agent()
        if self._stopped:
            return Outcome(self._stopped[0], None, self._stopped[1])
        try:
            try:
                complaints = self._start()
            except (Refused, OSError) as error:
                reason = f"the node cannot start it: {error.strerror}" if isinstance(error, OSError) else str(error)
                return Outcome("exited", CANNOT_RUN, reason)
            try:
                self._watch()
            finally:
                self._kill_everything()
            return self._outcome(_read(complaints).decode())
        finally:
            if self._cgroup:
                self._cgroup.remove()

    def _start(self) -> int:
        adopt_orphans()
        if self._cgroup:
            self._cgroup.create(self._order.cpu, self._order.memory)
        readers, writers = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
        self._pid = spawn(self._order, self._cgroup, *writers)
        for reader, writer in zip(readers, writers, strict=True):
            os.close(writer)
            os.set_blocking(reader, False)
        self._streams = {readers[0]: 1, readers[1]: 2}
        for reader in self._streams:
            self._poll.register(reader, select.POLLIN)
        return int(readers[2])

    def _watch(self) -> None:
        while self._status is None and (left := self._kill_at - uptime()) > 0:
            nap = min(left, _LONGEST_NAP, math.inf if self._stopped else max(self._lease[0] - uptime(), 0))
            for descriptor, _ in self._poll.poll(nap * 1000):
                if descriptor in self._streams and not self._copy(descriptor):
                    self._poll.unregister(descriptor)
            if any(number in _STOP_SIGNALS for number in _read(self._signals)):
                self._stop("lost", "the node is shutting down", uptime() + self._order.grace)
            # Before the agent's word: a command that has ended by itself was not preempted.
            self._reap()
            if self._status is None:
                self._heed_agent()

    def _heed_agent(self) -> None:
        for word, term_at, kill_at in MESSAGE.iter_unpack(_read(self._line, MESSAGE.size * 4096)):
            if word == Word.LEASE:
                self._lease = (term_at, kill_at)
            else:
                self._stop("told", None, kill_at)
        if uptime() >= self._lease[0]:
            self._stop("lost", "the node was cut off from the daemon for node_timeout", self._lease[1])

    def _stop(self, ending: Ending, message: str | None, kill_at: float) -> None:
        self._kill_at = min(self._kill_at, kill_at)
        if not self._stopped:
            self._stopped = (ending, message)
            self._signal_group(signal.SIGTERM)
            self._signal_group(signal.SIGCONT)

    def _signal_group(self, number: int) -> None:
        if self._pid:
            with contextlib.suppress(PermissionError, ProcessLookupError):
                try:
                    os.killpg(self._pid, number)
                except ProcessLookupError:
                    if self._status is None:  # so new that it has not made its group yet
                        os.kill(self._pid, number)

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _kill_everything(self) -> None:
        """Returns only when all are gone, however long a driver or a file system keeps one."""
        self._signal_group(signal.SIGKILL)
        pause = 0.001
        while self._reap():
            if self._cgroup:
                self._cgroup.kill()
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(pause := min(pause * 2, _LONGEST_NAP))
        for descriptor in self._streams:
            for _ in range(_LAST_PIECES):
                if not self._copy(descriptor):
                    break

    def _copy(self, descriptor: int) -> bool:
        if data := _read(descriptor):
            self._spool.write(self._streams[descriptor], data)
        return bool(data)

    def _outcome(self, complaint: str) -> Outcome:
        assert self._status is not None
        status = self._status if self._status >= 0 else 128 - self._status  # as a shell has it
        if self._stopped:
            return Outcome(self._stopped[0], status, self._stopped[1], self._spool.unwritten)
        if status and self._cgroup and self._cgroup.ran_out_of_memory:
            complaint = "it ran out of memory"
        elif self._status < 0:
            complaint = f"signal {-self._status} ended it ({signal.strsignal(-self._status)})"
        return Outcome("exited", status, complaint or None, self._spool.unwritten)


def _read(descriptor: int, most: int = LARGEST_PIECE) -> bytes:
    try:
        return os.read(descriptor, most)
    except BlockingIOError:
        return b""


def main() -> None:
    folder, line = Folder(Path(sys.argv[1])), int(sys.argv[2])
    os.set_inheritable(line, False)
    supervisor = Supervisor(folder, line, msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Order))
    folder.begin()
    folder.end(supervisor.run())


if __name__ == "__main__":
    main()
