"""Real agents and `makeway run` commands beside a Daemon."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import textwrap

import psutil

import makeway
from tests.support.daemon import MAKEWAY, wait_until
from tests.support.wire import PATIENCE


class Agent:
    def __init__(self, lab, node, flags, environment):
        self.node = node
        self.work_dir = lab.folder / f"work-{node}"
        self.log_path = lab.folder / f"{node}.log"
        self.process = None
        self._lab = lab
        self._environment = environment
        self.arguments = ["agent", "--node", node, "--work-dir", self.work_dir, "--node-address", "127.0.0.1"]
        self.arguments += ["--cgroup", "none", *flags]

    def start(self, **options):
        """Returns when it has registered its node."""
        with self.log_path.open("ab") as log:
            offset = log.tell()
            self.process = self._lab.start(*self.arguments, stdout=log, stderr=log, env=self._environment, **options)
        wait_until(lambda: self.process.poll() is not None or b" offers " in self.log_path.read_bytes()[offset:])
        assert self.process.poll() is None, f"the agent did not start:\n{self.log_path.read_text()}"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def supervisors(self):
        """Those of its work directory, whichever agent started them."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                line = process.cmdline()
                if "makeway.agent.supervisor" in line and line[-2].startswith(f"{self.work_dir}/"):
                    found.append(process)
        return found


class Lab:
    """Commands run in `shared`, a folder that every user can write."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.folder = daemon.folder
        self.shared = self.folder / "shared"
        self.shared.mkdir()
        self.shared.chmod(0o777)
        self.client = makeway.Client(daemon.address)
        self.agents = []
        self._processes = []
        self._scripts = itertools.count()

    def agent(self, node="n1", *flags, resources="cpu=4,gpu=2", env=None, start=True):
        self.agents.append(agent := Agent(self, node, ["--resources", resources, *flags], env or {}))
        return agent.start() if start else agent

    def start(self, *arguments, env=None, launcher=MAKEWAY, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.shared} | options
        command, environment = [*launcher, *map(str, arguments)], self.daemon.environment | (env or {})
        self._processes.append(subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **options))
        return self._processes[-1]

    def makeway(self, *arguments, status=0, **options):
        """Runs a command to its end, and checks its exit status."""
        return self.finish(self.start(*arguments, **options), status)

    def finish(self, process, status=0):
        stdout, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def submit(self, job, script, cpu=1, gpu=0, **options):
        """A shell script, through the SDK."""
        launch = makeway.Launch(["sh", "-c", script], str(self.shared), {"PATH": os.defpath})
        self.client.ask(job, resources={"cpu": cpu, "gpu": gpu}, launch=launch, **options)

    def python(self, source):
        """The command that runs `source`."""
        (path := self.shared / f"script{next(self._scripts)}.py").write_text(textwrap.dedent(source))
        return [sys.executable, "-S", "-u", path]

    def ended(self, job):
        with self.client.watch(job) as watched:
            return watched.wait_ended(PATIENCE)

    def lines(self, name, count=0):
        """Those of a shared file, once it has at least `count`."""
        path = self.shared / name
        wait_until(lambda: not count or (path.exists() and path.read_text().count("\n") >= count), f"lines in {name}")
        return path.read_text().splitlines()

    def open_gate(self):
        (self.shared / "gate").touch()

    def close(self):
        self.client.close()
        for process in self._processes:
            with process:
                process.kill()
        for supervisor in [one for agent in self.agents for one in agent.supervisors()]:
            with contextlib.suppress(psutil.Error):
                for process in supervisor.children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        process.kill()
                supervisor.send_signal(signal.SIGTERM)
        wait_until(lambda: not any(agent.supervisors() for agent in self.agents), "the supervisors to end")


UNTIL_GATE = "until [ -e gate ]; do sleep 0.02; done"
"""Shell that waits for `Lab.open_gate`."""
