"""Deadlines, each known by its kind and its subject."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from sortedcontainers import SortedList


class Timer(IntEnum):
    """Timers due at the same instant fire in this order."""

    GRACE = 0
    NODE = 1
    LEASE = 2
    TIME_LIMIT = 3
    DRAIN = 4
    GANG = 5
    BACKOFF = 6
    DELAY = 7
    COMING_OF_AGE = 8
    RESERVE = 9
    ROUND = 10
    """Only asks for a round; the subject says whose timer it is."""


_Entry = tuple[float, Timer, int, Any]


class Timers:
    def __init__(self) -> None:
        self._due: SortedList[_Entry] = SortedList()
        self._entries: dict[tuple[Timer, object], _Entry] = {}
        self._count = 0

    def set(self, kind: Timer, subject: object, time: float) -> None:
        self.cancel(kind, subject)
        self._count += 1
        entry = self._entries[kind, subject] = (time, kind, self._count, subject)
        self._due.add(entry)

    def set_if_sooner(self, kind: Timer, subject: object, time: float) -> None:
        entry = self._entries.get((kind, subject))
        if entry is None or time < entry[0]:
            self.set(kind, subject, time)

    def cancel(self, kind: Timer, subject: object) -> None:
        if entry := self._entries.pop((kind, subject), None):
            self._due.remove(entry)

    def subjects(self, kind: Timer) -> Iterator[Any]:
        """The soonest first."""
        return (entry[3] for entry in self._due if entry[1] is kind)

    def next(self) -> float | None:
        return self._due[0][0] if self._entries else None

    def pop(self, now: float) -> tuple[Timer, Any] | None:
        if not self._entries or self._due[0][0] > now:
            return None
        _, kind, _, subject = self._due.pop(0)
        del self._entries[kind, subject]
        return kind, subject

    def shift(self, seconds: float) -> None:
        self._entries = {key: (entry[0] + seconds, *entry[1:]) for key, entry in self._entries.items()}
        self._due = SortedList(self._entries.values())
