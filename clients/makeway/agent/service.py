"""The agent from start to exit: it registers its node, sends heartbeats, and wakes when something changes."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from loguru import logger

from makeway.agent import cgroups
from makeway.agent.executor import Executor
from makeway.agent.folder import uptime
from makeway.agent.machine import Machine
from makeway.agent.output_server import OutputServer
from makeway.agent.work_dir import WorkDir, claim
from makeway.asynchronous import AsyncClient
from makeway.waiting import pause_after
from makeway_protocol.errors import Conflict, Gap, Invalid, MakewayError, NotFound, Unavailable, shown
from makeway_protocol.quantities import format_resources, parse_resources, to_numbers
from makeway_protocol.requests import PutNode
from makeway_protocol.results import Done, NodeInfo
from makeway_protocol.text import counted, printable

if TYPE_CHECKING:
    from loguru import Message

_PATIENCE = 10.0
_LOOK_INTERVAL = 30.0
_GPU_INTERVAL = 5.0


@dataclass(frozen=True)
class Settings:
    address: str | None
    node: PutNode
    work_dir: Path
    cgroup: str | None
    output_limit: int
    kept_output: int
    until_stdin_closes: bool


def set_up_log(as_json: bool) -> None:
    """Its lines look like the daemon's, with which `serve --agent` mixes them."""

    def write(message: "Message") -> None:
        time, level = message.record["time"].isoformat(timespec="milliseconds"), message.record["level"].name
        text = f"agent: {message.rstrip()}"
        fields = {"time": time, "level": level, "message": text}
        sys.stderr.write(f"{json.dumps(fields)}\n" if as_json else f"{time} {level:<7} {text}\n")
        sys.stderr.flush()

    logger.remove()
    logger.add(write, format="{message}", level="INFO", diagnose=False)


def run_agent(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT, and leaves the work running. Raises MakewayError if the daemon refuses it."""
    os.umask(0o077)
    with claim(settings.work_dir, settings.node.partition, settings.node.node, settings.kept_output) as work_dir:
        refusal = trio.run(Agent(settings, work_dir).run)
        if running := sum(run.outcome is None for run in work_dir.open.values()):
            logger.info(f"leaving {counted(running, 'command')} running for the next agent, until node_timeout")
    if refusal:
        raise refusal


def _place_for_cgroups(given: str | None) -> Path | None:
    parent = cgroups.find_parent() if given is None else None if given == "none" else Path(given).absolute()
    if parent and not cgroups.is_writable(parent):
        raise Invalid(f'--cgroup is {shown(given)}: expected a writable cgroup of version 2, or "none"')
    if enforced := cgroups.enable_controllers(parent) if parent else []:
        logger.info(f"limits on {' and '.join(enforced)} are enforced, in {parent}")
    else:
        logger.info("limits on cpu and memory are not enforced: that takes a writable cgroup v2 with these controllers")
    return parent


class Agent:
    _scope: trio.CancelScope

    def __init__(self, settings: Settings, work_dir: WorkDir) -> None:
        self._settings = settings
        self._node = settings.node.node
        self._work_dir = work_dir
        self._machine = Machine(settings.node)
        partition = settings.node.partition
        self._client = client = AsyncClient(settings.address, partition=partition, timeout=_PATIENCE)
        self._output = OutputServer(client.sibling(partition), work_dir)
        self._executor = Executor(
            client, work_dir, self._machine.gpus, _place_for_cgroups(settings.cgroup), settings.output_limit
        )
        self._described: PutNode | None = None
        self._interval = 1.0
        self._connected = True
        self._refusal: MakewayError | None = None

    async def run(self) -> MakewayError | None:
        async with trio.open_nursery() as nursery:
            self._scope = nursery.cancel_scope
            nursery.start_soon(self._stop_at_signal)
            if self._settings.until_stdin_closes:
                nursery.start_soon(self._stop_with_stdin)
            self._executor.adopt(nursery)
            await self._insist(lambda: self._output.exchange(wait=False))
            await self._insist(self._reconcile)
            for step in (
                self._follow_events,
                self._keep_up,
                self._keep_beating,
                self._output.exchange,
                self._check_gpus,
            ):
                nursery.start_soon(self._repeat, step)
        return self._refusal

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._insist(step)

    async def _insist(self, step: Callable[[], Awaitable[None]]) -> None:
        """Waits out a daemon that is away. One that refuses ends the agent."""
        failures = 0
        while True:
            try:
                return await step()
            except Unavailable as error:
                if self._connected:
                    logger.warning(f"waiting for the daemon: {printable(error.message)}")
                self._connected = False
            except MakewayError as error:
                self._refusal = self._refusal or error
                self._scope.cancel()
            await trio.sleep(min(pause_after(failures := failures + 1), self._interval))

    async def _follow_events(self) -> None:
        """An event only says that it is time to look, so none needs to be remembered."""
        async with self._client.events(node=self._node, on_connection=lambda _: self._wake()) as stream:
            self._wake()
            with contextlib.suppress(Gap):
                while await stream.read():
                    self._wake()

    def _wake(self) -> None:
        self._executor.changed.set()

    async def _keep_up(self) -> None:
        with trio.move_on_after(_LOOK_INTERVAL):
            await self._executor.changed.wait()
        self._executor.changed = trio.Event()
        try:
            await self._reconcile()
        except Unavailable:
            self._wake()
            raise
        self._work_dir.prune()

    async def _reconcile(self) -> None:
        try:
            node = await self._client.get_node(self._node)
        except NotFound:
            # It was given up, or this is another store. Either way, nothing that runs here is known there.
            if self._executor.clear_all_but([]):
                await self._register(None)
            return
        if self._machine.describe() != self._described or node.spec.agent is None:
            await self._register(node)
        if await self._beat():
            await self._executor.follow([one for one in node.allocations if one.has_launch])

    async def _register(self, known: NodeInfo | None) -> None:
        if known and not self._work_dir.identity.registered and any(one.has_launch for one in known.allocations):
            raise Conflict(
                f"node {self._node!r} has commands that this work directory knows nothing of. Give the --work-dir "
                "that started them or, if they are gone, remove the node with `makeway nodes remove`"
            )
        if known and self._described:
            self._machine.mark_unhealthy(known.spec.unhealthy)  # an administrator's word lasts until a restart
        description = self._machine.describe()
        self._work_dir.note_registered()
        await self._client.call(description, Done)
        self._described = description
        offer = format_resources(to_numbers(parse_resources(description.resources)))
        logger.info(f"node {self._node} offers {offer}")

    async def _keep_beating(self) -> None:
        if not await self._beat():
            self._wake()
        await trio.sleep(self._interval)

    async def _beat(self) -> bool:
        """False if the daemon does not know the node."""
        while True:
            sent = uptime()
            try:
                alive = await self._client.heartbeat(self._node)
            except NotFound:
                return False
            if not self._connected:
                logger.info("the daemon answers")
            self._connected, self._interval = True, alive.interval
            # The daemon gives the node up three intervals after node_timeout, counted from no sooner than `sent`.
            until = sent + alive.node_timeout
            self._executor.renew((until, until + alive.interval))
            if uptime() - sent < alive.node_timeout / 2:
                return True

    async def _check_gpus(self) -> None:
        gpus = self._machine.gpus
        await (trio.sleep(_GPU_INTERVAL) if gpus.count else trio.sleep_forever())
        await trio.to_thread.run_sync(gpus.check, abandon_on_cancel=True)
        if self._machine.describe() != self._described:
            self._wake()

    async def _stop_at_signal(self) -> None:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            await anext(signals)
        self._scope.cancel()

    async def _stop_with_stdin(self) -> None:
        await trio.lowlevel.wait_readable(sys.stdin)
        self._scope.cancel()
