"""One answer for all who ask the same thing, kept the longer the more it cost. So a busy daemon is asked less."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import trio

T = TypeVar("T")

_KEPT_FOR_COST_TIMES = 20
_LONGEST = 10.0
_MOST_ANSWERS = 128


@dataclass
class _Entry(Generic[T]):
    turn: trio.Lock = field(default_factory=trio.Lock)
    answer: tuple[T, float] | None = None
    expiry: float = 0


class Shared(Generic[T]):
    def __init__(self, shortest: float) -> None:
        self._shortest = shortest
        self._entries: dict[Hashable, _Entry[T]] = {}

    async def get(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> tuple[T, float]:
        """The answer, and for how many seconds it is kept. A failure is not kept."""
        entry = self._entries.pop(key) if key in self._entries else _Entry[T]()
        self._entries[key] = entry
        if len(self._entries) > _MOST_ANSWERS:
            del self._entries[next(iter(self._entries))]
        async with entry.turn:
            if entry.answer is None or entry.expiry <= trio.current_time():
                began = trio.current_time()
                value = await make()
                seconds = min(max((trio.current_time() - began) * _KEPT_FOR_COST_TIMES, self._shortest), _LONGEST)
                entry.answer, entry.expiry = (value, seconds), trio.current_time() + seconds
            return entry.answer
