"""The whole state as chunks of msgpack, so that recovery need not replay the journal from its start.

This is a stored format. A field may be added at the end of a record, with a default; anything else needs a migration.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from makeway_daemon.core.ledger import Ledger
from makeway_daemon.core.private import Receipt
from makeway_daemon.core.settings import parse_partition
from makeway_daemon.core.state import books, changes, reconfiguring
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Departure, Job, Report, Seat, Task
from makeway_daemon.core.state.queues import Meter, Queue
from makeway_daemon.core.state.room import Devices, Ports
from makeway_daemon.core.state.timers import Timer
from makeway_protocol.events import NodePut, NodeState
from makeway_protocol.records import Eviction, JobSpec, NodeSpec, Outcome, TaskSpec
from makeway_protocol.requests import Launch
from makeway_protocol.results import PastAllocation

_CHUNK_BYTES = 512 * 1024
_SEATS_PER_RECORD = 2_000


class _Record(Struct, array_like=True, gc=False):
    pass


class _Start(_Record, tag="start"):
    seq: int
    now: float
    config: dict[str, Any]


class _Node(_Record, tag="node"):
    name: str
    spec: NodeSpec
    silent: bool
    draining: bool
    drain_deadline: float | None


class _Seat(_Record):
    id: int
    index: int
    node: str
    since: float
    devices: Devices
    ports: Ports
    departure: Departure | None


class _Task(_Record):
    spec: TaskSpec
    fresh: int
    finished: int
    asked: tuple[tuple[int, float], ...]
    requeued: dict[int, float] | None
    resting: dict[int, float] | None
    launch: Launch | None
    seats: list[_Seat]


class _Rare(_Record):
    """The fields that most jobs leave as they are, named as on Job."""

    failed: int = 0
    reason: str | None = None
    exit_status: int | None = None
    awaited: int = 0
    reclaimed: bool = False
    barred: bool = False
    broken_until: float | None = None
    failures: dict[str, int] | None = None
    reported: tuple[Report, ...] = ()
    evictions: tuple[Eviction, ...] = ()


class _Job(_Record, tag="job"):
    name: str
    queue: str
    user: str
    priority: int
    asked_priority: int
    spec: JobSpec
    submitted: float
    outcome: Outcome | None
    ended: float | None
    tasks: list[_Task]
    rare: _Rare | None
    past: list[PastAllocation] | None
    dependents: list[str] | None


class _MoreSeats(_Record, tag="seats"):
    job: str
    task: str
    seats: list[_Seat]


class _Meter(_Record, tag="meter"):
    queue: str
    user: str | None
    total: dict[str, float]
    recent: dict[str, float]
    time: float
    over_since: float | None = None
    stuck: bool = False


class _Receipts(_Record, tag="receipts"):
    receipts: list[Receipt]


class _End(_Record, tag="end"):
    last_allocation: int
    evictions: dict[str, int]
    wait_counts: list[int]
    wait_sum: float
    starving: list[str]


_AnyRecord = _Start | _Node | _Job | _MoreSeats | _Meter | _Receipts | _End
_NOTHING_RARE = _Rare()
_PLAIN_JOB = JobSpec()


def write(ledger: Ledger) -> Iterator[bytes]:
    encoder, chunk, size = msgspec.msgpack.Encoder(), list[msgspec.Raw](), 0
    for record in _records(ledger):
        chunk.append(msgspec.Raw(encoder.encode(record)))
        size += len(chunk[-1])
        if size >= _CHUNK_BYTES or isinstance(record, _End):
            yield encoder.encode(chunk)
            chunk, size = [], 0


def _records(ledger: Ledger) -> Iterator[_AnyRecord]:
    cluster = ledger.cluster
    yield _Start(ledger.seq, cluster.now, cluster.settings.table)
    for node in cluster.nodes:
        yield _Node(node.name, node.spec, node.silent, node.draining, node.drain_deadline)
    for job in cluster.jobs.values():
        yield from _job_records(job)
    for queue in cluster.queues.values():
        for meter in (queue, *queue.accounts.values()):
            history = meter.history
            yield _Meter(
                queue.path, meter.user, history.total, history.recent, history.time, queue.over_since, queue.stuck
            )
    receipts = iter(ledger.receipts.values())
    while some := list(islice(receipts, _SEATS_PER_RECORD)):
        yield _Receipts(some)
    starving = [job.name for job in cluster.starving]
    yield _End(cluster.last_allocation, dict(cluster.evictions), cluster.waits.counts, cluster.waits.sum, starving)


def _job_records(job: Job) -> Iterator[_AnyRecord]:
    tasks, more = [], []
    for name, task in job.tasks.items():
        seats = [
            _Seat(seat.id, seat.index, seat.node.name, seat.since, seat.devices, seat.ports, seat.departure)
            for seat in (*task.running.values(), *(task.holds or {}).values())
        ]
        requeued = dict(task.requeued) if task.requeued else None
        first = seats[:_SEATS_PER_RECORD]
        tasks.append(
            _Task(task.spec, task.fresh, task.finished, task.asked, requeued, task.resting, task.launch, first)
        )
        for start in range(_SEATS_PER_RECORD, len(seats), _SEATS_PER_RECORD):
            more.append(_MoreSeats(job.name, name, seats[start : start + _SEATS_PER_RECORD]))
    rare = _Rare(*(getattr(job, field) for field in _Rare.__struct_fields__))
    yield _Job(
        *(job.name, job.queue.path, job.account.user, job.priority, job.asked_priority, job.spec, job.submitted),
        outcome=job.outcome,
        ended=job.ended,
        tasks=tasks,
        rare=None if rare == _NOTHING_RARE else rare,
        past=list(job.past) or None,
        dependents=[dependent.name for dependent in job.dependents if not dependent.outcome] or None,
    )
    yield from more


def read(ledger: Ledger, chunks: Iterable[bytes]) -> None:
    cluster, decoder = ledger.cluster, msgspec.msgpack.Decoder(list[_AnyRecord])
    waited_for: dict[str, list[str]] = {}
    for chunk in chunks:
        for record in decoder.decode(chunk):
            match record:
                case _Job():
                    _read_job(cluster, record)
                    if record.dependents:
                        waited_for[record.name] = record.dependents
                case _MoreSeats():
                    _read_seats(cluster, cluster.jobs[record.job].tasks[record.task], record.seats)
                case _Node():
                    head = (0, cluster.now, cluster.partition, record.name)
                    changes.apply(cluster, NodePut(*head, record.spec))
                    changes.apply(cluster, NodeState(*head, record.silent, record.draining, record.drain_deadline))
                case _Start():
                    ledger.seq, cluster.now = record.seq, record.now
                    reconfiguring.configure(cluster, parse_partition(record.config))
                case _Meter():
                    _read_meter(cluster.queues[record.queue], record)
                case _Receipts():
                    for receipt in record.receipts:
                        ledger.remember(receipt)
                case _End():
                    cluster.last_allocation = record.last_allocation
                    cluster.starving = {cluster.jobs[name]: None for name in record.starving}
                    cluster.evictions.update(record.evictions)
                    cluster.waits.counts, cluster.waits.sum = record.wait_counts, record.wait_sum
    for node in cluster.nodes:
        if node.holds:
            node.recount(cluster.settings.devices)  # a hold may have the port of one who is leaving
    for name, dependents in waited_for.items():
        cluster.jobs[name].dependents = [cluster.jobs[dependent] for dependent in dependents]
    for job in sorted(cluster.ended, key=lambda job: job.ended or 0):
        cluster.ended.move_to_end(job)


def _read_meter(queue: Queue, record: _Meter) -> None:
    meter: Meter = queue if record.user is None else queue.account(record.user)
    meter.history.total, meter.history.recent, meter.history.time = record.total, record.recent, record.time
    queue.over_since, queue.stuck = record.over_since, record.stuck


def _read_job(cluster: Cluster, record: _Job) -> None:
    # An ended job may outlive its queue.
    leaf = cluster.queues.get(record.queue) or Queue(record.queue, cluster.queues[""])
    job = books.new_job(cluster, record.name, leaf, record.user, record.asked_priority, _PLAIN_JOB)
    job.priority, job.submitted, job.outcome = record.priority, record.submitted, record.outcome
    if record.spec != _PLAIN_JOB:
        job.spec = record.spec
    for saved in record.tasks:
        task = books.put_task(cluster, job, saved.spec, books.shape_of(cluster, job, saved.spec))
        task.fresh, task.pending, task.asked = saved.fresh, saved.spec.count - saved.fresh, saved.asked
        task.finished, task.ready, task.launch = saved.finished, saved.finished, saved.launch
        job.ready += saved.finished
        for index, since in (saved.requeued or {}).items():
            task.requeue(index, since)
        for index, until in (saved.resting or {}).items():
            books.rest(cluster, task, index, until)
        job.unfinished += task.waiting - saved.spec.count
        _read_seats(cluster, task, saved.seats)
    job.past = record.past or ()
    if record.rare:
        for field in _Rare.__struct_fields__:
            setattr(job, field, getattr(record.rare, field))
        cluster.set_broken(job, job.broken_until)
        if job.reclaimed:
            books.mark_reclaimed(job)
    if record.ended is not None:
        job.ended = record.ended
        cluster.ended[job] = None
        books.count_unfinished(cluster, job, -1)


def _read_seats(cluster: Cluster, task: Task, saved: list[_Seat]) -> None:
    task.job.unfinished += len(saved)
    running, leaving = [], []
    for one in saved:
        seat = Seat(task, cluster.nodes.by_name[one.node], one.devices, one.ports, one.index, one.id, one.since)
        if not one.id:
            cluster.hold(seat)
            continue
        seat.node.occupy(seat)
        running.append(seat)
        if one.departure:
            leaving.append((seat, one.departure))
    if running:
        cluster.register(task, running)
    for seat, departure in leaving:
        cluster.give_notice(seat, departure)
        cluster.timers.set(Timer.GRACE, seat, departure.deadline)
