"""Which events a subscriber wants. An index lets one reading of a batch serve every filter."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache

import msgspec
from msgspec import Raw, Struct

from makeway_protocol.control import Subscribe
from makeway_protocol.errors import Invalid, shown, suggestion
from makeway_protocol.events import EVENT_TYPES

Filter = tuple[tuple[str, frozenset[str]], ...]
"""Conditions that must all hold, the most selective first: an aspect of the event, and the values wanted."""


class _Part(Struct, gc=False):
    node: str
    job: str | None = None
    queue: str | None = None


class _Subject(Struct, gc=False):
    """The fields by which any event names whom it concerns."""

    type: str
    job: str | None = None
    queue: str | None = None
    node: str | None = None
    by: str | None = None
    jobs: tuple[str, ...] = ()
    placed: tuple[_Part, ...] = ()
    holds: tuple[_Part, ...] = ()
    victims: tuple[_Part, ...] = ()


split_events = msgspec.msgpack.Decoder(list[Raw]).decode
_subjects = msgspec.msgpack.Decoder(list[_Subject]).decode


def _nodes(event: _Subject) -> Collection[str | None]:
    if parts := event.placed + event.holds + event.victims:
        return {part.node for part in parts}
    return (event.node,)


def _jobs(event: _Subject) -> Collection[str | None]:
    if event.victims or event.jobs or event.by:
        return {event.job, event.by, *event.jobs, *(victim.job for victim in event.victims)}
    return (event.job,)


def _queues(event: _Subject) -> Collection[str | None]:
    own = _lineage(event.queue)
    return own.union(*{_lineage(victim.queue) for victim in event.victims}) if event.victims else own


@lru_cache(maxsize=4096)
def _lineage(queue: str | None) -> frozenset[str]:
    return _lineage(queue.rpartition(".")[0]) | {queue} if queue else frozenset()


_ASPECTS: dict[str, Callable[[_Subject], Collection[str | None]]] = {
    "node": _nodes,
    "job": _jobs,
    "queue": _queues,
    "type": lambda event: (event.type,),
}


def filter_of(request: Subscribe) -> Filter:
    for name in request.types or ():
        if name not in EVENT_TYPES:
            hint = suggestion(name, EVENT_TYPES) or f"; expected some of {', '.join(EVENT_TYPES)}"
            raise Invalid(f"types has {shown(name)}{hint}", {"field": "types"})
    names = {"node": request.node, "job": request.job, "queue": request.queue}
    conditions = [(aspect, frozenset([name])) for aspect, name in names.items() if name is not None]
    if request.types is not None:
        conditions.append(("type", frozenset(request.types)))
    return tuple(conditions)


class FilterIndex:
    """Holds filters that are not empty, each under its first condition."""

    def __init__(self) -> None:
        self._tables: dict[str, dict[str | None, set[Filter]]] = {aspect: {} for aspect in _ASPECTS}

    def add(self, wanted: Filter) -> None:
        aspect, values = wanted[0]
        for value in values:
            self._tables[aspect].setdefault(value, set()).add(wanted)

    def remove(self, wanted: Filter) -> None:
        aspect, values = wanted[0]
        table = self._tables[aspect]
        for value in values:
            table[value].remove(wanted)
            if not table[value]:
                del table[value]

    def select(self, batch: bytes) -> dict[Filter, list[Raw]]:
        """The events of an encoded batch that each filter lets through, still encoded."""
        if not any(self._tables.values()):
            return {}
        chosen: dict[Filter, list[Raw]] = defaultdict(list)
        events = list(zip(_subjects(batch), split_events(batch), strict=True))
        for aspect, table in self._tables.items():
            values_of = _ASPECTS[aspect]
            for event, encoded in events if table else ():
                for value in values_of(event):
                    for wanted in table.get(value, ()):
                        if len(wanted) == 1 or _meets(event, wanted[1:]):
                            chosen[wanted].append(encoded)
        return chosen


def _meets(event: _Subject, conditions: Filter) -> bool:
    return not any(values.isdisjoint(_ASPECTS[aspect](event)) for aspect, values in conditions)
