"""A real etcd on loopback, and daemons that share it."""

import base64
import os
import shutil
import signal
import socket
import ssl
import subprocess
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from makeway_protocol.errors import Unavailable
from tests.support.daemon import wait_until


def require_etcd():
    if shutil.which("etcd") is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("etcd is not installed (Debian: etcd-server), so failover and the etcd store are not tested")


def free_ports(count):
    """Below the range from which the kernel picks, so that none is taken while its member is down."""
    ports = []
    with ExitStack() as stack:
        while len(ports) < count:
            with suppress(OSError):
                port = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
                ports.append(port)
    return ports


class EtcdCluster:
    """With `tls`, a pair of files, the members show that certificate and demand the same of their clients."""

    def __init__(self, folder, members=3, flags=(), tls=None):
        self.folder, self.flags = Path(folder), list(flags)
        ports = free_ports(2 * members)
        self.endpoints = [f"127.0.0.1:{port}" for port in ports[:members]]
        self.peers = [f"http://127.0.0.1:{port}" for port in ports[members:]]
        self.processes = {}
        self.scheme, context = "https" if tls else "http", ssl.create_default_context(cafile=tls and tls[0])
        if tls:
            context.load_cert_chain(*tls)
            self.flags += [f"--cert-file={tls[0]}", f"--key-file={tls[1]}", f"--trusted-ca-file={tls[0]}"]
        self.http = httpx.Client(verify=context, trust_env=False, timeout=2)

    def __enter__(self):
        try:
            self.restore()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for member in list(self.processes):
            self.kill(member)
        self.http.close()

    def url(self):
        """Of a store that nobody has used."""
        return f"etcd://{','.join(self.endpoints)}/{uuid.uuid4().hex}"

    def restore(self):
        """Starts the members that are down, and returns when all of them serve."""
        for member in range(len(self.endpoints)):
            if member not in self.processes:
                self._start(member)
        wait_until(lambda: all(map(self._serves, self.processes)), f"etcd, whose logs are in {self.folder}")

    def kill(self, member):
        (process := self.processes.pop(member)).kill()
        process.wait()

    def leader(self):
        statuses = {member: self.post("maintenance/status", member) for member in self.processes}
        return next(member for member, status in statuses.items() if status["leader"] == status["header"]["member_id"])

    def post(self, path, member=0, /, **body):
        body = {key: base64.b64encode(one).decode() if isinstance(one, bytes) else one for key, one in body.items()}
        return self.http.post(f"{self.scheme}://{self.endpoints[member]}/v3/{path}", json=body).json()

    def _serves(self, member):
        assert self.processes[member].poll() is None, (self.folder / f"etcd{member}.log").read_text()
        with suppress(httpx.TransportError):
            return self.http.get(f"{self.scheme}://{self.endpoints[member]}/health").is_success

    def _start(self, member):
        clients, peers = f"{self.scheme}://{self.endpoints[member]}", self.peers[member]
        flags = {
            "name": f"m{member}",
            "data-dir": self.folder / f"etcd{member}",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": ",".join(f"m{number}={url}" for number, url in enumerate(self.peers)),
            "initial-cluster-token": self.folder,
        }
        command = ["etcd", *(f"--{name}={value}" for name, value in flags.items()), *self.flags]
        environment = {"PATH": os.environ["PATH"], "ETCD_UNSUPPORTED_ARCH": "arm64"}
        with (self.folder / f"etcd{member}.log").open("ab") as log:
            self.processes[member] = subprocess.Popen(command, stdout=log, stderr=log, env=environment)


class Site:
    """Daemons on one store. `new_daemon(config)` makes each."""

    def __init__(self, new_daemon, store, config=None):
        self._new_daemon, self.store = new_daemon, store
        self.config = self.on_etcd(config or {})
        self.daemons = []

    def on_etcd(self, config):
        return config | {"daemon": {"store": self.store} | config.get("daemon", {})}

    def add(self, config=None):
        """One that is not started yet."""
        self.daemons.append(self._new_daemon(self.config if config is None else self.on_etcd(config)))
        return self.daemons[-1]

    def start(self, count):
        for _ in range(count):
            self.add().start()
        self.await_standbys()
        return self

    @property
    def addresses(self):
        return ",".join(daemon.address for daemon in self.daemons)

    @property
    def running(self):
        return [daemon for daemon in self.daemons if daemon.process and daemon.process.poll() is None]

    def leader(self, partition="default", among=None):
        def leads(daemon):
            with suppress(Unavailable), daemon.connect() as wire:
                return wire.call("ping", partition=partition) is not None

        return wait_until(lambda: next(filter(leads, among or self.running), None), f"a leader of {partition}")

    def await_standbys(self):
        """Until every running daemon leads or stands by for every partition."""

        def all_ready():
            with self.running[-1].connect() as wire:
                status = wire.call("status")
            ready = [len(one["leads"] + one["standing_by"]) for one in status["daemons"]]
            return ready == [len(status["partitions"])] * len(self.running)

        wait_until(all_ready, "the standbys")


def freeze(daemon):
    os.killpg(daemon.process.pid, signal.SIGSTOP)


def thaw(daemon):
    os.killpg(daemon.process.pid, signal.SIGCONT)
