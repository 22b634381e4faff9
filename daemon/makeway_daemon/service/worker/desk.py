"""Answers the front's calls and checks: most at once, and the slow ones on a copy of the scheduler."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from makeway_daemon.core.access import Caller
from makeway_daemon.core.histograms import Tally
from makeway_daemon.core.rehearsal import rehearse_ask, rehearse_reload
from makeway_daemon.core.scheduler import Scheduler
from makeway_daemon.core.settings import PartitionSettings, parse_partition
from makeway_daemon.service import link, rpc
from makeway_daemon.service.worker.forks import Errand, Forks
from makeway_protocol.errors import Conflict, MakewayError
from makeway_protocol.records import Histogram
from makeway_protocol.requests import METHODS, Listing, Plan, Request
from makeway_protocol.results import JobList, MetricsResult, NodeList

_COPIES_AT_ONCE = 2
_ROWS_WITHOUT_A_COPY = 1_000
_SECONDS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10]

_envelopes = msgspec.msgpack.Decoder(list[rpc.Envelope]).decode
_Slow = Callable[[float], bytes]
"""Makes an answer, given the time."""


class Desk:
    def __init__(self, name: str, scheduler: Scheduler, forks: Forks, warn: Callable[[str, str], None]) -> None:
        self.answers: list[tuple[int, bytes]] = []
        """By ticket. They may be sent after the next commit."""
        self.round_seconds, self.commit_seconds = Tally(_SECONDS), Tally(_SECONDS)
        self._name = name
        self._scheduler = scheduler
        self._forks = forks
        self._warn = warn
        self._waiting: deque[tuple[int, _Slow, Callable[[MakewayError], bytes]]] = deque()
        self._copies = 0

    def call(self, call: link.Call, now: float) -> int:
        """Returns the number of requests. The front sends a plan or a listing in a call of its own."""
        handle, caller, replies = self._scheduler.handle, call.caller, []
        for envelope in (envelopes := _envelopes(call.requests)):
            try:
                request = rpc.parse_params(envelope.params, METHODS[envelope.method])
                if isinstance(request, Plan | Listing) and self._is_slow(request, caller, now):
                    answer = partial(self._answer_slowly, envelope.id, request, caller)
                    self._waiting.append((call.ticket, answer, partial(rpc.refusal, envelope.id)))
                    return 1
                if type(result := handle(request, caller, now)) is MetricsResult:
                    result.summary.round_seconds, result.summary.commit_seconds = self.timings()
                replies.append(rpc.encode((1, envelope.id, None, result)))
            except MakewayError as error:
                replies.append(rpc.refusal(envelope.id, error))
        self.answers.append((call.ticket, b"".join(replies)))
        return len(envelopes)

    def call_on_copy(self, call: link.Call) -> None:
        """A read on a standby, whose own scheduler must change by the leader's events alone."""

        def answer(now: float) -> bytes:
            request = rpc.parse_params(envelope.params, METHODS[envelope.method])
            return rpc.reply(envelope.id, self._scheduler.handle(request, call.caller, now))

        [envelope] = _envelopes(call.requests)
        self._waiting.append((call.ticket, partial(self._as_leader, answer), partial(rpc.refusal, envelope.id)))

    def _as_leader(self, answer: _Slow, now: float) -> bytes:
        self._scheduler.resume(now)
        self._scheduler.advance(now)
        return answer(now)

    def timings(self) -> tuple[Histogram, Histogram]:
        return self.round_seconds.histogram(), self.commit_seconds.histogram()

    def check(self, check: link.Check, standing_by: bool = False) -> None:
        try:
            if check.table is None:
                self._check_unused()
            else:
                self._scheduler.check_settings(settings := parse_partition(check.table))
                if check.rehearse:
                    forecast: _Slow = partial(self._forecast, settings)
                    answer = partial(self._as_leader, forecast) if standing_by else forecast
                    self._waiting.append((check.ticket, answer, _refused))
                    return
            self.answers.append((check.ticket, rpc.encode(link.Verdict())))
        except MakewayError as error:
            self.answers.append((check.ticket, _refused(error)))

    def start_copies(self, now: float) -> None:
        """Call it only when everything is committed."""
        while self._waiting and self._copies < _COPIES_AT_ONCE:
            self._start_copy(*self._waiting.popleft(), now)

    def _start_copy(self, ticket: int, answer: _Slow, refuse: Callable[[MakewayError], bytes], now: float) -> None:
        def produce() -> list[bytes]:
            try:
                return [answer(now)]
            except MakewayError as error:
                return [refuse(error)]

        def finish(problem: str | None) -> None:
            self._copies -= 1
            if problem is not None:
                self._warn("a dry run or a listing failed", problem)
                pieces[:] = [refuse(MakewayError("the daemon failed to work this out; its log says why"))]
            self.answers.append((ticket, pieces[0]))

        pieces: list[bytes] = []
        self._copies += 1
        self._forks.start(Errand(produce, pieces.append, finish))

    def _is_slow(self, request: Plan | Listing, caller: Caller, now: float) -> bool:
        if isinstance(request, Plan):
            return True
        if request.limit is not None and request.limit <= _ROWS_WITHOUT_A_COPY:
            return False
        counted = self._scheduler.handle(msgspec.structs.replace(request, limit=0), caller, now)
        assert isinstance(counted, JobList | NodeList)
        return counted.total - request.offset > _ROWS_WITHOUT_A_COPY

    def _answer_slowly(self, request_id: int, request: Request, caller: Caller, now: float) -> bytes:
        if isinstance(request, Plan):
            return rpc.reply(request_id, rehearse_ask(self._scheduler, request, caller, now))
        # A live read first does some of the scheduling that is owed, which the original might do differently.
        self._scheduler.options = replace(self._scheduler.options, live=False)
        seq = self._scheduler.seq
        listing = self._scheduler.handle(request, caller, now)
        assert self._scheduler.seq == seq, "a listing must be as of an event that was stored"
        return rpc.reply(request_id, listing)

    def _forecast(self, settings: PartitionSettings, now: float) -> bytes:
        return rpc.encode(link.Verdict(forecast=rehearse_reload(self._scheduler, settings, now)))

    def _check_unused(self) -> None:
        if jobs := self._scheduler.unfinished_jobs:
            message = f"the config lacks it, but it has unfinished jobs ({jobs}); let them end or cancel them first"
            raise Conflict(message, {"partition": self._name})


def _refused(error: MakewayError) -> bytes:
    return rpc.encode(link.Verdict(error.to_wire()))
