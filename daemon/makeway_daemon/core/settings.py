"""A partition's table in config.toml, checked and with inheritance resolved."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from makeway_protocol import limits
from makeway_protocol.durations import Duration, parse_duration
from makeway_protocol.errors import Invalid, shown
from makeway_protocol.quantities import format_quantity, parse_resources, to_number
from makeway_protocol.requests import Message, Name, Names, Priority, Resources
from makeway_protocol.validation import convert

Vector = dict[str, int]
"""Thousandths, by resource."""

_Cap = Annotated[int, Meta(ge=0, le=2**31)]


class _Table(Message):
    """The keys that a partition and a queue share."""

    grace: Duration | None = None
    preemption_delay: Duration | None = None
    quota_preemption_delay: Duration | None = None
    min_runtime: Duration | None = None
    reserve_after: Duration | None = None
    gang_timeout: Duration | None = None
    usage_half_life: Duration | None = None
    evict_whole_gangs: bool | None = None
    preemptible: bool | None = None
    system: bool | None = None
    submitters: tuple[Name, ...] | None = None
    max_priority: Priority | None = None
    allow_unpreemptible: bool | None = None
    user_max: Resources = {}
    max_jobs: _Cap | None = None
    user_max_jobs: _Cap | None = None


class _QueueTable(_Table):
    guaranteed: Resources = {}
    max: Resources = {}
    weight: Annotated[float, Meta(ge=0.001, le=1e9)] = 1
    fence: bool = False


class _PartitionTable(_Table):
    placement: Literal["pack", "spread"] = "pack"
    preemption: bool = True
    priority_gap: Annotated[int, Meta(ge=1, le=limits.PRIORITY)] = 1
    reclaim_respects_priority: bool = False
    reclaim_by_weight: bool = False
    devices: Names = ("gpu",)
    queues: dict[Name, Any] = {}


@dataclass(frozen=True, slots=True)
class Policy:
    """The settings that are inherited downward. A duration of None is "never"."""

    grace: float = 30
    preemption_delay: float = 0
    quota_preemption_delay: float | None = None
    min_runtime: float = 0
    reserve_after: float | None = 600
    gang_timeout: float | None = 300
    usage_half_life: float | None = None
    evict_whole_gangs: bool = True
    preemptible: bool = True
    system: bool = False
    submitters: tuple[str, ...] | None = None
    max_priority: int = 50
    allow_unpreemptible: bool = False


@dataclass(frozen=True, slots=True)
class QueueSettings:
    policy: Policy = Policy()
    guaranteed: Vector = field(default_factory=dict)
    max: Vector = field(default_factory=dict)
    user_max: Vector = field(default_factory=dict)
    max_jobs: int | None = None
    user_max_jobs: int | None = None
    weight: float = 1
    fence: bool = False


@dataclass(frozen=True, slots=True)
class PartitionSettings:
    table: dict[str, Any]
    """As it was written, for the journal."""
    queues: dict[str, QueueSettings]
    """By path, parents first. The partition itself is the root, with the path ""."""
    placement: str
    preemption: bool
    priority_gap: int
    reclaim_respects_priority: bool
    reclaim_by_weight: bool
    devices: tuple[str, ...]


_MAY_BE_NEVER = ("quota_preemption_delay", "reserve_after", "gang_timeout", "usage_half_life")
_DURATIONS = ("grace", "preemption_delay", "min_runtime", *_MAY_BE_NEVER)


def parse_partition(data: object, where: str = "partitions.default") -> PartitionSettings:
    """Raises Invalid, naming the key under `where` that is wrong."""
    table = convert(data, _PartitionTable, where)
    written = _queue_tables(table.queues, f"{where}.queues") or {"default": _QueueTable()}
    queues = {"": _resolve(table, Policy(), where)}
    for path in written:
        parts = path.split(".")
        if not all(parts) or len(parts) > limits.QUEUE_DEPTH:
            expected = f"at most {limits.QUEUE_DEPTH} names joined by dots"
            raise Invalid(f"{where}.queues has {shown(path)}: expected {expected}")
        for depth in range(1, len(parts) + 1):
            if (step := ".".join(parts[:depth])) not in queues:
                inherited = queues[parent_path(step)].policy
                queues[step] = _resolve(written.get(step, _QueueTable()), inherited, f"{where}.queues.{step}")
    _check_guarantees(queues, f"{where}.queues")
    return PartitionSettings(
        msgspec.json.decode(msgspec.json.encode(data)),
        queues,
        table.placement,
        table.preemption,
        table.priority_gap,
        table.reclaim_respects_priority,
        table.reclaim_by_weight,
        table.devices,
    )


def parent_path(path: str) -> str:
    return path.rpartition(".")[0]


def _queue_tables(tables: dict[str, Any], where: str) -> dict[str, _QueueTable]:
    result = {}
    for name, data in tables.items():
        try:
            result[name] = convert(data, _QueueTable, f"{where}.{name}")
        except Invalid as error:
            unknown = [key for key in data if key not in _QueueTable.__struct_fields__] if type(data) is dict else []
            if unknown and isinstance(data[unknown[0]], dict) and "did you mean" not in error.message:
                hint = f'a path with dots needs quotes, as in queues."{name}.{unknown[0]}"'
                raise Invalid(f"unknown key {shown(unknown[0])} in {where}.{name}; {hint}", error.details) from None
            raise
    return result


def _resolve(table: _Table, inherited: Policy, where: str) -> QueueSettings:
    given = {key: value for key in Policy.__slots__ if (value := getattr(table, key)) is not None}
    for key in _DURATIONS:
        if key in given:
            never = given[key] == "never" and key in _MAY_BE_NEVER
            given[key] = None if never else parse_duration(given[key], f"{where}.{key}")
    if given.get("usage_half_life") == 0:
        raise Invalid(f'{where}.usage_half_life is 0: expected a duration above 0, or "never"')
    settings = QueueSettings(
        replace(inherited, **given),
        user_max=parse_resources(table.user_max, f"{where}.user_max"),
        max_jobs=table.max_jobs,
        user_max_jobs=table.user_max_jobs,
    )
    if not isinstance(table, _QueueTable):
        return settings
    guaranteed = parse_resources(table.guaranteed, f"{where}.guaranteed")
    return replace(
        settings,
        guaranteed={resource: amount for resource, amount in guaranteed.items() if amount},
        max=parse_resources(table.max, f"{where}.max"),
        weight=table.weight,
        fence=table.fence,
    )


def _check_guarantees(queues: dict[str, QueueSettings], where: str) -> None:
    def show(resource: str, amount: int) -> str:
        return format_quantity(resource, to_number(amount))

    promised: dict[str, Vector] = {path: {} for path in queues}
    for path, queue in reversed(queues.items()):
        for resource, amount in queue.guaranteed.items():
            if amount > queue.max.get(resource, amount):
                most = show(resource, queue.max[resource])
                raise Invalid(
                    f"{where}.{path}.guaranteed.{resource} is {show(resource, amount)}: "
                    f"expected at most its max, {most}"
                )
        for resource, amount in promised[path].items():
            for key, limit in (("guaranteed", queue.guaranteed), ("max", queue.max)):
                if amount > limit.get(resource, amount):
                    raise Invalid(
                        f"the queues below {where}.{path} are guaranteed {show(resource, amount)} {resource} in all: "
                        f"expected at most its {key}, {show(resource, limit[resource])}"
                    )
        if path:
            above = promised[parent_path(path)]
            for resource, amount in queue.guaranteed.items():
                above[resource] = above.get(resource, 0) + amount
