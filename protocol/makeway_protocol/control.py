"""The methods that the daemon answers itself, since they concern a connection or every partition."""

from typing import Annotated, Any

from msgspec import Meta

from makeway_protocol.output import Output
from makeway_protocol.records import Record, Summary
from makeway_protocol.requests import Message, Name, Names
from makeway_protocol.results import Forecast

EVENTS = "events"
"""Notification: a list of events."""
CURSOR = "cursor"
"""Notification: `[{partition: seq}]`. Every matching event up to there has been sent."""
SUBSCRIPTION_ENDED = "subscription_ended"
"""Notification: `[code, message, details]`, as when a slow reader has fallen behind the retention."""
CLOSING = "closing"
"""Notification: `[code, message, details]`, the reason for which the daemon is about to close the connection."""
PULSE = "pulse"
"""Notification, with no parameters: the daemon is alive. See Ping."""
PULSE_SECONDS = 1.0


class Control(Message, kw_only=True):
    partition: str | None = None


class Authenticate(Control):
    """The first request on a TCP connection."""

    token: str


class Identity(Record):
    user: str
    admin: bool
    node: str | None


class Subscribe(Control):
    """A connection has one subscription; another replaces it. `queue` includes the queues below it."""

    after: dict[str, Annotated[int, Meta(ge=0)]] = {}
    types: Names | None = None
    job: Name | None = None
    queue: Name | None = None
    node: Name | None = None


class Subscribed(Record):
    after: dict[str, int]
    """For each partition followed, the seq after which events will come."""
    latest: dict[str, int]
    """For each of them, the seq of its last event so far."""


class Reload(Control):
    dry_run: bool = False


class Reloaded(Record):
    changes: list[str]
    """The difference between the configs, one line a key."""
    forecast: list[Forecast]
    """Only in a dry run."""


class GetStatus(Control):
    pass


class PartitionStatus(Record):
    partition: str
    healthy: bool
    seq: int
    oldest_seq: int
    """The first event that can still be replayed."""
    summary: Summary | None
    config: dict[str, Any] = {}
    """Its table in config.toml, as in force."""
    leader: str | None = None
    """On a shared store, the address of the daemon that leads it."""


class DaemonStatus(Record):
    address: str
    host: str
    leads: list[str]
    standing_by: list[str]
    answering: bool
    """Whether it is the one that was asked."""


class Status(Record):
    version: str
    uptime: float
    config: str | None
    you: Identity
    partitions: list[PartitionStatus]
    store: str | None = None
    """The shared store, if there is one. `daemons` are all that use it."""
    store_problem: str | None = None
    daemons: list[DaemonStatus] = []


class Ping(Control):
    """Answered at once. With a partition, it is refused as a request for that partition would be."""

    pulse: bool = False
    """Asks for a sign of life every PULSE_SECONDS, whenever this connection has a subscription or awaits a reply."""


class OpenDashboard(Control):
    pass


class DashboardLink(Record):
    url: str
    """It signs in whoever opens it first."""
    expires_in: float


class ReadOutput(Control, kw_only=True):
    """Fetches output of an allocation's command from its node. Give its `started` while the allocation lasts."""

    node: Name
    job: Name
    allocation: int
    started: float | None = None
    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0
    partition: str = "default"


class ServeOutput(Control, kw_only=True):
    """From an agent: its answers, by ticket. The result is a list of new queries, for which it may `wait` a little."""

    node: Name
    agent: Name
    """Tells an agent that has restarted from a second one with the same node name."""
    answers: dict[int, Output] = {}
    wait: bool = True
    partition: str = "default"


CONTROLS: dict[str, type[Control]] = {
    "authenticate": Authenticate,
    "subscribe": Subscribe,
    "reload": Reload,
    "status": GetStatus,
    "ping": Ping,
    "read_output": ReadOutput,
    "serve_output": ServeOutput,
    "dashboard": OpenDashboard,
}
