"""Blocked tasks that would fare alike sleep in one line, so that only the first of them is ever tried."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
from sortedcontainers import SortedList

from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.jobs import Task
from makeway_daemon.core.state.queues import Account, Queue
from makeway_daemon.core.vectors import Array, ascending, grown

Entry = tuple[int, int, int, Task | None]
"""Arrival, order within the job, ticket and task. Without a task: the point at which to wake more lines."""


class Line:
    __slots__ = ("awake", "group", "hopeless_at", "key", "members", "row")

    def __init__(self, group: Group, key: Hashable) -> None:
        self.group, self.key = group, key
        self.members: SortedList[tuple[int, int, Task]] = SortedList()
        self.awake = False
        self.row = 0
        self.hopeless_at = -1
        """The nodes' epoch in which it was found too large even for the empty cluster."""

    @property
    def head(self) -> Task:
        return self.members[0][2]


class LineTable:
    """A group's lines as columns, so that those which a change cannot help cost no Python at all."""

    _COLUMNS = ("arrival", "offered", "searched", "live", "limited", "preempts", "solo")

    def __init__(self) -> None:
        self.lines: list[Line | None] = []
        self.needs: dict[str, Array] = {}
        self.arrival: Array = np.zeros(0, np.int64)
        self.offered: Array = np.zeros(0, np.int64)
        self.searched: Array = np.zeros(0, np.int64)
        self.live: Array = np.zeros(0, bool)
        self.limited: Array = np.zeros(0, bool)
        """Waiting for room under a max, rather than on a node."""
        self.preempts: Array = np.zeros(0, bool)
        self.solo: Array = np.zeros(0, bool)
        """Might take from its own job."""
        self.least: Vector | None = None
        """No line needs less than this."""
        self.any_limited = self.any_preempts = self.any_solo = False
        self._vacant: list[int] = []

    def add(self, line: Line, needs: Vector, preempts: bool, solo: bool) -> None:
        if not self._vacant:
            self._grow()
        line.row = row = self._vacant.pop()
        self.lines[row] = line
        for name in needs.keys() - self.needs.keys():
            self.needs[name] = np.zeros(len(self.lines), np.int64)
        for name, column in self.needs.items():
            column[row] = needs.get(name, 0)
        self.live[row], self.preempts[row], self.solo[row] = True, preempts, solo
        self.any_preempts |= preempts
        self.any_solo |= solo
        least = needs if self.least is None else self.least
        self.least = {name: min(amount, needs[name]) for name, amount in least.items() if name in needs}

    def remove(self, line: Line) -> None:
        self.lines[line.row], self.live[line.row] = None, False
        self._vacant.append(line.row)

    def within(self, amounts: Mapping[str, int]) -> Array:
        """The lines that need no more than these amounts. A resource left out is no limit."""
        mask = self.live.copy()
        for name, column in self.needs.items():
            if name in amounts:
                mask &= column <= max(amounts[name], 0)
        return mask

    def in_order(self, mask: Array) -> Iterator[Line]:
        rows = mask.nonzero()[0]
        return (line for row in ascending(rows, self.arrival[rows]) if (line := self.lines[row]))

    def _grow(self) -> None:
        old = len(self.lines)
        size = old + old // 2 + 4
        for name in self._COLUMNS:
            setattr(self, name, grown(getattr(self, name), size))
        self.needs = {name: grown(column, size) for name, column in self.needs.items()}
        self.lines += [None] * (size - old)
        self._vacant = list(range(size - 1, old - 1, -1))


class Group:
    """The waiting tasks of one priority in one leaf; where users take turns, those of one `account`."""

    __slots__ = (
        *("account", "awake", "batch", "freed_from", "leaf", "lines"),
        *("priority", "scan_ticket", "searching", "table"),
    )

    def __init__(self, leaf: Queue, priority: int, account: Account | None) -> None:
        self.leaf, self.priority, self.account = leaf, priority, account
        self.awake: list[Entry] = []
        self.lines: dict[Hashable, Line] = {}
        self.table: LineTable | None = None
        self.scan_ticket = 0
        """Not zero while some lines may still be woken for what has changed."""
        self.batch = 0
        self.freed_from: int | None = None
        self.searching = False
