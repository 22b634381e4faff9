"""A Nomad server on loopback, given the same workloads. Its nodes are records only, and it has no queues."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import msgpack

from benchmarks.rig import Timing, instances_in, peak_mib
from tests.support.daemon import wait_until
from tests.support.wire import PATIENCE

_LOOPBACK = "127.0.0.1"
_CALLERS = 64
_JOBS_IN_FLIGHT = 256  # so that taking in jobs does not starve placing them
_SCOPE = {"Region": "global", "Namespace": "default"}


def find():
    return shutil.which(os.environ.get("NOMAD", "nomad"))


def version():
    return subprocess.run([find(), "version"], capture_output=True, text=True, check=True).stdout.split()[1]


def _settings(folder, ports):
    """A server only: a client, and so dev mode, would probe the cloud metadata addresses."""
    server = {
        "enabled": True,
        "bootstrap_expect": 1,
        "num_schedulers": 0,  # until the set-up is done
        "default_scheduler_config": {"preemption_config": {"batch_scheduler_enabled": True}},
        "min_heartbeat_ttl": "24h",
        "failover_heartbeat_ttl": "24h",
        "event_buffer_size": 4096,
        "raft_snapshot_threshold": 10**8,
        "raft_boltdb": {"no_freelist_sync": True},
    }
    # Nomad looks for Consul whatever these switches say, so its address leads nowhere.
    consul = dict.fromkeys(("auto_advertise", "server_auto_join", "client_auto_join"), False)
    return {
        "server": server,
        "client": {"enabled": False},
        "data_dir": str(folder / "data"),
        "bind_addr": _LOOPBACK,
        "advertise": dict.fromkeys(ports, _LOOPBACK),
        "ports": ports,
        "consul": consul | {"address": f"unix://{folder}/no-consul"},
        "disable_update_check": True,
        "reporting": {"license": {"enabled": False}},
        "limits": {"rpc_max_conns_per_client": 0},
        "log_level": "error",
    }


def _id(name):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def _secret(node_id):
    return _id(f"secret of {node_id}")


def _size(resources):
    """A core counts as 1,000 MHz."""
    return round(resources["cpu"] * 1000), resources["memory"] // 2**20


def _node(params):
    mhz, mib = _size(params["resources"])
    return {
        "ID": (node_id := _id(params["node"])),
        "SecretID": _secret(node_id),
        "Name": params["node"],
        "Datacenter": "dc",
        "Status": "ready",
        "Attributes": {"kernel.name": "linux"},
        "Drivers": {"exec": {"Detected": True, "Healthy": True}},
        "NodeResources": {
            "Processors": {"Topology": {"Cores": [{"BaseSpeed": mhz}]}},
            "Memory": {"MemoryMB": mib},
            "Disk": {"DiskMB": 10**6},
            "Networks": [{"Mode": "host"}],
        },
    }


def _job(params):
    [task] = params["tasks"]
    mhz, mib = _size(task["resources"])
    logs = {"MaxFiles": 1, "MaxFileSizeMB": 1}
    group = {
        "Name": "main",
        "Count": task.get("count", 1),
        "Tasks": [{"Name": "main", "Driver": "exec", "Resources": {"CPU": mhz, "MemoryMB": mib}, "LogConfig": logs}],
    }
    if "required_node" in task:
        group["Constraints"] = [{"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": task["required_node"]}]
    return _SCOPE | {
        "ID": params["job"],
        "Name": params["job"],
        "Type": "batch",
        "Priority": params.get("priority", 50),
        "Datacenters": ["dc"],
        "TaskGroups": [group],
    }


def _running_allocations(params, evaluation_id):
    job, [task], by_node = params["job"], params["tasks"], {}
    mhz, mib = _size(task["resources"])
    resources = {"Tasks": {"main": {"Cpu": {"CpuShares": mhz}, "Memory": {"MemoryMB": mib}}}, "Shared": {"DiskMB": 300}}
    for index, node_id in enumerate(map(_id, task["running_on"])):
        allocation = {
            "ID": _id(name := f"{job}.main[{index}]"),
            "Name": name,
            "Namespace": "default",
            "JobID": job,
            "TaskGroup": "main",
            "NodeID": node_id,
            "EvalID": evaluation_id,
            "DesiredStatus": "run",
            "ClientStatus": "running",
            "SignedIdentities": {"main": ""},
            "AllocatedResources": resources,
        }
        by_node.setdefault(node_id, []).append(allocation)
    return by_node


class Server:
    """Has the methods that the headline measures use. A victim stops at once, as with a grace of 0."""

    def __init__(self, pid, ports, seconds, stack):
        self.victims = 0
        self._pid, self._ports, self._seconds, self._stack = pid, ports, seconds, stack
        self._thread = threading.local()
        # Apart, since Nomad batches nodes' updates and is slow to answer them.
        self._submitters, self._stoppers = ThreadPoolExecutor(_CALLERS), ThreadPoolExecutor(_CALLERS)
        for pool in (self._submitters, self._stoppers):
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)

    def call(self, method, **arguments):
        """Nomad's own RPC, which costs it less than HTTP: a byte to choose it, then a header and a body each way."""
        if not hasattr(self._thread, "socket"):
            connection = self._stack.enter_context(socket.create_connection((_LOOPBACK, self._ports["rpc"]), PATIENCE))
            connection.sendall(b"\x01")
            reader = self._stack.enter_context(connection.makefile("rb", buffering=0))
            self._thread.socket, self._thread.replies = connection, msgpack.Unpacker(reader, unicode_errors="replace")
        self._thread.socket.sendall(msgpack.packb({"ServiceMethod": method}) + msgpack.packb(_SCOPE | arguments))
        header, body = self._thread.replies.unpack(), self._thread.replies.unpack()
        if header["Error"]:
            raise RuntimeError(f"Nomad refused {method}: {header['Error']}")
        return body

    def can_sign(self):
        """It places nothing until it has a key with which to sign allocations."""
        with suppress(OSError, RuntimeError):
            return self.call("Keyring.ListPublic")["PublicKeys"]

    def prepare(self, requests):
        machines = [_node(params) for method, params in requests if method == "put_node"]
        list(self._submitters.map(lambda machine: self.call("Node.Register", Node=machine), machines))
        for params in (params for method, params in requests if method == "ask"):
            self._adopt(params)
        workers = {"num_schedulers": len(os.sched_getaffinity(0)), "enabled_schedulers": ["batch", "_core"]}
        self._http("PUT", "/v1/agent/schedulers/config", json.dumps(workers))
        # From an index beyond the last, or the events of the set-up would be read in the timed part.
        self._events = self._http("GET", f"/v1/event/stream?topic=Allocation&index={2**62}")
        self._events.readline()  # the heartbeat with which the stream opens

    def time_placing(self, asks):
        """Stops at the time limit, and counts what was placed by then."""
        wanted, seen = {params["job"]: instances_in([(method, params)]) for method, params in asks}, set()
        unsent, sent = [_job(params) for _, params in reversed(asks)], []
        started = time.perf_counter()
        while wanted and time.perf_counter() - started < self._seconds:
            while unsent and len(wanted) - len(unsent) < _JOBS_IN_FLIGHT:
                sent.append(self._submitters.submit(self.call, "Job.Register", Job=unsent.pop()))
            for allocation in self._next_allocations():
                if (job := allocation["JobID"]) in wanted and allocation["ID"] not in seen:
                    seen.add(allocation["ID"])
                    wanted[job] -= 1
                    if not wanted[job]:
                        del wanted[job]
        seconds = time.perf_counter() - started
        for call in sent:
            if call.done():
                call.result()
        return Timing(len(seen), seconds)

    def time_one(self, ask):
        timing = self.time_placing([ask])
        assert timing.work, "Nomad did not place the ask"
        return timing.seconds

    def peak_mib(self):
        return peak_mib(self._pid)

    def _next_allocations(self):
        for event in json.loads(self._events.readline()).get("Events", ()):
            allocation = event["Payload"]["Allocation"]
            if allocation["DesiredStatus"] != "evict":
                yield allocation
            elif allocation["ClientStatus"] != "complete":
                self.victims += 1
                stopped = {"ID": allocation["ID"], "NodeID": allocation["NodeID"], "ClientStatus": "complete"}
                token = _secret(allocation["NodeID"])
                self._stoppers.submit(self.call, "Node.UpdateAlloc", Alloc=[stopped], AuthToken=token)

    def _adopt(self, params):
        """Acts as a scheduler would on the job's evaluation, with a plan that puts it where it is said to run."""
        self.call("Job.Register", Job=_job(params))
        dequeued = self.call("Eval.Dequeue", Schedulers=["batch"], SchedulerVersion=1, Timeout=PATIENCE * 10**9)
        evaluation, token = dequeued["Eval"], dequeued["Token"]
        plan = {
            "EvalID": evaluation["ID"],
            "EvalToken": token,
            "JobInfo": {"Namespace": "default", "ID": params["job"]},
            "NodeAllocation": _running_allocations(params, evaluation["ID"]),
        }
        assert not self.call("Plan.Submit", Plan=plan)["Result"]["RefreshIndex"], "Nomad applied only part of a plan"
        self.call("Eval.Update", Evals=[evaluation | {"Status": "complete"}], EvalToken=token)
        self.call("Eval.Ack", EvalID=evaluation["ID"], Token=token)

    def _http(self, method, path, body=None):
        connection = http.client.HTTPConnection(_LOOPBACK, self._ports["http"], timeout=PATIENCE)
        self._stack.enter_context(closing(connection)).request(method, path, body)
        if (response := connection.getresponse()).status != 200:
            raise RuntimeError(f"Nomad refused {path}: {response.read()}")
        return response


def _free_ports():
    with ExitStack() as stack:
        listeners = {
            name: stack.enter_context(socket.create_server((_LOOPBACK, 0))) for name in ("http", "rpc", "serf")
        }
        return {name: listener.getsockname()[1] for name, listener in listeners.items()}


@contextmanager
def running(setup, seconds):
    with ExitStack() as stack:
        folder, ports = Path(stack.enter_context(tempfile.TemporaryDirectory())), _free_ports()
        (config := folder / "server.json").write_text(json.dumps(_settings(folder, ports)))
        # None of the caller's variables, which could name a real Consul or Vault. GOGC trades memory for speed.
        environment = {"PATH": os.defpath, "GOGC": "400"}
        with (log := folder / "log").open("w") as output:
            command = [find(), "agent", "-config", config]
            process = stack.enter_context(subprocess.Popen(command, env=environment, stdout=output, stderr=output))
        stack.callback(process.kill)
        server = Server(process.pid, ports, seconds, stack)
        wait_until(lambda: process.poll() is not None or server.can_sign(), "Nomad")
        assert process.poll() is None, f"Nomad did not start:\n{log.read_text()}"
        server.prepare(setup)
        yield server
