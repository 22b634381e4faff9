"""Passes requests for output to the nodes' agents, which come to fetch them, and their answers back."""

import itertools
import os
from dataclasses import dataclass, field

import trio

from makeway_daemon.core.access import Caller
from makeway_daemon.service.channel import Signal
from makeway_protocol.control import ReadOutput, ServeOutput
from makeway_protocol.errors import Conflict, Forbidden
from makeway_protocol.output import Output, Query

_POLL_SECONDS = 4.0
_ANSWER_SECONDS = 3.0
_QUERIES_AT_ONCE = 16  # so that their answers fit in one message
_PRIVATE = "a command's output is shown only to its owner and administrators"


@dataclass
class _Mailbox:
    agent: str
    expected_until: float = 0
    """An agent that has not come back by then is taken to be away."""
    polls: int = 0
    queries: dict[int, Query] = field(default_factory=dict)
    answers: dict[int, Output | None] = field(default_factory=dict)
    signal: Signal = field(default_factory=Signal)

    @property
    def attended(self) -> bool:
        return trio.current_time() < self.expected_until


class Relay:
    def __init__(self) -> None:
        self._mailboxes: dict[tuple[str, str], _Mailbox] = {}
        self._tickets = itertools.count(int.from_bytes(os.urandom(7)))  # an answer may come after a restart

    async def handle(self, request: ReadOutput | ServeOutput, caller: Caller) -> Output | list[Query]:
        return await (self._read(request, caller) if isinstance(request, ReadOutput) else self._serve(request, caller))

    async def _read(self, request: ReadOutput, caller: Caller) -> Output:
        """The agent knows whose output it holds, so it is told who asks."""
        if caller.node is not None:
            raise Forbidden(_PRIVATE)
        box = self._mailboxes.get((request.partition, request.node))
        if box is None or not box.attended:
            return Output("unreachable")
        ticket, user = next(self._tickets), None if caller.admin else caller.user
        box.queries[ticket] = Query(ticket, user, request.job, request.allocation, request.started, request.offset)
        box.answers[ticket] = None
        box.signal.changed()
        try:
            with trio.move_on_after(_ANSWER_SECONDS):
                await box.signal.until(lambda: box.answers[ticket])
        finally:
            box.queries.pop(ticket, None)
            answer = box.answers.pop(ticket) or Output("unreachable")
        if answer.state == "forbidden":
            raise Forbidden(_PRIVATE)
        return answer

    async def _serve(self, request: ServeOutput, caller: Caller) -> list[Query]:
        caller.require_node(request.node)
        box = self._mailboxes.setdefault((request.partition, request.node), _Mailbox(request.agent))
        if box.agent != request.agent and box.attended:
            raise Conflict(f"node {request.node!r} has another agent: expected another --node", {"field": "node"})
        box.agent, box.expected_until = request.agent, trio.current_time() + _POLL_SECONDS + _ANSWER_SECONDS
        box.answers.update({ticket: answer for ticket, answer in request.answers.items() if ticket in box.answers})
        poll = box.polls = box.polls + 1
        box.signal.changed()
        with trio.move_on_after(_POLL_SECONDS if request.wait else 0):
            await box.signal.until(lambda: box.queries or box.polls != poll)
        if box.polls != poll:
            return []  # this connection is a dead agent's
        return [box.queries.pop(ticket) for ticket in list(box.queries)[:_QUERIES_AT_ONCE]]
