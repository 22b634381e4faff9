"""What happens when each kind of timer is due."""

from collections.abc import Callable
from typing import Any

from makeway_daemon.core import fleet
from makeway_daemon.core.rounds import Rounds
from makeway_daemon.core.state.books import end_rest
from makeway_daemon.core.state.jobs import Job, Seat
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.timers import Timer

_MISSED_HEARTBEATS = 3


class Alarms:
    def __init__(self, rounds: Rounds) -> None:
        self.life = life = rounds.life
        self.cluster = cluster = rounds.cluster
        self.live = False
        self.node_timeout = 0.0
        self._actions: dict[Timer, Callable[[Any], None]] = {
            Timer.GRACE: lambda seat: life.expire([seat]),
            Timer.NODE: self._heard_nothing,
            Timer.LEASE: self._lease_ran_out,
            Timer.TIME_LIMIT: self._time_is_up,
            Timer.DRAIN: lambda node: fleet.clear_drained(life, node),
            Timer.GANG: lambda job: life.give_notice(job, job.members(), "gang_timeout", "timed_out", job.spec.requeue),
            Timer.BACKOFF: lambda instance: end_rest(cluster, *instance),
            Timer.DELAY: cluster.stir,
            Timer.COMING_OF_AGE: lambda _: rounds.search_again(),
            Timer.RESERVE: lambda leaf: rounds.backlog.changed_leaves.setdefault(leaf),
            Timer.ROUND: lambda _: None,
        }

    @property
    def heartbeat_interval(self) -> float:
        return min(2.0, self.node_timeout / (2 * _MISSED_HEARTBEATS))

    def fire(self) -> None:
        while due := self.cluster.timers.pop(self.cluster.now):
            self._actions[due[0]](due[1])

    def renew(self, job: Job) -> None:
        if job.spec.lease and self.live and not job.outcome:
            self.cluster.timers.set(Timer.LEASE, job, self.cluster.now + job.spec.lease)

    def heard_from(self, node: Node) -> None:
        fleet.set_state(self.life, node, False, node.draining, node.drain_deadline)
        self.listen_for(node)

    def listen_for(self, node: Node) -> None:
        if node.spec.agent is None or not self.live:
            self.cluster.timers.cancel(Timer.NODE, node)
        else:
            patience = self.node_timeout if node.silent else _MISSED_HEARTBEATS * self.heartbeat_interval
            self.cluster.timers.set(Timer.NODE, node, self.cluster.now + patience)

    def _heard_nothing(self, node: Node) -> None:
        """The timeout runs from when the node is found silent, which leaves its agent time to stop the work first."""
        if self.live and node.silent:
            fleet.remove_node(self.life, node, timed_out=True)
        elif self.live:
            fleet.set_state(self.life, node, True, node.draining, node.drain_deadline)
            self.listen_for(node)

    def _lease_ran_out(self, job: Job) -> None:
        if self.live:
            self.life.close(job, "cancelled", "its lease ran out")

    def _time_is_up(self, seat: Seat) -> None:
        self.life.give_notice(seat.task.job, [seat], "time_limit", "timed_out", False)
