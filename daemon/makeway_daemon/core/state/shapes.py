"""What one instance needs. Equal needs share one Shape, so that whatever is learnt about it is learnt once."""

from typing import NamedTuple

from makeway_daemon.core.settings import Vector
from makeway_protocol import limits
from makeway_protocol.errors import Invalid, shown
from makeway_protocol.quantities import WHOLE, Quantity, parse_resources, to_numbers
from makeway_protocol.records import TaskSpec
from makeway_protocol.requests import Names, Task
from makeway_protocol.selectors import Selector, parse_selector
from makeway_protocol.validation import convert

_CACHED_BYTES = 32 * 2**20
_BYTES_PER_SHAPE = 1_500
_BYTES_PER_CHARACTER = 4


class Filter(NamedTuple):
    """Which nodes an instance may use, whatever room they have."""

    required_node: str | None = None
    tolerations: frozenset[str] = frozenset()
    selectors: tuple[Selector, ...] = ()
    agent_for: str | None = None
    """The user whose commands the node's agent must be able to run."""


class Shape:
    __slots__ = ("claims", "dynamic", "filter", "items", "names", "needs", "ports", "prefer", "public", "spec", "token")

    def __init__(
        self, needs: Vector, ports: dict[str, int], node_filter: Filter, prefer: tuple[Selector, ...], token: str | None
    ) -> None:
        self.needs = needs
        self.items = tuple(needs.items())
        self.names = frozenset(needs)
        self.public = to_numbers(needs)
        self.ports = ports
        self.dynamic = sum(not port for port in ports.values())
        self.filter = node_filter
        self.prefer = prefer
        # A job that wants one instance a node claims its own name there, as if it were a port.
        self.token = token
        self.claims = bool(ports or token)
        self.spec: TaskSpec | None = None
        """That of the latest task, which the next may share."""


class Shapes:
    def __init__(self, devices: tuple[str, ...] = ()) -> None:
        self._devices = devices
        self._bytes = 0
        self._as_written: dict[object, Shape] = {}
        self._by_meaning: dict[object, Shape] = {}

    def of(self, task: Task | TaskSpec, agent_for: str | None, token: str | None, position: int = 0) -> Shape:
        """Raises Invalid. `position` is the task's in its ask, for the message."""
        key = (
            (task.resources and tuple(task.resources.items())) or None,
            (task.ports and tuple(task.ports.items())) or None,
            task.constraints,
            task.prefer,
            task.tolerations,
            task.required_node,
            agent_for,
            token,
        )
        shape = self._as_written.get(key)
        if shape is None:
            shape = self._parse(task, agent_for, token, f"tasks[{position}]")
            self._remember(self._as_written, key, shape)
        return shape

    def narrowed(self, shape: Shape, selectors: tuple[Selector, ...]) -> Shape:
        if not selectors:
            return shape
        narrow = shape.filter._replace(selectors=shape.filter.selectors + selectors)
        return self._intern(shape.needs, shape.ports, narrow, shape.prefer, shape.token)

    def _parse(self, task: Task | TaskSpec, agent_for: str | None, token: str | None, where: str) -> Shape:
        needs = parse_needs(dict(task.resources or {}), f"{where}.resources")
        if isinstance(task, Task):
            for name in self._devices:
                if needs.get(name, 0) > WHOLE and needs[name] % WHOLE:
                    field = f"{where}.resources.{name}"
                    expected = "a whole number of devices, or a share of one below 1"
                    raise Invalid(f"{field} is {needs[name] / WHOLE}: expected {expected}", {"field": field})
        static = [port for port in (task.ports or {}).values() if port]
        if len(set(static)) < len(static):
            raise Invalid(f"{where}.ports is {shown(task.ports)}: expected each port once", {"field": f"{where}.ports"})
        selectors = tuple(parse_selector(text, f"{where}.constraints") for text in task.constraints or ())
        prefer = tuple(parse_selector(text, f"{where}.prefer") for text in task.prefer or ())
        node_filter = Filter(task.required_node, frozenset(task.tolerations or ()), selectors, agent_for)
        return self._intern(needs, task.ports or {}, node_filter, prefer, token)

    def _intern(
        self, needs: Vector, ports: dict[str, int], node_filter: Filter, prefer: tuple[Selector, ...], token: str | None
    ) -> Shape:
        key = (tuple(needs.items()), tuple(ports.items()), node_filter, prefer, token)
        shape = self._by_meaning.get(key)
        if shape is None:
            shape = Shape(needs, ports, node_filter, prefer, token)
            self._remember(self._by_meaning, key, shape)
        return shape

    def _remember(self, cache: dict[object, Shape], key: object, shape: Shape) -> None:
        texts = [*shape.needs, *shape.ports, *shape.filter.tolerations]
        texts += [selector.text for selector in (*shape.filter.selectors, *shape.prefer)]
        self._bytes += _BYTES_PER_SHAPE + _BYTES_PER_CHARACTER * sum(len(text) + 25 for text in texts)
        if self._bytes > _CACHED_BYTES:
            self._bytes = 0
            self._as_written.clear()
            self._by_meaning.clear()
        cache[key] = shape


def parse_needs(resources: dict[str, Quantity], where: str) -> Vector:
    """In order of name, without zeros."""
    convert(list(resources), Names, where)
    amounts = parse_resources(resources, where, limits.NODE_QUANTITY)
    return {name: amount for name, amount in sorted(amounts.items()) if amount}


def label_is(key: str, value: str) -> Selector:
    return Selector(f"{key}={value}", key, (value,), False)


def has_label(key: str) -> Selector:
    return Selector(key, key, None, False)
