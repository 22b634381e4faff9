"""Drives a scheduler as the daemon does, on a clock that the test moves."""

import msgspec

from makeway_daemon.core.access import Caller
from makeway_daemon.core.private import PrivateRecord
from makeway_daemon.core.scheduler import Options, Scheduler
from makeway_daemon.core.settings import parse_partition
from makeway_protocol.events import AnyEvent
from makeway_protocol.requests import METHODS
from makeway_protocol.validation import convert
from tests.core.recount import check_everything

ADMIN = Caller("root", admin=True)
TASK_KEYS = {"count", "ports", "constraints", "prefer", "tolerations", "required_node", "running_on", "launch"}
RESOURCES = {"cpu", "memory", "gpu"}
BATCH = tuple[list[AnyEvent], list[PrivateRecord]]


def task(name="main", **fields):
    resources = {key: fields.pop(key) for key in list(fields) if key in RESOURCES}
    return {"name": name, "resources": resources, **fields}


class Bench:
    """Every step ends with a full recount. `grace` is 0 unless given."""

    def __init__(self, options=None, recount=True, **config):
        self.options, self.recount = options or Options(), recount
        self.scheduler = Scheduler("default", self.options)
        self.now, self.journal, self.events = 0.0, [], []
        self.config = {"grace": 0}
        self.reload(**config)

    @property
    def cluster(self):
        return self.scheduler.cluster

    def reload(self, **changes):
        config = self.config | changes
        self.scheduler.configure(parse_partition(config), self.now)
        self.config = config
        return self.settle()

    def send(self, method, caller=ADMIN, **params):
        return self.scheduler.handle(convert(params, METHODS[method]), caller, self.now)

    def call(self, method, caller=ADMIN, **params):
        result = self.send(method, caller, **params)
        self.settle()
        return result

    def settle(self):
        self.scheduler.advance(self.now)
        return self.commit()

    def commit(self):
        batch = self.scheduler.take_batch()
        self.journal.append(msgspec.msgpack.encode(batch))
        self.events += batch[0]
        if self.recount:
            check_everything(self.scheduler)
        return batch[0]

    def wait(self, seconds):
        end = self.now + seconds
        while (due := self.scheduler.next_timer()) is not None and due <= end:
            self.now = max(due, self.now)
            self.settle()
        self.now = end
        self.settle()

    def replayed(self):
        scheduler = Scheduler("default", self.options)
        for batch in self.journal:
            scheduler.replay(*msgspec.msgpack.decode(batch, type=BATCH))
        return scheduler

    def restored(self):
        scheduler = Scheduler("default", self.options)
        scheduler.restore(self.scheduler.snapshot())
        return scheduler

    def restart(self, from_snapshot=False, down_for=0):
        self.scheduler = self.restored() if from_snapshot else self.replayed()
        self.now += down_for
        self.scheduler.resume(self.now)
        return self.settle()

    def node(self, name, **fields):
        resources = {key: fields.pop(key) for key in list(fields) if key in RESOURCES}
        self.call("put_node", node=name, resources=resources, **fields)

    def nodes(self, count, **fields):
        for number in range(count):
            self.node(f"n{number}", **fields)

    def ask(self, job, *tasks, caller=ADMIN, settle=True, **fields):
        own = {key: fields.pop(key) for key in list(fields) if key in TASK_KEYS | RESOURCES}
        (self.call if settle else self.send)("ask", caller, job=job, tasks=list(tasks) or [task(**own)], **fields)

    def job(self, name):
        return self.send("get_job", job=name)

    def where(self, name):
        return sorted(allocation.node for allocation in self.job(name).allocations)

    def running(self, *names):
        counts = [len(self.job(name).allocations) for name in names]
        return counts[0] if len(counts) == 1 else counts

    def blocked(self, name, task="main"):
        return self.send("why", job=name).blocked[task]

    def of_type(self, kind):
        return [event for event in self.events if event.type == kind]

    def victims(self):
        return sorted((victim.job, victim.reason) for event in self.of_type("preemption") for victim in event.victims)
