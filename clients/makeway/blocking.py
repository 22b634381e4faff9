"""The blocking client: the SDK's coroutines, run to their end on plain sockets."""

import functools
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing, contextmanager
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from makeway.job import AsyncJob, Lease
from makeway.operations import Operations
from makeway.options import AskOptions, EventFilter
from makeway.router import Router
from makeway.stream import AsyncEventStream
from makeway.waiting import BlockingWaits, run_blocking
from makeway_protocol.events import AnyEvent
from makeway_protocol.requests import Ask
from makeway_protocol.results import JobInfo

P = ParamSpec("P")
R = TypeVar("R")
Inner = TypeVar("Inner")
Closable = TypeVar("Closable", bound=Operations | AsyncEventStream)


class _Wrapper(Generic[Inner]):
    def __init__(self, inner: Inner) -> None:
        self._inner = inner


def _blocking(method: Callable[Concatenate[Inner, P], Coroutine[Any, Any, R]]) -> Callable[Concatenate[Any, P], R]:
    """An async method as a plain one of a _Wrapper, with the same parameters and result."""

    @functools.wraps(method)
    def call(self: _Wrapper[Inner], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return run_blocking(method(self._inner, *args, **kwargs))

    return call


class _Closing(_Wrapper[Closable]):
    def close(self) -> None:
        self._inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class EventStream(_Closing[AsyncEventStream]):
    """Events in order. Iterate over it, or `read` them in batches. Raises Gap if some are no longer held."""

    read = _blocking(AsyncEventStream.read)

    @property
    def cursor(self) -> dict[str, int]:
        return self._inner.cursor

    @property
    def exhausted(self) -> bool:
        return self._inner.exhausted

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> AnyEvent:
        try:
            return run_blocking(self._inner.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None


class Job(_Wrapper[AsyncJob]):
    """A job inside its `with` block. One thread at a time may wait on it."""

    wait_placed = _blocking(AsyncJob.wait_placed)
    wait_preempted = _blocking(AsyncJob.wait_preempted)
    preempted = _blocking(AsyncJob.preempted)
    wait_ended = _blocking(AsyncJob.wait_ended)
    requeue = _blocking(AsyncJob.requeue)

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def info(self) -> JobInfo:
        return self._inner.info


class Client(_Closing[Operations]):
    """Connects when first used, and again when it must. Threads may share one.

    `address` defaults to MAKEWAY_ADDRESS, then to where `makeway serve` listens; several may be joined by commas.
    `token` and `ca` default to MAKEWAY_TOKEN (or MAKEWAY_TOKEN_FILE) and MAKEWAY_CA.
    `timeout` is how many seconds a request waits for a daemon that is silent or restarting.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        partition: str = "default",
        token: str | None = None,
        ca: str | None = None,
        timeout: float = 60,
    ) -> None:
        super().__init__(Operations(Router(address, token, ca, BlockingWaits()), partition, timeout))

    @property
    def partition(self) -> str:
        return self._inner.partition

    call = _blocking(Operations.call)
    pipeline = _blocking(Operations.pipeline)
    ask = _blocking(Operations.ask)
    ask_many = _blocking(Operations.ask_many)
    plan = _blocking(Operations.plan)
    release = _blocking(Operations.release)
    cancel = _blocking(Operations.cancel)
    finish = _blocking(Operations.finish)
    set_priority = _blocking(Operations.set_priority)
    renew = _blocking(Operations.renew)
    put_node = _blocking(Operations.put_node)
    remove_node = _blocking(Operations.remove_node)
    drain_node = _blocking(Operations.drain_node)
    heartbeat = _blocking(Operations.heartbeat)
    get_job = _blocking(Operations.get_job)
    why = _blocking(Operations.why)
    get_launch = _blocking(Operations.get_launch)
    get_node = _blocking(Operations.get_node)
    list_jobs = _blocking(Operations.list_jobs)
    list_nodes = _blocking(Operations.list_nodes)
    list_queues = _blocking(Operations.list_queues)
    get_metrics = _blocking(Operations.get_metrics)
    get_usage = _blocking(Operations.get_usage)
    status = _blocking(Operations.status)
    reload = _blocking(Operations.reload)

    def events(self, **filters: Unpack[EventFilter]) -> EventStream:
        """Subscribes, on a connection of its own."""
        stream = self._inner.events(**filters)
        run_blocking(stream.open())
        return EventStream(stream)

    @contextmanager
    def job(self, job: str | Ask, **options: Unpack[AskOptions]) -> Iterator[Job]:
        """Asks, and keeps the job's lease while the block runs. Leaving the block ends the job, unless requeued."""
        held = run_blocking(AsyncJob.submit(self._inner, job, options))
        left, error = threading.Event(), None
        threading.Thread(target=_keep, args=(Lease(held), left), name="makeway lease", daemon=True).start()
        try:
            yield Job(held)
        except BaseException as raised:
            error = raised
            raise
        finally:
            left.set()
            run_blocking(held.leave(error))

    @contextmanager
    def watch(self, job: str) -> Iterator[Job]:
        """Follows a job that exists, without keeping its lease or ending it."""
        with closing(run_blocking(AsyncJob.attach(self._inner, job, self.partition))) as watched:
            yield Job(watched)


def _keep(lease: Lease, left: threading.Event) -> None:
    with closing(lease):
        while not left.wait(lease.interval):
            run_blocking(lease.renew())
