"""Finds the daemon: the one place that decides which address serves a partition."""

import os
from functools import partial

from makeway.connection import Connection, failure_text
from makeway.dialing import dial, find_token
from makeway.errors import Unreachable
from makeway.waiting import Waits
from makeway_protocol.addresses import Address, parse_address, search_path
from makeway_protocol.control import Authenticate, Identity
from makeway_protocol.errors import MakewayError, NotLeader, Unauthenticated, Unavailable

_TIMEOUT = 10.0
_TIMEOUT_WITH_A_CHOICE = 3.0


class Router:
    def __init__(self, address: str | None, token: str | None, ca: str | None, waits: Waits) -> None:
        written = address or os.environ.get("MAKEWAY_ADDRESS")
        self._searching = not written
        self._addresses = [parse_address(part.strip()) for part in written.split(",")] if written else search_path()
        self._leaders: dict[str | None, Address] = {}
        """By partition, as a daemon last said."""
        self._token = token
        self._ca = ca or os.environ.get("MAKEWAY_CA") or None
        self.waits = waits
        self.reached = False
        """Whether a daemon has ever been found. Until then a failure is reported at once, not waited out."""

    async def connect(self, partition: str | None) -> Connection:
        """A new connection to the daemon that leads `partition` (None: to any). Tries each address once."""
        failures: dict[Address, Exception] = {}
        while address := next((one for one in self._order(partition) if one not in failures), None):
            try:
                connection = await self._open(address, partition)
            except (OSError, MakewayError) as error:
                # An address that the user did not give may lack a token or be out of reach, and is only passed over.
                if address in self._addresses and not isinstance(error, OSError | Unavailable):
                    raise
                failures[address] = error
                self._note_failure(address, partition, error)
                continue
            self.reached = True
            if self._searching:
                # A user's own daemon and the machine's are no stand-ins for each other.
                self._addresses, self._searching = [address], False
            return connection
        raise _nobody_serves(failures)

    def discard(self, connection: Connection, partition: str | None, error: BaseException | None = None) -> None:
        """Closes a connection that failed. Its address is tried last from now on, and a leader that it named first."""
        connection.close()
        self._note_failure(connection.address, partition, error)

    def _order(self, partition: str | None) -> list[Address]:
        leader = self._leaders.get(partition)
        if leader is None:
            return self._addresses
        # One that was only named comes after those that were given, since they are known to suit this client.
        given_first = [*self._addresses, leader] if leader not in self._addresses else [leader, *self._addresses]
        return list(dict.fromkeys(given_first))

    def _note_failure(self, address: Address, partition: str | None, error: BaseException | None) -> None:
        if isinstance(error, NotLeader):
            self._leaders[partition] = parse_address(error.details["leader"])
        elif not self._searching:
            self._addresses = sorted(self._addresses, key=lambda one: one == address)
            if self._leaders.get(partition) == address:
                del self._leaders[partition]

    async def _open(self, address: Address, partition: str | None) -> Connection:
        token = None if address.scheme == "unix" else self._token or find_token()
        has_choice = not self._searching and len(self._order(partition)) > 1
        timeout = _TIMEOUT_WITH_A_CHOICE if has_choice else _TIMEOUT
        sock = await self.waits.call_blocking(partial(dial, address, self._ca, timeout))
        connection = Connection(address, sock, self.waits)
        try:
            if token is not None:
                await connection.call(Authenticate(token=token), Identity, timeout)
            if has_choice:
                await connection.ping(partition)
        except BaseException as error:
            connection.close()
            self.reached |= isinstance(error, Unavailable) and not isinstance(error, Unreachable)
            raise
        return connection


def _nobody_serves(failures: dict[Address, Exception]) -> MakewayError:
    reasons = " or ".join(f"{address} ({failure_text(error)})" for address, error in failures.items())
    *others, last = failures.values()
    if isinstance(last, Unauthenticated) and all(isinstance(error, NotLeader) for error in others):
        return Unauthenticated(f"the leader is out of reach: tried {reasons}")
    if any(type(error) in (Unavailable, NotLeader) for error in failures.values()):
        return Unavailable(f"no daemon serves this now at {reasons}")
    return Unreachable(
        f"no daemon answers at {reasons}. "
        "Start one with `makeway serve`, or say where it is with --address or MAKEWAY_ADDRESS"
    )
