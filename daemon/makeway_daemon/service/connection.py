"""One client: who it is, what it sends, and the requests that the front answers itself."""

import contextlib
import math
from typing import Literal

import msgspec
import trio
from loguru import logger

from makeway_daemon.core.access import Caller
from makeway_daemon.service import identity, rpc
from makeway_daemon.service.admission import Admission
from makeway_daemon.service.channel import Channel
from makeway_daemon.service.cluster import Cluster
from makeway_daemon.service.routing import PARCEL, WEIGHTS, Router, peek, read_envelope
from makeway_daemon.service.subscription import Subscription
from makeway_protocol import limits
from makeway_protocol.control import (
    CLOSING,
    CONTROLS,
    PULSE,
    Authenticate,
    Control,
    Identity,
    OpenDashboard,
    Ping,
    ReadOutput,
    Reload,
    ServeOutput,
    Subscribe,
)
from makeway_protocol.errors import Forbidden, Invalid, MakewayError, Unauthenticated, shown, suggestion
from makeway_protocol.framing import Splitter
from makeway_protocol.requests import METHODS

_ANONYMOUS_SECONDS = 10
_ANONYMOUS_MESSAGE_BYTES = 4_096
_FAREWELL_SECONDS = 5
_NOBODY = Caller("")
_PULSE = rpc.notification(PULSE, [])

_read_notification = msgspec.msgpack.Decoder(tuple[Literal[2], msgspec.Raw, msgspec.Raw]).decode


class Connection:
    _nursery: trio.Nursery

    def __init__(self, cluster: Cluster, admission: Admission, channel: Channel, peer: Caller | str) -> None:
        """`peer` is the local user, or the remote host."""
        self.token_id: str | None = None
        self._cluster = cluster
        self._admission = admission
        self._channel = channel
        self._peer = peer
        self._owner: str | None = None
        self._identity = peer if isinstance(peer, Caller) else _NOBODY
        self._splitter = Splitter(_ANONYMOUS_MESSAGE_BYTES)
        self._buffered = 0
        self._router = Router(cluster, channel)
        self._subscription: Subscription | None = None
        self._reading = trio.CancelScope(deadline=trio.current_time() + _ANONYMOUS_SECONDS)
        self._farewell: MakewayError | None = None
        self._wants_pulse = self._taking = False

    @property
    def _caller(self) -> Caller:
        """A token says for itself whether it is an administrator's; a local user follows the config in force."""
        admins = self._cluster.config.daemon.admins
        return identity.with_admins(self._identity, admins) if admins and self.token_id is None else self._identity

    def close(self, reason: MakewayError) -> None:
        """Reads no more. What has been passed on is still answered."""
        self._farewell = reason
        self._reading.cancel()

    def pulse(self) -> None:
        waiting = self._subscription is not None or self._taking or self._buffered or self._router.in_flight
        if self._wants_pulse and waiting and not self._channel.backlog:
            self._channel.send(_PULSE)

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._channel.write_backlog)
                try:
                    await self._serve()
                finally:
                    self._unsubscribe()
                # A connection that was not admitted is counted nowhere, so it must not linger.
                with trio.move_on_after(_FAREWELL_SECONDS if self._owner else 0.1):
                    await self._channel.drained()
                self._nursery.cancel_scope.cancel()
        finally:
            self._leave()

    async def _serve(self) -> None:
        with self._reading:
            try:
                self._become(self._identity)
                while data := await self._channel.receive():
                    self._taking = True
                    await self._take(data)
                    self._taking = False
            except MakewayError as error:
                self._farewell = error
        if self._reading.cancelled_caught and self._farewell is None:
            self._farewell = Unauthenticated(f"no token was shown within {_ANONYMOUS_SECONDS} seconds")
        with trio.move_on_after(_FAREWELL_SECONDS):
            await self._router.answered()
        if self._farewell is not None:
            self._channel.send(rpc.notification(CLOSING, self._farewell.to_wire()))

    async def _take(self, data: bytes) -> None:
        router = self._router
        try:
            for message in self._splitter.feed(data):
                try:
                    head = peek(message)
                    weight = WEIGHTS.get(head.method)
                except rpc.UNREADABLE:
                    weight = None
                if weight is None or self._identity is _NOBODY:
                    await self._take_unusual(message)
                    continue
                if weight == PARCEL:
                    await router.flush(self._caller)
                if router.add(head.params[0].partition, message, weight):
                    await router.flush(self._caller)
        except MakewayError:
            await router.flush(self._caller)
            raise
        await router.flush(self._caller)
        if change := self._splitter.pending_bytes - self._buffered:
            self._buffered += change
            self._admission.buffer(self._owner or "", change)

    async def _take_unusual(self, message: bytes) -> None:
        """A control request, one with no or odd parameters, a notification, or garbage."""
        await self._router.flush(self._caller, wait=True)
        await trio.lowlevel.checkpoint()
        try:
            envelope = read_envelope(message)
        except rpc.UNREADABLE:
            with contextlib.suppress(*rpc.UNREADABLE):
                _read_notification(message)
                return
            raise Invalid("a message is not a msgpack-RPC request: expected [0, id, method, [params]]") from None
        try:
            await self._answer(envelope)
        except MakewayError as error:
            self._channel.send(rpc.refusal(envelope.id, error))
            if self._identity is _NOBODY or self._owner is None:
                raise

    async def _answer(self, envelope: rpc.Envelope) -> None:
        method = envelope.method
        if self._identity is _NOBODY and method != "authenticate":
            raise Unauthenticated("a TCP connection must start with `authenticate` and a token")
        if method in CONTROLS:
            await self._control(envelope.id, rpc.parse_params(envelope.params, CONTROLS[method]))
        elif method in METHODS:
            request = rpc.parse_params(envelope.params, METHODS[method])
            self._router.add(request.partition, rpc.encode((0, envelope.id, method, (request,))), PARCEL)
            await self._router.flush(self._caller)
        else:
            raise Invalid(f"no method {shown(method)}{suggestion(method, [*METHODS, *CONTROLS])}", {"field": "method"})

    async def _control(self, request_id: int, request: Control) -> None:
        caller, result = self._caller, object()
        if isinstance(request, Subscribe):
            await self._cluster.catch_up(request.partition)
            subscription = self._cluster.subscribe(request, caller, self._channel)
            self._unsubscribe()
            self._subscription = subscription
            self._channel.send(rpc.reply(request_id, subscription.result))
            subscription.start(self._nursery)
            return
        if isinstance(request, Authenticate):
            result = await self._authenticate(request.token)
        elif isinstance(request, OpenDashboard):
            result = self._cluster.sign_ins.new_link(caller, self.token_id)
        elif isinstance(request, ReadOutput | ServeOutput):
            self._require_leader(request.partition)
            result = await self._cluster.relay.handle(request, caller)
        elif isinstance(request, Ping):
            self._wants_pulse = request.pulse
            self._require_leader(request.partition)
            result = {}
        elif isinstance(request, Reload):
            if not caller.admin:
                raise Forbidden(f"only an administrator may reload, and {shown(caller.user)} is not one")
            result = await self._cluster.reload(caller.user, request.dry_run)
        else:
            result = await self._cluster.status(caller, request.partition)
        self._channel.send(rpc.reply(request_id, result))

    def _require_leader(self, partition: str | None) -> None:
        if partition is not None and (refusal := self._cluster.partition(partition).refusal):
            raise refusal.with_traceback(None)

    async def _authenticate(self, secret: str) -> Identity:
        try:
            token_id, caller = await trio.to_thread.run_sync(identity.verify_token, self._cluster.store.tokens, secret)
        except Unauthenticated:
            logger.bind(peer=self._owner).warning("a token was refused")
            raise
        self._unsubscribe()
        self._leave()
        self.token_id = token_id
        self._become(caller)
        return Identity(caller.user, caller.admin, caller.node)

    def _become(self, caller: Caller) -> None:
        self._identity = caller
        if caller is _NOBODY:
            owner = f"host {self._peer}"
        else:
            owner = f"user {caller.user}" if caller.node is None else f"node {caller.node}"
            self._splitter.max_bytes = limits.MESSAGE_BYTES
            self._reading.deadline = math.inf
        self._admission.enter(owner, caller is not _NOBODY and self._caller.admin, self._cluster.config.daemon)
        self._owner = owner

    def _leave(self) -> None:
        if self._owner is not None:
            self._admission.buffer(self._owner, -self._buffered)
            self._admission.leave(self._owner)
        self._owner, self._buffered = None, 0

    def _unsubscribe(self) -> None:
        if self._subscription is not None:
            self._cluster.unsubscribe(self._subscription)
            self._subscription = None
