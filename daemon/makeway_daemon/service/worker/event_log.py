"""The log's account of evictions, written from the events."""

from collections.abc import Iterator

from makeway_daemon.config import LogFormat
from makeway_daemon.service.log_lines import render
from makeway_protocol.events import AnyEvent, ClockStepped, NodeRemoved, Preemption, Quota, QuotaFigures

_Line = tuple[str, str, dict[str, object]]
_LOGGED = frozenset((Preemption, Quota, NodeRemoved, ClockStepped))


def describe(events: list[AnyEvent], log_format: LogFormat) -> str:
    return "".join(
        [
            render(log_format, event.time, level, message, {"partition": event.partition, "seq": event.seq, **fields})
            for event in events
            if type(event) in _LOGGED
            for level, message, fields in _lines(event)
        ]
    )


def _lines(event: AnyEvent) -> Iterator[_Line]:
    match event:
        case Preemption():
            if event.quota is not None:
                yield "WARNING", "quota cut", {"queue": event.queue, "victims": len(event.victims)} | _of(event.quota)
            yield from _victims(event)
        case Quota(status="stuck"):
            yield "WARNING", "quota cut finds no lawful victim", {"queue": event.queue} | _of(event.figures)
        case NodeRemoved(timed_out=True):
            yield "WARNING", "node removed after its agent fell silent", {"node": event.node}
        case ClockStepped():
            yield "WARNING", "the wall clock stepped, and deadlines moved with it", {"seconds": round(event.seconds, 3)}


def _victims(event: Preemption) -> Iterator[_Line]:
    """A victim's asker is the instance that gets its node; one that only relieves a max is put down to the first."""
    instances = {held.node: f"{held.task}/{held.index}" for held in reversed(event.holds)}
    first = instances[event.holds[0].node] if event.holds else None
    for victim in event.victims:
        fields: dict[str, object] = {
            "reason": victim.reason,
            "asker_job": event.job,
            "asker_instance": instances.get(victim.node, first),
            "asker_queue": event.queue,
            "victim_job": victim.job,
            "victim_allocation": victim.allocation,
            "victim_resources": victim.resources,
            "victim_node": victim.node,
            "victim_queue": victim.queue,
        }
        yield "INFO", "preempting", fields


def _of(figures: QuotaFigures) -> dict[str, object]:
    return {key: getattr(figures, key) for key in figures.__struct_fields__}
