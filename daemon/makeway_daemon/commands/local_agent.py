"""`serve --agent`: keeps an ordinary agent running beside the daemon, as a process of its own."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from makeway_daemon.config import Config
from makeway_protocol.errors import Invalid

_LONGEST_PAUSE = 30.0
_STOP_PATIENCE = 10.0


@contextmanager
def local_agent(config: Config) -> Iterator[None]:
    address = next((address for address in config.daemon.listen if address.scheme == "unix"), None)
    if address is None:
        raise Invalid('daemon.listen has no "unix:" address: expected one for --agent', {"field": "daemon.listen"})
    partition = "default" if "default" in config.partitions else next(iter(config.partitions))
    command = [sys.executable, "-P", "-m", "makeway", "agent", f"--address={address}", f"--partition={partition}"]
    work_dir = os.path.join(config.daemon.state_dir, "agent", f"{socket.gethostname()}@{partition}")
    command += [f"--work-dir={work_dir}", f"--log-format={config.daemon.log_format}", "--until-stdin-closes"]
    # The kernel closes the pipe however the daemon ends, and the agent then ends too.
    lifeline, our_end = os.pipe()
    stopping = threading.Event()
    keeper = threading.Thread(target=_keep_running, args=(command, address.location, lifeline, stopping), daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        os.close(our_end)
        keeper.join(_STOP_PATIENCE)


def _keep_running(command: list[str], socket_path: str, lifeline: int, stopping: threading.Event) -> None:
    while not _is_listening(socket_path):
        if stopping.wait(0.02):
            return
    pause = 0.25
    while not stopping.is_set():
        subprocess.run(command, stdin=lifeline, check=False)
        stopping.wait(pause := min(pause * 2, _LONGEST_PAUSE))


def _is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(path)
        except OSError:
            return False
    return True
