"""Reads a partition's retained events. Where older ones are gone, it makes up events for the state that they left."""

from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from makeway.blocking import Client
from makeway_protocol import events
from makeway_protocol.control import PartitionStatus
from makeway_protocol.errors import Gap, NotFound
from makeway_protocol.events import AnyEvent
from makeway_protocol.records import NodeSpec, Placed
from makeway_protocol.results import JobInfo
from makeway_protocol.text import counted

_UNUSED_TYPES = ("metrics", "quota", "holds_ended", "reserved", "ended")
# A busy daemon drops its oldest events all the time, so each further try starts later.
_SHARES_SKIPPED = (0, 0.01, 0.1)

Instance = tuple[str, str, int]
"""A job, a task and an index."""


@dataclass
class History:
    partition: str
    events: list[AnyEvent]
    now: float
    done_before: set[Instance] = field(default_factory=set)
    """What had ended before the first event, in jobs that went on."""
    notes: list[str] = field(default_factory=list)

    @property
    def start(self) -> float:
        return self.events[0].time if self.events else self.now


def read_history(address: str | None, partition: str) -> History:
    with Client(address, partition=partition) as client:
        client.list_queues()  # refuses an unknown partition
        status, first_seq, held = _read_events(client)
        history = History(partition, held, client.list_jobs(limit=0).time)
        if first_seq > 1:
            history.notes.append(f"the events before {first_seq:,} are no longer held; the start is pieced together")
            made_up = [*_first_config(history, status), *_first_nodes(history, client), *_first_jobs(history, client)]
            history.events[:0] = made_up
        return history


def _read_events(
    client: Client, tries: tuple[float, ...] = _SHARES_SKIPPED
) -> tuple[PartitionStatus, int, list[AnyEvent]]:
    [status] = [one for one in client.status().partitions if one.partition == client.partition]
    after = max(status.oldest_seq - 1, 0) + int((status.seq - status.oldest_seq) * tries[0])
    types = [name for name in events.EVENT_TYPES if name not in _UNUSED_TYPES]
    try:
        with client.events(after={client.partition: after}, types=types, follow=False) as stream:
            held: list[AnyEvent] = []
            while batch := stream.read():
                held += [event for event in batch if not isinstance(event, events.Evaluation) or event.placed]
            return status, after + 1, held
    except Gap:
        if len(tries) == 1:
            raise
        return _read_events(client, tries[1:])


def _first_config(history: History, status: PartitionStatus) -> list[AnyEvent]:
    reload = next((event for event in history.events if isinstance(event, events.Configured)), None)
    if reload:
        history.notes.append("the config before its first reload is not known, so the one after it stands in")
    return [events.Configured(0, history.start, history.partition, reload.config if reload else status.config)]


def _first_nodes(history: History, client: Client) -> list[AnyEvent]:
    """A node was there from the start unless it is first heard of by being put."""
    nodes, head = {node.node: node for node in client.list_nodes().nodes}, (0, history.start, history.partition)
    specs, was_there, changed_state = dict[str, NodeSpec](), dict[str, bool](), set[str]()
    for event in history.events:
        if isinstance(event, events.NodePut):
            specs.setdefault(event.node, event.spec)
            was_there.setdefault(event.node, False)
        elif isinstance(event, events.Evaluation):
            was_there |= {one.node: True for one in event.placed if one.node not in was_there}
        elif isinstance(event, events.Released | events.NodeState | events.NodeRemoved):
            was_there.setdefault(event.node, True)
            if isinstance(event, events.NodeState):
                changed_state.add(event.node)
    made_up: list[AnyEvent] = []
    for name in {**nodes, **specs}:
        if was_there.get(name, True):
            made_up.append(events.NodePut(*head, name, specs[name] if name in specs else nodes[name].spec))
            if name in nodes and name not in changed_state and nodes[name].state != "ready":
                made_up.append(events.NodeState(*head, name, False, True, nodes[name].drain_deadline))
    if unknown := len(was_there.keys() - nodes.keys() - specs.keys()):
        history.notes.append(f"left out {counted(unknown, 'node')} of unknown size, removed since")
    return made_up


def _first_jobs(history: History, client: Client) -> list[AnyEvent]:
    start, head = history.start, (0, history.start, history.partition)
    running, later = _instances_in(history.events)
    older = [job for job in client.list_jobs().jobs if job.submitted <= start and (job.ended or start) >= start]
    created = {event.job for event in history.events if isinstance(event, events.Submitted) and event.time == start}
    made_up: list[AnyEvent] = []
    for summary in older:
        if summary.submitted == start and summary.job in created:
            continue
        try:
            job = client.get_job(summary.job)
        except NotFound:
            continue
        placed = running.pop(job.job, []) + [
            Placed(one.allocation, one.task, one.index, one.node, one.devices, one.ports)
            for one in job.allocations
            if one.started <= start and (job.job, one.task, one.index) not in later
        ]
        history.done_before |= _done_before(job, later, {(job.job, one.task, one.index) for one in placed})
        about = (*head, job.job, job.queue, job.state)
        spec = replace(job.spec, after=()) if placed else job.spec
        made_up.append(events.Submitted(*about, job.user, job.priority, job.tasks, spec))
        made_up.append(events.Evaluation(*about, placed, {}, adopted=True))
    known = {event.job for event in (*made_up, *history.events) if isinstance(event, events.Submitted)}
    if unknown := len({event.job for event in history.events if isinstance(event, events.JobEvent)} - known):
        history.notes.append(f"left out {counted(unknown, 'job')} from before then, forgotten since (job_retention)")
    return made_up


def _instances_in(held: list[AnyEvent]) -> tuple[dict[str, list[Placed]], set[Instance]]:
    """By job, what is released without having been placed; and every instance that is placed."""
    running, later = defaultdict[str, list[Placed]](list), set[Instance]()
    for event in held:
        if isinstance(event, events.Evaluation):
            later.update((event.job, one.task, one.index) for one in event.placed)
        elif isinstance(event, events.Released) and (event.job, event.task, event.index) not in later:
            running[event.job].append(Placed(event.allocation, event.task, event.index, event.node))
    return running, later


def _done_before(job: JobInfo, later: set[Instance], running: set[Instance]) -> set[Instance]:
    """Instances start in order, so of those never heard of only the last can still have been waiting."""
    done = set()
    for task in job.tasks:
        may_be_waiting = job.pending > 0 or job.state == "cancelled"
        for index in reversed(range(task.count)):
            if (instance := (job.job, task.name, index)) in later or instance in running:
                may_be_waiting = False
            elif not may_be_waiting:
                done.add(instance)
    return done
