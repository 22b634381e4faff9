"""A real daemon to measure: sends it requests, reads its events, and accounts for its time and memory."""

import re
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgpack

from tests.support.daemon import Daemon, wait_until

_TICKS_A_SECOND = 100  # USER_HZ, the unit of /proc/PID/stat
_LONGEST_EXCHANGE = 300  # the periodic metrics events keep a socket from ever timing out


@dataclass
class Timing:
    """`work` is how many units were done. CPU time is the daemon's, with that of its forks."""

    work: int
    seconds: float = 0
    front_cpu: float = 0
    worker_cpu: float = 0

    @property
    def rate(self):
        return self.work / self.seconds


def cpu_seconds(pid, with_children=True):
    times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, times if with_children else times[:2])) / _TICKS_A_SECOND


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def encode(requests):
    return b"".join(msgpack.packb([0, 0, method, [params]]) for method, params in requests)


def settled(requests):
    """Adds a `why` for each partition, which is answered only once all the scheduling that is owed has been done."""
    last_jobs = {params.get("partition", "default"): params["job"] for method, params in requests if method == "ask"}
    return [*requests, *(("why", {"job": job, "partition": partition}) for partition, job in last_jobs.items())]


def instances_in(requests):
    return sum(task.get("count", 1) for method, params in requests if method == "ask" for task in params["tasks"])


class Line:
    """A connection that counts what it reads and keeps nothing, so as to leave the cores to the daemon."""

    def __init__(self, wire):
        self.call = wire.call
        self._socket = wire.socket
        self._unpacker = msgpack.Unpacker(max_buffer_size=2**30)
        self.replies = self.placed = self.victims = 0

    def exchange(self, data, replies, placed=0, victims=0, jobs=None):
        """Sends encoded requests, and reads until this many more replies, placements and victims have come.

        With `jobs`, only their placements count, and not those of victims that start again elsewhere.
        """
        replies, placed, victims = self.replies + replies, self.placed + placed, self.victims + victims
        if len(data) < 2**16:
            self._socket.sendall(data)
        else:
            threading.Thread(target=self._send_unless_closed, args=[data], daemon=True).start()
        deadline = time.monotonic() + _LONGEST_EXCHANGE
        while self.replies < replies or self.placed < placed or self.victims < victims:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{placed - self.placed} placements and {replies - self.replies} replies are owed")
            self._read(jobs)

    def run(self, requests, placed=0, victims=0):
        self.exchange(encode(requests), len(requests), placed, victims)

    def placer(self, asks):
        """A function that sends the asks and waits for all their instances. The encoding is done by then."""
        jobs = {params["job"] for _, params in asks}
        return partial(self.exchange, encode(asks), len(asks), instances_in(asks), jobs=jobs)

    def time_one(self, ask):
        """Seconds from sending an ask to reading its placement."""
        place, started = self.placer([ask]), time.perf_counter()
        place()
        return time.perf_counter() - started

    def _send_unless_closed(self, data):
        with suppress(OSError):  # the reader reports it
            for start in range(0, len(data), 2**18):  # in parts, since the timeout is for a whole call
                self._socket.sendall(data[start : start + 2**18])

    def _read(self, jobs):
        if not (data := self._socket.recv(2**18)):
            raise ConnectionError("the daemon closed the connection")
        self._unpacker.feed(data)
        for message in self._unpacker:
            if message[0] == 1:
                if message[2] is not None:
                    raise RuntimeError(f"the daemon refused a request: {message[2][1]}")
                self.replies += 1
            elif message[1] == "events":
                for event in message[2]:
                    self.victims += len(event.get("victims", ()))
                    if "placed" in event and (jobs is None or event["job"] in jobs):
                        self.placed += len(event["placed"])


class Rig:
    def __init__(self, daemon):
        self.daemon = daemon

    def connect(self, **subscription):
        line = Line(self.daemon.connect())
        line.call("subscribe", **subscription)
        return line

    def prepare(self, requests):
        """Applies requests that are not timed, and lets any snapshot that they caused finish."""
        Line(self.daemon.connect()).run(settled(requests))
        wait_until(lambda: not self.has_forks(), "the end of a snapshot")

    def has_forks(self):
        return any(Path(f"/proc/{pid}/task/{pid}/children").read_text() for pid in self.daemon.workers().values())

    @contextmanager
    def stopwatch(self, work):
        timing, (front, workers), started = Timing(work), self.cpu(), time.perf_counter()
        yield timing
        timing.seconds = time.perf_counter() - started
        front_after, workers_after = self.cpu()
        timing.front_cpu, timing.worker_cpu = front_after - front, workers_after - workers

    def time_placing(self, asks, line=None):
        """From the first byte sent to the last placement read."""
        place = (line or self.connect()).placer(asks)
        with self.stopwatch(instances_in(asks)) as timing:
            place()
        return timing

    def peak_mib(self):
        return sum(map(peak_mib, [self.daemon.process.pid, *self.daemon.workers().values()]))

    def cpu(self):
        front = cpu_seconds(self.daemon.process.pid, with_children=False)
        return front, sum(map(cpu_seconds, self.daemon.workers().values()))


def config_of(partition=None, names=("default",)):
    """Victims leave at once, and the priorities that the workloads use are open to any user."""
    return {"partitions": dict.fromkeys(names, {"grace": 0, "max_priority": 100} | (partition or {}))}


@contextmanager
def running(setup=(), partition=None, names=("default",)):
    with tempfile.TemporaryDirectory() as folder, closing(Daemon(folder, config_of(partition, names))) as daemon:
        rig = Rig(daemon.start())
        rig.prepare(setup)
        yield rig
