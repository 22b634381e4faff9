"""The agent's side of one allocation: its record, and the line to its supervisor."""

import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import psutil
import trio
from msgspec import Struct

from makeway.agent.cgroups import Cgroup
from makeway.agent.folder import MESSAGE, Folder, Order, Outcome, Word, uptime, write_durably
from makeway.agent.spawn import CANNOT_RUN
from makeway_protocol.results import AllocationInfo

MARK = "MAKEWAY_RUN"
"""The variable by which a command's processes are found if its supervisor is killed."""

Lease = tuple[float, float]
"""The uptimes at which work gets SIGTERM and SIGKILL, unless the daemon answers again before."""


class Record(Struct):
    allocation: AllocationInfo
    user: str
    boot: str
    cgroup: str | None
    closed: float | None = None
    """When the daemon was known to have done with it. From then on only its output matters."""


@functools.cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Run:
    def __init__(self, path: Path, record: Record) -> None:
        self.folder = Folder(path)
        self.record = record
        self.outcome: Outcome | None = None
        """Set once all of its processes are gone."""
        self.told = False
        self._line: int | None = None
        self._process: trio.Process | None = None

    @classmethod
    def load(cls, path: Path) -> "Run":
        return cls(path, msgspec.json.decode((path / "record").read_bytes(), type=Record))

    def save(self) -> None:
        write_durably(self.folder.path / "record", self.record)

    def __str__(self) -> str:
        one = self.record.allocation
        return f"{one.job}/{one.task}/{one.index} (allocation {one.allocation})"

    def stands_for(self, other: AllocationInfo) -> bool:
        """Ids repeat in another store. `started` tells those apart, but moves if the daemon's clock is set."""
        ours = self.record.allocation
        same = (ours.allocation, ours.job, ours.task, ours.index) == (
            other.allocation,
            other.job,
            other.task,
            other.index,
        )
        return same and (self.record.closed is None or ours.started == other.started)

    def reconnect(self) -> bool:
        """Whether a supervisor lives."""
        with contextlib.suppress(OSError):
            self._line = os.open(self.folder.line, os.O_WRONLY | os.O_NONBLOCK)
        return self._line is not None

    async def start(self, order: Order, lease: Lease) -> None:
        os.mkfifo(self.folder.line, 0o600)
        with (
            open(os.open(self.folder.line, os.O_RDWR | os.O_NONBLOCK), "rb") as line,
            open(os.memfd_create("order"), "w+b") as message,
            open(self.folder.path / "supervisor.log", "wb") as log,
        ):
            self.reconnect()
            self.renew(lease)
            message.write(msgspec.msgpack.encode(order))
            message.seek(0)
            self._process = await trio.lowlevel.open_process(
                [sys.executable, "-P", "-m", "makeway.agent.supervisor", str(self.folder.path), str(line.fileno())],
                stdin=message.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=log.fileno(),
                pass_fds=[line.fileno()],
                cwd="/",
                env={key: value for key, value in os.environ.items() if key != "MAKEWAY_TOKEN"},
                start_new_session=True,
            )

    def renew(self, lease: Lease) -> None:
        self._say(Word.LEASE, *lease)

    def give_notice(self, grace: float) -> None:
        """A repeat can only bring the deadline forward."""
        self.told = True
        self._say(Word.NOTICE, uptime(), uptime() + grace)

    async def wait(self) -> None:
        """Until no process of it is left. Then `outcome` is set."""
        if self._line is not None:
            await trio.lowlevel.wait_readable(self._line)  # the writing end wakes only when the reader is gone
            os.close(self._line)
            self._line = None
        if self._process:
            await self._process.wait()
        self.outcome = self.outcome or self.folder.outcome() or await self._clear_up()

    async def _clear_up(self) -> Outcome:
        if not self.folder.begun:
            return Outcome("exited", CANNOT_RUN, "the node cannot start a supervisor for it")
        if self.record.boot != boot_id():
            return Outcome("lost", None, "the node was restarted")
        while await trio.to_thread.run_sync(self._kill_strays):
            await trio.sleep(0.05)
        return Outcome("exited", None, "its supervisor was killed")

    def _kill_strays(self) -> bool:
        found = False
        if self.record.cgroup:
            cgroup = Cgroup(self.record.cgroup)
            cgroup.kill()
            found = cgroup.populated
            cgroup.remove()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(MARK) == self.folder.path.name:
                    found = True
                    process.kill()
        return found

    def _say(self, word: Word, term_at: float, kill_at: float) -> None:
        if self._line is not None:
            with contextlib.suppress(BrokenPipeError, BlockingIOError):
                os.write(self._line, MESSAGE.pack(word, term_at, kill_at))
