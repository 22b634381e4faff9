"""The front's handle on a partition: it starts the worker, talks to it, and starts it again when it dies."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
import trio
from loguru import logger

from makeway_daemon.config import DaemonSettings
from makeway_daemon.core.access import Caller
from makeway_daemon.service import link, logs, rpc
from makeway_daemon.service.channel import Channel, Signal
from makeway_daemon.service.feed import Feed
from makeway_daemon.store.interface import Store
from makeway_protocol.errors import MakewayError, NotLeader, Unavailable, from_wire
from makeway_protocol.requests import METHODS, Request
from makeway_protocol.results import Forecast

T = TypeVar("T")
OnAnswer = Callable[[bytes | MakewayError], None]

# Seconds without a sign of life, which a worker gives every second.
_UNHEALTHY_AFTER = 30
_KILLED_AFTER = 600
_LONGEST_PAUSE = 5.0
_STOP_PATIENCE = 20
_METHOD_NAMES = {kind: name for name, kind in METHODS.items()}


class Partition:
    def __init__(self, name: str, store: Store, settings: DaemonSettings) -> None:
        self.name = name
        self.feed = Feed(name, store)
        self.restarts = 0
        self.term: int | None = None
        """On a shared store, while this daemon leads."""
        self.refusal: Unavailable | None = None if settings.store is None else self._between_leaders()
        """On a shared store, what clients are told while it does not."""
        self._store_arguments = [settings.state_dir, msgspec.json.encode(settings.store).decode()]
        self._dismissed = False
        self._tickets = itertools.count()
        self._pending: dict[int, OnAnswer] = {}
        self._held: list[link.Call] | None = None
        self._in_force: tuple[dict[str, Any], DaemonSettings] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: Channel | None = None
        self._failure = MakewayError("it is starting")
        self._heard: float | None = None
        self._stopping = False
        self._signal = Signal()

    @property
    def ready(self) -> bool:
        """Its worker has recovered and is not stuck."""
        return self._heard is not None and not self._dismissed and not self.stuck

    @property
    def stuck(self) -> bool:
        return self._heard is not None and trio.current_time() - self._heard >= _UNHEALTHY_AFTER

    @property
    def healthy(self) -> bool:
        """It is ready, and some daemon leads it."""
        return self.ready and (self.refusal is None or isinstance(self.refusal, NotLeader))

    def lead(self, term: int) -> None:
        self.term, self.refusal = term, None
        self._send(link.Lead(term))

    def depose(self, refusal: Unavailable | None = None) -> None:
        """A former leader's memory may be ahead of the journal, so its worker starts afresh, as a standby."""
        if self.term is not None:
            self._dismissed = True
            self._kill()
        self.refusal = refusal or self._between_leaders()

    def hand_over(self) -> None:
        """The worker answers what it was sent, and then starts afresh. Only then does the term end."""
        if not self._dismissed and self._channel is not None and not self._channel.backlog:
            self._dismissed, self.refusal = True, self._between_leaders()
            with contextlib.suppress(OSError):
                self._channel.finish_sending()

    async def recovered(self) -> None:
        await self._exchange(link.CatchUp)

    async def catch_up(self) -> None:
        """Returns when the feed has every event that had been stored."""
        if not self.ready:
            raise self._between_leaders()
        await self.recovered()

    def submit(self, caller: Caller, requests: list[bytes], on_answer: OnAnswer) -> None:
        """`on_answer` is called once, perhaps at once: with the replies, or with why there will be none."""
        if self.refusal is None:
            self._pass_on(caller, requests, on_answer)
        else:
            on_answer(self.refusal)

    def _pass_on(self, caller: Caller, requests: list[bytes], on_answer: OnAnswer) -> None:
        if (ticket := self._expect(on_answer)) is not None:
            call = link.Call(ticket, caller, rpc.array_of(requests))
            if self._held is None:
                self._send(call)
            else:
                self._held.append(call)

    async def call(self, request: Request, caller: Caller, result: type[T]) -> T:
        """One request from within the daemon, under the same rules as one from a socket. A standby answers reads."""
        message = rpc.encode((0, 0, method := _METHOD_NAMES[type(request)], (request,)))
        send = self._pass_on if method in rpc.READS and self.healthy else self.submit
        answer = await _answer_to(lambda on_answer: send(caller, [message], on_answer))
        _, _, error, value = msgspec.msgpack.decode(answer, type=tuple[int, int, link.WireError | None, msgspec.Raw])
        if error is not None:
            raise from_wire(*error)
        return msgspec.msgpack.decode(value, type=result)

    async def check(self, table: dict[str, Any] | None, rehearse: bool = False) -> list[Forecast]:
        """Raises unless the partition could take this table, or with None be dropped."""
        answer = await self._exchange(lambda ticket: link.Check(ticket, table, rehearse))
        verdict = msgspec.msgpack.decode(answer, type=link.Verdict)
        if verdict.refusal is not None:
            code, message, details = verdict.refusal
            raise from_wire(code, f"partition {self.name}: {message}", details)
        return verdict.forecast

    async def configure(self, table: dict[str, Any], daemon: DaemonSettings) -> None:
        """From now on these are in force, even if this raises: a worker that fails is restarted with them."""
        self._in_force = table, daemon
        await self._exchange(lambda ticket: link.Configure(ticket, table, daemon))

    @contextlib.contextmanager
    def holding_calls(self) -> Iterator[None]:
        """Keeps new jobs out between a check and the change that relies on it."""
        held: list[link.Call] = []
        self._held = held
        try:
            yield
        finally:
            self._held = None
            for call in held:
                if call.ticket in self._pending and not self._stopping:
                    self._send(call)

    async def stop(self) -> None:
        """The worker first answers what it was sent."""
        self._stopping = True
        with trio.move_on_after(_STOP_PATIENCE):
            if (channel := self._channel) is not None:
                await channel.drained()
                with contextlib.suppress(OSError):
                    channel.finish_sending()
            await self._signal.until(lambda: self._channel is None)
        self._kill()

    def kill_if_stuck(self) -> None:
        if self._heard is not None and trio.current_time() - self._heard > _KILLED_AFTER:
            logger.bind(partition=self.name, seconds=_KILLED_AFTER).error("a worker is stuck, and will be killed")
            self._kill()

    async def supervise(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Runs until `stop`, or until the first failure if the partition has never been configured."""
        pause = 0.05
        while not self._stopping:
            began = trio.current_time()
            await self._run_worker(task_status)
            task_status = trio.TASK_STATUS_IGNORED
            if self._stopping or self._in_force is None:
                return
            if self._dismissed:
                self._dismissed = False
                continue
            if isinstance(self._failure, Unavailable):
                pause = 0.25  # the store is away, and service should resume as soon as it is back
            pause = 0.05 if trio.current_time() - began > 60 else min(pause * 2, _LONGEST_PAUSE)
            self.restarts += 1
            logger.bind(partition=self.name, problem=self._failure.message, pause=pause).error(
                "a partition failed, and will be restarted from its journal"
            )
            with trio.move_on_after(pause):
                await self._signal.until(lambda: self._stopping)

    async def _run_worker(self, task_status: trio.TaskStatus[None]) -> None:
        failure = None
        try:
            self._spawn()
        except OSError as error:
            failure = MakewayError(f"its worker cannot be started: {error.strerror}")
        task_status.started()
        try:
            if self._channel is not None:
                if self._in_force is not None:
                    self._send(link.Configure(self._expect(lambda _: None) or 0, *self._in_force))
                failure = await self._listen(self._channel)
        finally:
            self._bury(failure)

    def _spawn(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as undo:
            undo.callback(ours.close)
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * 2**20)
            arguments = [str(os.getpid()), str(theirs.fileno()), *self._store_arguments, self.name]
            # Not Trio's way, from a helper thread: the kernel kills the worker when the thread that started it ends.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "makeway_daemon.service.worker", *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
            undo.pop_all()
        self._channel = Channel(ours)

    async def _listen(self, channel: Channel) -> MakewayError | None:
        reader, failure = link.FrameReader[link.ToFront](link.ToFront), None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(channel.write_backlog)
            while data := await channel.receive():
                for message in reader.feed(data):
                    if isinstance(message, link.Committed):
                        self._heard = trio.current_time()
                        for ticket, answer in message.answers:
                            self._pending.pop(ticket)(answer)
                        self.feed.publish(message)
                    elif isinstance(message, link.LogLines):
                        logs.relay(message.text)
                    else:
                        failure = from_wire(*message.error)
                        if message.trace is not None:
                            logger.bind(partition=self.name, trace=message.trace).error("a worker hit a bug")
            nursery.cancel_scope.cancel()
        return failure

    def _bury(self, failure: MakewayError | None) -> None:
        if self._process is not None and self._channel is not None:
            self._kill()
            failure = failure or MakewayError(f"its worker ended with status {self._process.wait()}")
            self._process.wait()
            self._channel.close()
        self._process = self._channel = self._heard = None
        self._failure = failure or self._failure
        if self.term is not None:
            self.term, self.refusal = None, self.refusal or self._between_leaders()
        while self._pending:
            self._pending.pop(next(iter(self._pending)))(self._unavailable())
        self._signal.changed()

    def _kill(self) -> None:
        if self._process is not None:
            self._process.kill()
        self._signal.changed()

    def _unavailable(self) -> MakewayError:
        if self._in_force is None:
            return MakewayError(f"partition {self.name}: {self._failure.message}")
        if self._dismissed and self.refusal is not None:
            return self.refusal
        state = "is stopping" if self._stopping else f"is being restarted: {self._failure.message}"
        return Unavailable(f"partition {self.name} {state}", {"partition": self.name})

    def _between_leaders(self) -> Unavailable:
        return Unavailable(f"partition {self.name} is between leaders", {"partition": self.name})

    def _expect(self, on_answer: OnAnswer) -> int | None:
        if self._channel is None or self._stopping:
            on_answer(self._unavailable())
            return None
        self._pending[ticket := next(self._tickets)] = on_answer
        return ticket

    def _send(self, message: link.ToWorker) -> None:
        assert self._channel is not None
        self._channel.send(link.frame(message))

    async def _exchange(self, compose: Callable[[int], link.ToWorker]) -> bytes:
        def start(on_answer: OnAnswer) -> None:
            if (ticket := self._expect(on_answer)) is not None:
                self._send(compose(ticket))

        return await _answer_to(start)


async def _answer_to(start: Callable[[OnAnswer], None]) -> bytes:
    sender, receiver = trio.open_memory_channel[bytes | MakewayError](1)
    start(sender.send_nowait)
    if isinstance(answer := await receiver.receive(), MakewayError):
        raise answer
    return answer
