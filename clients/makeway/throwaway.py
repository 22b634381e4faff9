"""A real daemon in a temporary folder, for demos, examples and users' own tests."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from makeway.blocking import Client
from makeway.errors import Unreachable
from makeway.waiting import Deadline

_PATIENCE = 60.0
_LONGEST_FOLDER = 60  # the path of a Unix socket has about 100 bytes at most


class Throwaway(NamedTuple):
    address: str
    config: Path


@contextmanager
def throwaway_daemon(config: str = "") -> Iterator[Throwaway]:
    """`config` goes on from the middle of the `[daemon]` table: more of its keys, then the partitions."""
    parent = None if len(tempfile.gettempdir().encode()) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="makeway-", dir=parent) as name:
        folder = Path(name)
        daemon = Throwaway(f"unix:{folder / 'socket'}", folder / "config.toml")
        listen, state = (json.dumps(text, ensure_ascii=False) for text in (daemon.address, str(folder / "state")))
        daemon.config.write_text(f"[daemon]\nlisten = [{listen}]\nstate_dir = {state}\n{config}", "utf-8")
        with open(folder / "log", "wb") as log:
            command = [sys.executable, "-m", "makeway", "serve", "--config", str(daemon.config)]
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            _wait_until_up(daemon.address, process, folder / "log")
            yield daemon
        finally:
            _stop(process)


def _wait_until_up(address: str, process: "subprocess.Popen[bytes]", log: Path) -> None:
    deadline = Deadline(_PATIENCE)
    while process.poll() is None and deadline.left:
        try:
            with Client(address, timeout=1) as client:
                client.status()
            return
        except Unreachable:
            time.sleep(0.02)
    last_line = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
    raise Unreachable(f"the throwaway daemon did not start: {last_line}")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.wait(_PATIENCE)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
