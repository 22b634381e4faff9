"""Who may do what within a partition."""

from typing import TYPE_CHECKING

from msgspec import Struct

from makeway_protocol.errors import Forbidden
from makeway_protocol.requests import GetLaunch, GetNode, Request

if TYPE_CHECKING:
    from makeway_daemon.core.state.jobs import Job
    from makeway_daemon.core.state.queues import Queue


class Caller(Struct, frozen=True):
    """Who sent a request. With `node`, it is that node's agent and nothing more."""

    user: str
    admin: bool = False
    groups: tuple[str, ...] = ()
    node: str | None = None

    def owns(self, job: "Job") -> bool:
        return self.admin or (self.node is None and self.user == job.account.user)

    def speaks_for(self, node: str) -> bool:
        return self.admin or self.node == node

    def require_admin(self, what: str) -> None:
        if not self.admin:
            raise Forbidden(f"only an administrator may {what}")

    def require_owner(self, job: "Job") -> None:
        if not self.owns(job):
            raise Forbidden(f"job {job.name!r} belongs to {job.account.user}")

    def require_node(self, node: str) -> None:
        if not self.speaks_for(node):
            raise Forbidden(f"only an administrator, or the node's own token, may speak for node {node!r}")

    def require_reader(self, request: Request) -> None:
        """Every user may see all jobs and nodes. A node's token shows only that node, and what it is to launch."""
        if self.node is not None and not isinstance(request, GetLaunch):
            if not isinstance(request, GetNode):
                raise Forbidden("a node's token is good for that node only")
            self.require_node(request.node)

    def require_entry(self, leaf: "Queue", priority: int, preemptible: bool) -> None:
        """Keeps anyone from evicting or outlasting colleagues just by asking."""
        if self.admin:
            return
        policy = leaf.policy
        if self.node is not None:
            raise Forbidden("a node's token may not submit jobs")
        if policy.system:
            self.require_admin(f"use the system queue {leaf.path!r}")
        names = {self.user, *(f"@{group}" for group in self.groups)}
        if policy.submitters is not None and names.isdisjoint(policy.submitters):
            raise Forbidden(f"{self.user} is not among the submitters of queue {leaf.path!r}")
        if priority > policy.max_priority:
            raise Forbidden(f"priority is {priority}: queue {leaf.path!r} allows at most {policy.max_priority}")
        if not (preemptible or policy.allow_unpreemptible):
            raise Forbidden(f"queue {leaf.path!r} does not allow preemptible = false")
