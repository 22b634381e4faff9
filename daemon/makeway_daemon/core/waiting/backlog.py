"""Every pending task is either awake, and will be tried in its turn, or asleep in a line."""

from collections.abc import Hashable
from heapq import heappush

from makeway_daemon.core.placement.placer import allowance, is_capped
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Task
from makeway_daemon.core.state.queues import Account, Queue
from makeway_daemon.core.state.timers import Timer
from makeway_daemon.core.waiting.lines import Group, Line
from makeway_daemon.core.waiting.readiness import gate, may_preempt_at
from makeway_daemon.core.waiting.turns import Turns


class Backlog:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.turns = Turns(cluster)
        self.sleeping: dict[Queue, dict[Group, None]] = {}
        self.changed_leaves: dict[Queue, None] = {}
        """Where another job may now be first in line."""
        self.oldest: dict[Queue, float] = {}
        """No sleeper in the leaf has waited since before this."""
        self.room_pass = 0
        self.search_pass = 0
        self._groups: dict[tuple[Queue, int, Account | None], Group] = {}
        self._tickets = 0

    def reset(self) -> None:
        """Empties it. Every waiting job must be filed again."""
        for group in self._groups.values():
            tasks = [member[2] for line in group.lines.values() for member in line.members]
            for task in tasks + [entry[3] for entry in group.awake if isinstance(entry[3], Task)]:
                task.line, task.ticket = None, 0
            group.awake.clear()
        self._groups, self.sleeping, self.changed_leaves, self.oldest = {}, {}, {}, {}
        self.turns.rejudge()

    def file(self, job: Job) -> None:
        """Wakes a job whose circumstances have changed. A gang below its minimum stands in line once."""
        for task in job.tasks.values():
            if task.ticket or task.line:
                self.withdraw(task)
        if not job.waiting or ((job.awaited or job.spec.min_available) and gate(job)):
            return
        leaf = job.queue
        key = (leaf, job.priority, job.account if leaf.half_life else None)
        group = self._groups.get(key) or self._groups.setdefault(key, Group(*key))
        for task in job.pending_tasks()[:1] if job.ready < job.spec.min_available else job.tasks.values():
            if task.pending:
                self.wake(group, task)

    def wake(self, group: Group, task: Task) -> None:
        task.ticket = ticket = self.ticket()
        heappush(group.awake, (task.job.arrival, task.order, ticket, task))
        self.turns.enter(group)

    def ticket(self) -> int:
        self._tickets += 1
        return self._tickets

    def withdraw(self, task: Task) -> None:
        """If the task was being tried for its line, the next in that line takes over."""
        line, was_awake = task.line, task.ticket
        task.line, task.ticket = None, 0
        if not isinstance(line, Line):
            return
        page, group = line.page, line.page.group
        line.members.remove((task.job.arrival, task.order, task))
        self.changed_leaves[group.leaf] = None
        if line.members:
            page.note_head(line)
            if line.awake and was_awake:
                self.wake(group, line.head)
            return
        del group.lines[line.key]
        page.remove(line)
        if not page.count:
            group.pages.remove(page)
        if not group.lines:
            del self.sleeping[group.leaf][group]
            if not self.sleeping[group.leaf]:
                del self.sleeping[group.leaf], self.oldest[group.leaf]

    def join_sleepers(self, group: Group, task: Task) -> bool:
        """Spares a task its try, if others like it have had theirs and nothing has changed since."""
        line = group.lines.get(self.key(task))
        if line is None or line.awake:
            return False
        self._join(line, task)
        return True

    def sleep(self, group: Group, task: Task) -> None:
        """After a failed try, which stands for the whole line."""
        key, job = self.key(task), task.job
        if isinstance(task.line, Line) and task.line.key != key:
            self.withdraw(task)
        line = group.lines.get(key) or self._open_line(group, key, task)
        if task.line is not line:
            self._join(line, task)
        elif line.awake:
            line.awake, task.ticket = False, 0
        page, row = line.page, line.row
        page.offered[row], page.searched[row] = self.room_pass, self.search_pass
        line.is_outsized |= not is_capped(job)
        limited = is_capped(job) or bool(job.account.limits and (job.missing or not allowance(task)))
        page.limited[row] = limited
        page.any_limited |= limited
        self.changed_leaves[group.leaf] = None

    def drop_if_idle(self, group: Group) -> None:
        if not (group.awake or group.lines) and len(self._groups) > 1024:
            self._groups.pop((group.leaf, group.priority, group.account), None)

    def key(self, task: Task) -> Hashable:
        """All that decides how a try ends, within a group."""
        job, spec = task.job, task.job.spec
        at = may_preempt_at(self.cluster, task)
        if at is not None and at > self.cluster.now:
            self.cluster.timers.set_if_sooner(Timer.DELAY, job, at)
        wants: object = task.shape
        if job.missing:
            deficits = job.task_deficits()
            wants = job.missing, *((one.shape, one.pending, deficits.get(one)) for one in job.pending_tasks())
        is_placed = bool(job.allocated or job.held)
        is_special = (
            is_placed and (len(job.tasks) > 1 or spec.same or spec.prefer_same)
        ) or job in self.cluster.starving
        return (
            at is not None and at <= self.cluster.now,
            (job, task.spec.priority) if is_special else None,
            wants,
            job.account if job.account.personal else None,
            (job.barred, bool(spec.min_available), spec.same, spec.time_limit, is_placed and bool(job.account.caps)),
        )

    def _open_line(self, group: Group, key: Hashable, task: Task) -> Line:
        assert isinstance(key, tuple)
        line = group.lines[key] = Line(group.page_with_room(), key)
        self.sleeping.setdefault(group.leaf, {})[group] = None
        job = task.job
        members = job.pending_tasks() if job.missing else [task]
        # A column for any name at all would let a user's typing mistakes fill the memory.
        known = (self.cluster.nodes.capacity, *(queue.guaranteed for queue in job.queue.chain))
        needs: Vector = {
            name: min(other.shape.needs.get(name, 0) for other in members)
            for name in dict.fromkeys(name for member in members for name in member.shape.needs)
            if any(name in names for names in known)
        }
        solo = bool(key[1]) and any(other.spec.priority < task.spec.priority for other in job.tasks.values())
        line.page.add(line, needs, key[0], solo)
        return line

    def _join(self, line: Line, task: Task) -> None:
        task.line, task.ticket = line, 0
        line.members.add((task.job.arrival, task.order, task))
        line.page.note_head(line)
        job = task.job
        self.changed_leaves[job.queue] = None
        self.oldest[job.queue] = min(job.submitted, self.oldest.get(job.queue, job.submitted))
