"""A cgroup (version 2) for each command: it limits CPU and memory, and no process slips out of it by forking."""

import contextlib
import os
from pathlib import Path

import psutil

_CONTROLLERS = ("cpu", "memory")
_PERIOD = 100_000
_SMALLEST_QUOTA = 1_000


def own_cgroup() -> Path | None:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = [line.removeprefix("0::/") for line in lines if line.startswith("0::/")]
    mounts = [Path(mount.mountpoint) for mount in psutil.disk_partitions(all=True) if mount.fstype == "cgroup2"]
    return mounts[0] / own[0] if own and mounts else None


def find_parent() -> Path | None:
    """Where commands' cgroups can go: in the agent's own, or beside it, since one with processes cannot limit."""
    if (ours := own_cgroup()) is None:
        return None
    for candidate in (ours, ours.parent):
        if is_writable(candidate) and enable_controllers(candidate):
            return candidate
    return ours if is_writable(ours) else None


def is_writable(cgroup: Path) -> bool:
    return all(os.access(cgroup / name, os.W_OK) for name in (".", "cgroup.procs", "cgroup.subtree_control"))


def enable_controllers(parent: Path) -> list[str]:
    """Returns those that now apply to its children."""
    control = parent / "cgroup.subtree_control"
    is_root = not (parent / "cgroup.type").exists()
    if is_root or not (parent / "cgroup.procs").read_text():
        for name in _CONTROLLERS:
            with contextlib.suppress(OSError):
                control.write_text(f"+{name}")
    return [name for name in _CONTROLLERS if name in control.read_text().split()]


class Cgroup:
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def create(self, cpu: float | None, memory: float | None) -> None:
        self._path.mkdir(exist_ok=True)
        self._path.chmod(0o755)  # runtimes read their limits to size thread pools and heaps
        if cpu:
            self._set("cpu.max", f"{max(round(cpu * _PERIOD), _SMALLEST_QUOTA)} {_PERIOD}")
        if memory:
            self._set("memory.max", str(int(memory)))
            self._set("memory.swap.max", "0")
            self._set("memory.oom.group", "1")

    def join(self) -> None:
        (self._path / "cgroup.procs").write_text("0")

    def kill(self) -> None:
        self._set("cgroup.kill", "1")

    @property
    def populated(self) -> bool:
        return self._counter("cgroup.events", "populated") > 0

    @property
    def ran_out_of_memory(self) -> bool:
        return self._counter("memory.events", "oom_kill") > 0

    def remove(self) -> None:
        for path, _, _ in os.walk(self._path, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(path)

    def _set(self, name: str, value: str) -> None:
        """A file is there only if the kernel has the feature and the parent has enabled it."""
        if (file := self._path / name).exists():
            file.write_text(value)

    def _counter(self, name: str, key: str) -> int:
        file = self._path / name
        return int(dict(line.split() for line in file.read_text().splitlines()).get(key, 0)) if file.exists() else 0
