"""Follows a job to its end: its output, and why it waits or was interrupted. It sits out a daemon's restart."""

import contextlib
import time

from makeway.blocking import Client
from makeway.cli.job_output import JobOutput, tell
from makeway.waiting import Deadline
from makeway_protocol import events
from makeway_protocol.describe import describe
from makeway_protocol.errors import Gap, Unavailable
from makeway_protocol.explain import explain
from makeway_protocol.results import JobInfo

_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 0.4
_AGENT_PATIENCE = 10.0


class Follower:
    """After an interruption, `to_the_end` may be called again, and goes on from where it was."""

    def __init__(self, client: Client, job: str, output: JobOutput, after: int, quiet: bool = False) -> None:
        self._client = client
        self._job = job
        self._output = output
        self._after: int | None = after
        self._quiet = quiet
        self._explained_at = 0
        self._has_waited = False

    def to_the_end(self) -> JobInfo:
        while True:
            with contextlib.suppress(Unavailable):
                try:
                    return self._follow()
                except Gap:
                    self._after = None
            time.sleep(_LONGEST_PAUSE)

    def _follow(self) -> JobInfo:
        with self._client.events(job=self._job, after=self._after, on_connection=self._note_connection) as stream:
            info, pause = self._look(), _SHORTEST_PAUSE
            self._explain(info)
            while info.ended is None:
                pause = 0 if self._output.show_more() else min(max(pause * 1.5, _SHORTEST_PAUSE), _LONGEST_PAUSE)
                if news := stream.read(pause):
                    info, pause = self._look(), 0
                    self._output.show_more()  # what led up to the news comes before them
                    self._comment(news, info)
        # An agent that has just restarted, or whose daemon has, takes a moment to be reachable.
        patience = Deadline(_AGENT_PATIENCE)
        while not self._output.show_the_rest() and patience.left:
            time.sleep(_LONGEST_PAUSE)
        return info

    def _look(self) -> JobInfo:
        self._output.update(info := self._client.get_job(self._job))
        return info

    def _comment(self, news: list[events.AnyEvent], info: JobInfo) -> None:
        is_blocked_anew = False
        for event in news:
            match event:
                case events.Evaluation(placed=[]):
                    is_blocked_anew |= event.seq > self._explained_at
                case events.Evaluation() if self._has_waited:
                    self._tell(describe(event))
                case events.Released(requeued=True) | events.Preemption():
                    self._has_waited = True
                    self._tell(describe(event))
                case events.Notice() if any(victim.reason != "cancelled" for victim in event.victims):
                    self._tell(describe(event))
        self._after = news[-1].seq
        if is_blocked_anew:
            self._explain(info)

    def _explain(self, info: JobInfo) -> None:
        if info.pending and not self._quiet and (explanation := self._client.why(self._job)).blocked:
            self._has_waited, self._explained_at = True, explanation.seq
            tell(*explain(explanation).splitlines())

    def _note_connection(self, connected: bool) -> None:
        self._tell("the daemon is back" if connected else "lost the daemon; waiting for it, while the job goes on")

    def _tell(self, text: str) -> None:
        if not self._quiet:
            tell(text)
