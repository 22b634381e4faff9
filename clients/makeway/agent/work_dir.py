"""The agent's private folder: whose it is, a folder for each allocation, and how much old output stays."""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from makeway.agent.folder import write_durably
from makeway.agent.runs import Record, Run, boot_id
from makeway.agent.spool import spool_size
from makeway_protocol.errors import Conflict, Invalid, MakewayError
from makeway_protocol.results import AllocationInfo

_KEPT_SECONDS = 7 * 86_400
_KEPT_RUNS = 10_000
_RUN_NAME = re.compile(r"[0-9]+-[0-9a-f]{16}")


class Identity(Struct):
    id: str
    partition: str
    node: str
    registered: bool = False


@contextlib.contextmanager
def claim(path: Path, partition: str, node: str, kept_bytes: int) -> Iterator["WorkDir"]:
    """Keeps other agents out. The folder may be one that others can see; all that goes into it is private."""
    with contextlib.ExitStack() as stack:
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            (path / "runs").mkdir(0o700, exist_ok=True)
            _check_private(path)
            fcntl.flock(stack.enter_context((path / "runs" / "lock").open("wb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            work_dir = WorkDir(path.resolve() / "runs", partition, node, kept_bytes)
        except BlockingIOError:
            raise Conflict(f"another agent is using the work directory {path}") from None
        except OSError as error:
            raise Invalid(f"cannot use {path} as the work directory: {error.strerror}") from None
        except msgspec.DecodeError as error:
            raise MakewayError(f"the work directory {path} is damaged: {error}") from None
        yield work_dir


def _check_private(path: Path) -> None:
    outer, inner = path.stat(), (path / "runs").lstat()
    if {outer.st_uid, inner.st_uid} != {os.geteuid()} or outer.st_mode & 0o002 or inner.st_mode & 0o077:
        raise Invalid(f"the work directory {path} is open to other users: expected one of the agent's user alone")


class WorkDir:
    def __init__(self, path: Path, partition: str, node: str, kept_bytes: int) -> None:
        self._path = path
        self._kept_bytes = kept_bytes
        self.identity = self._identify(partition, node)
        self.open: dict[int, Run] = {}
        """By allocation: those that the daemon may still count on."""
        self._closed: dict[int, tuple[Run, int]] = {}
        """By allocation, oldest first, each with the size of its output."""
        self._closed_bytes = 0
        for run in sorted(self._load(), key=lambda run: run.record.closed or 0):
            if run.record.closed is None:
                self.open[run.record.allocation.allocation] = run
            else:
                run.outcome = run.folder.outcome()
                self._archive(run)

    def note_registered(self) -> None:
        if not self.identity.registered:
            self.identity.registered = True
            write_durably(self._path / "identity", self.identity)

    def find(self, allocation: int) -> Run | None:
        return self.open.get(allocation) or self._closed.get(allocation, (None, 0))[0]

    def add(self, allocation: AllocationInfo, user: str, cgroups: Path | None) -> Run:
        """Only in memory, until `store`."""
        name = f"{allocation.allocation}-{secrets.token_hex(8)}"
        cgroup = str(cgroups / f"makeway-{name}") if cgroups else None
        self._drop(allocation.allocation)
        run = self.open[allocation.allocation] = Run(self._path / name, Record(allocation, user, boot_id(), cgroup))
        return run

    def store(self, run: Run) -> None:
        run.folder.path.mkdir(0o700)
        run.save()

    def close(self, run: Run) -> None:
        del self.open[run.record.allocation.allocation]
        run.record.closed = time.time()
        with contextlib.suppress(OSError):  # on a full disk: the next agent closes it again
            run.save()
        self._archive(run)

    def prune(self) -> None:
        while self._closed:
            allocation, (oldest, _) = next(iter(self._closed.items()))
            too_old = (oldest.record.closed or 0) < time.time() - _KEPT_SECONDS
            if not (too_old or len(self._closed) > _KEPT_RUNS or self._closed_bytes > self._kept_bytes):
                return
            self._drop(allocation)

    def _archive(self, run: Run) -> None:
        self._drop(run.record.allocation.allocation)
        self._closed[run.record.allocation.allocation] = run, (size := spool_size(run.folder.path))
        self._closed_bytes += size

    def _drop(self, allocation: int) -> None:
        if entry := self._closed.pop(allocation, None):
            self._closed_bytes -= entry[1]
            shutil.rmtree(entry[0].folder.path, ignore_errors=True)

    def _identify(self, partition: str, node: str) -> Identity:
        file = self._path / "identity"
        if file.exists():
            known = msgspec.json.decode(file.read_bytes(), type=Identity)
            if (known.partition, known.node) == (partition, node):
                return known
            if known.registered:
                owner = f"node {known.node!r} of partition {known.partition!r}"
                raise Conflict(f"{self._path.parent} is the work directory of {owner}: expected another --work-dir")
        write_durably(file, identity := Identity(secrets.token_hex(16), partition, node))
        return identity

    def _load(self) -> Iterator[Run]:
        """What an agent left half-made is dropped, and so is started afresh."""
        for path in [path for path in self._path.iterdir() if _RUN_NAME.fullmatch(path.name)]:
            run = Run.load(path) if (path / "record").exists() else None
            # In this order: a supervisor that is not alive can no longer begin.
            if run and (run.record.closed is not None or run.reconnect() or run.folder.begun):
                yield run
            else:
                shutil.rmtree(path)
