"""The latest events that pass a filter, found by reading the journal backwards.

A subscription would cost the front some work for every event. This reads only when a page asks, only what is new
since the same search last ran, and only until the page is full or a budget is spent.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import msgspec
import trio

from makeway_daemon.service.feed import Feed
from makeway_daemon.service.filters import Filter, FilterIndex
from makeway_daemon.store.interface import Batch, Store
from makeway_protocol.describe import describe
from makeway_protocol.events import AnyEvent, Preemption

ROWS = 100
_BUDGET_BYTES = 32 * 2**20
_READ_BYTES = 2**18
_WIDEST_WINDOW = 8_192
_SEARCHES_KEPT = 64

_decode = msgspec.msgpack.Decoder(AnyEvent).decode


class Entry(NamedTuple):
    """What a page shows of an event, which may itself be very large."""

    seq: int
    time: float
    type: str
    text: str
    job: str | None
    queue: str | None
    losers: Counter[str]
    """Of a preemption: the number of victims, by job."""
    rules: list[str]


class Found(NamedTuple):
    """Every match above `low` and up to `high`, newest first."""

    entries: list[Entry]
    low: int
    high: int


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers = trio.CapacityLimiter(1)
        self._searches: dict[tuple[Feed, Filter, int | None], Found] = {}

    async def search(self, feed: Feed, wanted: Filter, before: int | None = None) -> Found:
        key, high = (feed, wanted, before), feed.latest if before is None else min(before - 1, feed.latest)
        found = self._searches.get(key, Found([], 0, 0))
        if high > found.high:
            low = min(max(found.high, feed.oldest - 1), high)
            new = await trio.to_thread.run_sync(self._scan, feed.partition, wanted, low, high, limiter=self._readers)
            found = _page(new.entries + found.entries, found.low, high) if new.low == found.high else new
        self._searches.pop(key, None)
        self._searches[key] = found
        if len(self._searches) > _SEARCHES_KEPT:
            del self._searches[next(iter(self._searches))]
        return found

    def _scan(self, partition: str, wanted: Filter, low: int, high: int) -> Found:
        (index := FilterIndex()).add(wanted)
        needles, entries, reached = _needles(wanted), list[Entry](), high
        for batch in self._backwards(partition, low, high):
            if all(needle in batch.events for needle in needles):
                for encoded in reversed(index.select(batch.events).get(wanted, [])):
                    if low < (event := _decode(encoded)).seq <= high:
                        entries.append(_entry(event))
                    if len(entries) == ROWS:
                        return _page(entries, low, high)
            reached = batch.first_seq - 1
        return Found(entries, max(reached, low), high)

    def _backwards(self, partition: str, low: int, high: int) -> Iterator[Batch]:
        """A store reads only forwards, so this steps back a window at a time."""
        width, budget = 2 * ROWS, _BUDGET_BYTES
        while high > low and budget > 0:
            after, window, size = max(low, high - width), list[Batch](), 0
            while after < high and size < _BUDGET_BYTES:
                batches = [one for one in self._store.read(partition, after, _READ_BYTES) if one.first_seq <= high]
                if not batches:
                    return  # past retention
                window += batches
                after, size = batches[-1].last_seq, size + sum(len(one.events) for one in batches)
            if after < high:
                width = max(width // 4, 1)  # these events are too large to hold so many at once
                continue
            yield from reversed(window)
            high, budget = window[0].first_seq - 1, budget - size
            if size < 4 * _READ_BYTES:
                width = min(2 * width, _WIDEST_WINDOW)


def _page(entries: list[Entry], low: int, high: int) -> Found:
    return Found(entries[:ROWS], entries[ROWS - 1].seq - 1 if len(entries) >= ROWS else low, high)


def _needles(wanted: Filter) -> list[bytes]:
    """Bytes without which a batch cannot match. Looking for them is far cheaper than decoding it."""
    sole = [(aspect, next(iter(values))) for aspect, values in wanted if len(values) == 1]
    encode = msgspec.msgpack.encode
    return [encode("type") + encode(value) if aspect == "type" else value.encode() for aspect, value in sole]


def _entry(event: AnyEvent) -> Entry:
    victims = event.victims if isinstance(event, Preemption) else []
    job, queue = getattr(event, "job", None), getattr(event, "queue", None)
    losers, rules = Counter(victim.job for victim in victims), sorted({victim.reason for victim in victims})
    return Entry(event.seq, event.time, event.type, describe(event), job, queue, losers, rules)


def evictions(entries: list[Entry]) -> list[Entry]:
    """Those with victims. A job makes a plan for each instance; those of one moment are shown as one."""
    merged = []
    for _, run in groupby(
        (one for one in entries if one.losers), lambda one: (one.time, one.job, one.queue, one.rules)
    ):
        plans = list(run)
        merged.append(plans[0]._replace(losers=sum((plan.losers for plan in plans), Counter())))
    return merged
