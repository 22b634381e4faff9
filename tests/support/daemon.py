"""A real `makeway serve` in a folder of its own."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from tests.support.wire import PATIENCE, Wire

MAKEWAY = [sys.executable, "-m", "makeway"]


def wait_until(condition, what="the condition"):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def to_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {to_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


class Daemon:
    """`config` is config.toml as a dict. Its `listen` is added to the Unix socket at `address`."""

    def __init__(self, folder, config=None):
        self.folder = Path(folder)
        self.address = f"unix:{self.folder}/makeway.sock"
        self.config_path = self.folder / "config.toml"
        self.state_dir = self.folder / "state"
        self.log_path = self.folder / "log"
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKEWAY_")} | {
            "MAKEWAY_ADDRESS": self.address,
            "MAKEWAY_CONFIG": str(self.config_path),
        }
        self.command = MAKEWAY
        self.process = None
        self._wires = []
        self.configure(config or {})

    def configure(self, config):
        """Writes the file. A running daemon still has to be told to reload."""
        daemon = config.get("daemon", {})
        ours = {"listen": [self.address, *daemon.get("listen", [])]}
        tables = config | {"daemon": {"state_dir": str(self.state_dir)} | daemon | ours}
        self.config_path.write_text("".join(f"{key} = {to_toml(value)}\n" for key, value in tables.items()))

    def start(self, command=None, **popen):
        """Returns when it is serving."""
        with self.log_path.open("ab") as log:
            offset = log.tell()
            self.process = subprocess.Popen(
                [*(command or self.command), "serve"],
                stdout=log,
                stderr=log,
                env=self.environment,
                start_new_session=True,
                **popen,
            )
        wait_until(lambda: self.process.poll() is not None or b"serving" in self.log_path.read_bytes()[offset:])
        assert self.process.poll() is None, f"the daemon did not start:\n{self.log()}"
        return self

    def stop(self):
        """By SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def kill(self):
        """Ends all of its processes as a crash would."""
        if self.process is not None and self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def restart(self):
        self.kill()
        return self.start()

    def close(self):
        self.kill()
        for wire in self._wires:
            wire.close()

    def connect(self, address=None, token=None, ca=None):
        self._wires.append(wire := Wire(address or self.address, ca))
        if token is not None:
            wire.call("authenticate", token=token)
        return wire

    def run(self, *arguments, **options):
        """A makeway command that finds this daemon and its config."""
        options = {"env": self.environment, "capture_output": True, "text": True, "timeout": PATIENCE} | options
        return subprocess.run([*self.command, *map(str, arguments)], **options)

    def token(self, *options):
        return self.run("token", "create", *options, check=True).stdout.strip()

    def log(self):
        return self.log_path.read_text()

    def listening(self, scheme):
        """Its latest "tcp" or "tls" address, with the port that the kernel chose."""
        return re.findall(rf"\b{scheme}:[\w.]+:\d+", self.log())[-1]

    def workers(self):
        """Process ids by partition."""
        found = {}
        for pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split():
            with contextlib.suppress(OSError, IndexError):
                found[Path(f"/proc/{pid}/cmdline").read_text().split("\0")[-2]] = int(pid)
        return found

    def run_first_in_workers(self, code):
        """Python that each worker runs as it starts, to bring about a fault. Call it before `start`."""
        guard = "import sys\nif 'makeway_daemon.service.worker' in sys.orig_argv:\n"
        (self.folder / "sitecustomize.py").write_text(guard + textwrap.indent(textwrap.dedent(code), "    "))
        self.environment["PYTHONPATH"] = str(self.folder)


def files_under(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
