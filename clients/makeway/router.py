"""Finds the daemon: the one place that decides which address serves a partition."""

import os
from functools import partial

from makeway.connection import Connection, failure_text
from makeway.dialing import dial, find_token
from makeway.errors import Unreachable
from makeway.waiting import Waits
from makeway_protocol.addresses import Address, parse_address, search_path
from makeway_protocol.control import Authenticate, Identity
from makeway_protocol.errors import Unavailable

_AUTHENTICATE_TIMEOUT = 10.0


class Router:
    def __init__(self, address: str | None, token: str | None, ca: str | None, waits: Waits) -> None:
        written = address or os.environ.get("MAKEWAY_ADDRESS")
        self._searching = not written
        self._addresses = [parse_address(part.strip()) for part in written.split(",")] if written else search_path()
        self._token = token
        self._ca = ca or os.environ.get("MAKEWAY_CA") or None
        self.waits = waits
        self.reached = False
        """Whether a daemon has ever been found. Until then a failure is reported at once, not waited out."""

    async def connect(self, partition: str | None) -> Connection:
        """A new connection to a daemon that serves `partition` (None: any or all). Tries each address once."""
        failures = []
        for address in self._addresses:
            try:
                connection = await self._open(address)
            except (OSError, Unavailable) as error:
                failures.append(f"{address} ({failure_text(error)})")
                continue
            self.reached = True
            if self._searching:
                self._addresses = [address]  # a user's own daemon and the machine's are no stand-ins for each other
            return connection
        raise Unreachable(
            f"no daemon answers at {' or '.join(failures)}. "
            "Start one with `makeway serve`, or say where it is with --address or MAKEWAY_ADDRESS"
        )

    def discard(self, connection: Connection) -> None:
        """Closes a connection that failed. Its address is tried last from now on."""
        connection.close()
        self._addresses = sorted(self._addresses, key=lambda address: address == connection.address)

    async def _open(self, address: Address) -> Connection:
        token = None if address.scheme == "unix" else self._token or find_token()
        connection = Connection(address, await self.waits.call_blocking(partial(dial, address, self._ca)), self.waits)
        if token is not None:
            try:
                await connection.call(Authenticate(token=token), Identity, _AUTHENTICATE_TIMEOUT)
            except BaseException:
                connection.close()
                raise
        return connection
