"""Starting, refusing to start, stopping, backing up, and running under systemd."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from makeway_protocol.errors import Unavailable
from tests.support.daemon import MAKEWAY, files_under, is_running
from tests.support.wire import PATIENCE

ROOT = Path(__file__).parents[2]


def refusal(daemon):
    result = daemon.run("serve")
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    return result.stderr


def test_sigterm_answers_what_it_stored_and_exits_0(daemon):
    wire, workers, answered = daemon.connect(), daemon.workers(), 0
    requests = [wire.send("put_node", node=f"n{number}") for number in range(2000)]
    wire.result(requests[0])
    assert daemon.stop() == 0
    with pytest.raises((ConnectionError, Unavailable)):
        for answered, request in enumerate(requests[1:], 1):  # noqa: B007
            wire.result(request)
        answered += 1
        wire.call("status")
    assert not any(map(is_running, workers.values())) and not (daemon.folder / "makeway.sock").exists()
    assert daemon.start().connect().call("list_nodes", limit=0)["total"] == answered


def test_a_store_or_socket_in_use_is_refused(daemon, new_daemon):
    assert "in use by another makeway daemon" in refusal(new_daemon({"daemon": {"state_dir": str(daemon.state_dir)}}))
    assert "in use by another program" in refusal(new_daemon({"daemon": {"listen": [daemon.address]}}))
    assert daemon.connect().ask("still here")


def test_a_start_that_would_lose_jobs_is_refused_and_touches_nothing(start_daemon):
    daemon = start_daemon({"partitions": {"default": {}, "other": {"queues": {"used": {}}}}})
    daemon.connect().ask("waiting", partition="other", queue="used")
    daemon.stop()
    before = files_under(daemon.state_dir)
    for partitions, message in [({"other": {}}, "used"), ({}, "unfinished jobs")]:
        daemon.configure({"partitions": {"default": {"grace": 1}, "new": {}} | partitions})
        assert "partition other" in (said := refusal(daemon)) and message in said
    assert files_under(daemon.state_dir) == before
    (daemon.state_dir / "partitions/other.db").write_bytes(b"")
    assert "other.db is damaged" in refusal(daemon)


def test_no_start_beyond_loopback_without_a_usable_certificate(new_daemon):
    assert "needs TLS" in refusal(new_daemon({"daemon": {"listen": ["tcp:0.0.0.0:0"]}}))
    missing = {"listen": ["tls:127.0.0.1:0"], "tls_certificate": "absent.pem", "tls_key": "absent.key"}
    assert "cannot use daemon.tls_certificate" in refusal(new_daemon({"daemon": missing}))


def command_open_to(user, environment):
    """A Python under root's home is closed to others, but the system's can load the same packages."""
    for python in (sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}"):
        command = [python, "-m", "makeway"]
        probe = subprocess.run(["/usr/bin/env", *command, "--version"], env=environment, capture_output=True, **user)
        if probe.returncode == 0:
            return command
    pytest.skip("other users cannot read this installation")


@pytest.mark.parametrize("config", [None, ROOT / "config.toml"])
def test_an_ordinary_user_needs_no_set_up(new_daemon, config):
    daemon, user = new_daemon(), {}
    daemon.environment = {"HOME": str(daemon.folder)} | ({"MAKEWAY_CONFIG": str(config)} if config else {})
    if os.geteuid() == 0:
        user = {"user": (account := pwd.getpwnam("nobody")).pw_uid, "group": account.pw_gid, "extra_groups": []}
        os.chown(daemon.folder, account.pw_uid, account.pw_gid)
        ours = [path for path in sys.path if not path.startswith(sysconfig.get_path("stdlib"))]
        daemon.environment["PYTHONPATH"] = os.pathsep.join(ours)
        daemon.command = command_open_to(user, daemon.environment)
    daemon.start(**user)
    assert daemon.run("ask", "first", "--cpu", "1", **user).returncode == 0
    assert daemon.connect(f"unix:{daemon.folder}/.local/state/makeway/makeway.sock").call("get_job", job="first")


def test_a_backup_taken_under_load_can_be_served(daemon, new_daemon):
    wire, token, restored = daemon.connect(), daemon.token("--user", "kept"), new_daemon()
    nodes = wire.call("put_node", node="n0") and 1
    with subprocess.Popen([*MAKEWAY, "backup", restored.state_dir], env=daemon.environment) as backup:
        while backup.poll() is None:
            wire.call("put_node", node=f"n{nodes}")
            nodes += 1
    assert backup.returncode == 0
    history = restored.start().connect(token=token).history()
    assert len(history) > 1 and history == wire.history()[: len(history)]
    assert "is not empty" in daemon.run("backup", restored.state_dir).stderr


def test_systemd_hears_of_readiness_life_and_stopping(new_daemon):
    daemon = new_daemon()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        daemon.environment["NOTIFY_SOCKET"] = str(daemon.folder / "notify")
        systemd.bind(daemon.environment["NOTIFY_SOCKET"])
        systemd.settimeout(PATIENCE)
        daemon.start()
        assert [systemd.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        daemon.process.terminate()
        while systemd.recv(100) != b"STOPPING=1":
            pass


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_unit_passes_systemd_analyze_verify(tmp_path):
    unit = (
        (ROOT / "packaging/makeway.service").read_text().replace("/opt/makeway/bin", str(Path(sys.executable).parent))
    )
    (tmp_path / "makeway.service").write_text(unit)
    result = subprocess.run(["systemd-analyze", "verify", tmp_path / "makeway.service"], capture_output=True, text=True)
    assert result.returncode == 0 and "makeway.service" not in result.stderr, result.stderr


def test_only_workers_load_the_scheduler(daemon):
    daemon.connect().call("status")
    front, worker = (Path(f"/proc/{pid}/maps").read_text() for pid in (daemon.process.pid, daemon.workers()["default"]))
    assert "numpy" in worker and "numpy" not in front
