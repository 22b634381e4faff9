"""Blocked tasks that would fare alike sleep in one line, so that only the first of them is ever tried."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
from sortedcontainers import SortedList

from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.jobs import Task
from makeway_daemon.core.state.queues import Account, Queue
from makeway_daemon.core.vectors import Array, ascending, grown

PAGE_LINES = 4096


class Line:
    __slots__ = ("awake", "is_outsized", "key", "members", "page", "row")

    def __init__(self, page: Page, key: Hashable) -> None:
        self.page, self.key = page, key
        self.members: SortedList[tuple[int, int, Task]] = SortedList()
        self.awake = False
        self.is_outsized = False
        """Whether it has ever failed for want of room, rather than for a cap on running jobs."""
        self.row = 0

    @property
    def head(self) -> Task:
        return self.members[0][2]


class Page:
    """Some of a group's lines as columns. Lines that a change cannot help cost no Python, and whole pages nothing."""

    _COLUMNS = ("arrival", "offered", "searched", "hopeless_at", "live", "limited", "preempts", "solo")

    def __init__(self, group: Group) -> None:
        self.group = group
        self.count = 0
        self.lines: list[Line | None] = []
        self.needs: dict[str, Array] = {}
        self.arrival: Array = np.zeros(0, np.int64)
        self.offered: Array = np.zeros(0, np.int64)
        self.searched: Array = np.zeros(0, np.int64)
        self.hopeless_at: Array = np.zeros(0, np.int64)
        """The nodes' epoch in which a line was found too large even for the empty cluster."""
        self.live: Array = np.zeros(0, bool)
        self.limited: Array = np.zeros(0, bool)
        """Waiting for room under a max, rather than on a node."""
        self.preempts: Array = np.zeros(0, bool)
        self.solo: Array = np.zeros(0, bool)
        """Might take from its own job."""
        self.least: Vector = {}
        """No line needs less than this."""
        self.any_limited = self.any_preempts = self.any_solo = False
        self._first: int | None = None
        self._vacant: list[int] = []
        # While its lines are being woken for what has changed:
        self.ticket = 0
        self.batch = 0
        self.freed_from: int | None = None
        self.searching = False

    @property
    def first(self) -> int:
        """The earliest arrival."""
        if self._first is None:
            self._first = int(self.arrival[self.live].min())
        return self._first

    def add(self, line: Line, needs: Vector, preempts: bool, solo: bool) -> None:
        if not self._vacant:
            self._grow()
        line.row = row = self._vacant.pop()
        self.lines[row] = line
        for name in needs.keys() - self.needs.keys():
            self.needs[name] = np.zeros(len(self.lines), np.int64)
        for name, column in self.needs.items():
            column[row] = needs.get(name, 0)
        self.live[row], self.preempts[row], self.solo[row], self.hopeless_at[row] = True, preempts, solo, -1
        self.any_preempts |= preempts
        self.any_solo |= solo
        least = self.least if self.count else needs
        self.least = {name: min(amount, needs[name]) for name, amount in least.items() if name in needs}
        self.count += 1

    def note_head(self, line: Line) -> None:
        self.arrival[line.row], self._first = line.head.job.arrival, None

    def remove(self, line: Line) -> None:
        self.lines[line.row], self.live[line.row], self._first = None, False, None
        self._vacant.append(line.row)
        self.count -= 1

    def tighten(self) -> None:
        """Forgets the lines that have gone, which `least` and the flags still stand for."""
        self.least = {name: int(column[self.live].min()) for name, column in self.needs.items()}
        self.any_limited = bool((self.limited & self.live).any())

    def is_covered_by(self, amounts: Vector) -> bool:
        return all(amounts.get(name, 0) >= least for name, least in self.least.items())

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


Entry = tuple[int, int, int, Task | Page]
"""Arrival, order within the job, ticket and task. A page stands for the point at which to wake more of its lines."""


class Group:
    """The waiting tasks of one priority in one leaf; where users take turns, those of one `account`."""

    __slots__ = ("account", "awake", "leaf", "lines", "pages", "pages_waking", "priority")

    def __init__(self, leaf: Queue, priority: int, account: Account | None) -> None:
        self.leaf, self.priority, self.account = leaf, priority, account
        self.awake: list[Entry] = []
        self.lines: dict[Hashable, Line] = {}
        self.pages: list[Page] = []
        self.pages_waking = 0

    def page_with_room(self) -> Page:
        """The newest, so that a page's lines are of an age; failing that, one that is nearly empty."""
        if self.pages and self.pages[-1].count < PAGE_LINES:
            return self.pages[-1]
        page = next((page for page in self.pages if page.count < PAGE_LINES // 8), None) or Page(self)
        self.pages = [other for other in self.pages if other is not page] + [page]
        return page
