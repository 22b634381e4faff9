"""config.toml: reading it, checking it, and the difference between two of them."""

import ipaddress
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from makeway_daemon.config_store import StoreKeys, parse_store
from makeway_daemon.core.settings import PartitionSettings, parse_partition
from makeway_daemon.store.etcd_settings import EtcdSettings
from makeway_protocol.addresses import Address, default_address, default_state_dir, parse_address
from makeway_protocol.durations import Duration, parse_duration
from makeway_protocol.errors import Invalid, shown
from makeway_protocol.files import read_file
from makeway_protocol.quantities import WHOLE, Quantity, parse_quantity
from makeway_protocol.requests import Message, Names, Text
from makeway_protocol.validation import convert

MAX_PARTITIONS = 256
LogFormat = Literal["text", "json"]

_Path = Annotated[Text, Meta(min_length=1)]
_Positive = Annotated[int, Meta(ge=1, le=2**31)]


class _DaemonTable(StoreKeys):
    listen: Annotated[list[Text], Meta(min_length=1, max_length=64)] | None = None
    http: Text | None = None
    state_dir: _Path | None = None
    tls_certificate: _Path | None = None
    tls_key: _Path | None = None
    admins: Names = ()
    job_retention: Duration = "24h"
    max_ended_jobs: _Positive = 100_000
    event_retention: Duration = "7d"
    event_retention_size: Quantity = "1Gi"
    metrics_interval: Duration = "10s"
    node_timeout: Duration = "15m"
    max_connections: _Positive = 65_536
    max_user_connections: _Positive = 2_048
    log_format: LogFormat = "text"


class _File(Message):
    daemon: _DaemonTable = msgspec.field(default_factory=_DaemonTable)
    partitions: Annotated[dict[str, Any], Meta(max_length=MAX_PARTITIONS)] = {}


@dataclass(frozen=True, slots=True)
class DaemonSettings:
    """The [daemon] table, with absolute paths, seconds and bytes."""

    listen: tuple[Address, ...]
    http: Address | None
    state_dir: str
    store: EtcdSettings | None
    tls_certificate: str | None
    tls_key: str | None
    admins: tuple[str, ...]
    job_retention: float
    max_ended_jobs: int
    event_retention: float
    event_retention_size: int
    metrics_interval: float
    node_timeout: float
    max_connections: int
    max_user_connections: int
    log_format: LogFormat


@dataclass(frozen=True, slots=True)
class Config:
    daemon: DaemonSettings
    partitions: dict[str, PartitionSettings]
    written: dict[str, Any]
    """The keys as they were written, for `difference`."""


def load_config(path: str | os.PathLike[str] | None) -> Config:
    """The config in a TOML file, or the defaults if there is no path."""
    if path is None:
        return parse_config({})
    file = Path(path).absolute()  # never standard input, which a reload could not read again
    data = read_file(str(file))
    try:
        return parse_config(data, file.parent)
    except Invalid as error:
        raise Invalid(f"{path}: {error.message}", error.details) from None


def parse_config(data: object, folder: Path = Path()) -> Config:
    """Raises Invalid, naming the key that is wrong. Relative paths start at `folder`."""
    file = convert(data, _File)
    partitions = {}
    for name, table in (file.partitions or {"default": {}}).items():
        # The name becomes that of a file.
        if not re.fullmatch(r"\w[\w.-]{0,59}", name):
            expected = 'a name of up to 60 letters, digits, "_", "-" and "."'
            raise Invalid(f"partitions has {shown(name)}: expected {expected}", {"field": "partitions"})
        partitions[name] = parse_partition(table, f"partitions.{name}")
    written = {
        "daemon": msgspec.to_builtins(file.daemon),
        "partitions": {name: settings.table for name, settings in partitions.items()},
    }
    return Config(_resolve(file.daemon, folder), partitions, written)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def uses_tls(address: Address) -> bool:
    return address.scheme == "tls" or (address.scheme == "tcp" and not is_loopback(address.location))


def _resolve(table: _DaemonTable, folder: Path) -> DaemonSettings:
    def absolute(path: str) -> str:
        return os.path.abspath(folder / os.path.expanduser(path))

    def at_least(least: float, key: str) -> float:
        if (seconds := parse_duration(written := getattr(table, key), field := f"daemon.{key}")) < least:
            raise Invalid(f"{field} is {shown(written)}: expected at least {least} seconds", {"field": field})
        return seconds

    listen = [parse_address(text, "daemon.listen") for text in table.listen or ()] or [default_address()]
    listen = [one._replace(location=absolute(one.location)) if one.scheme == "unix" else one for one in listen]
    http = None if table.http is None else _parse_http(table.http)
    _check_tls(table, "listen", listen)
    _check_tls(table, "http", [http] if http else [])
    size = parse_quantity("memory", table.event_retention_size, field := "daemon.event_retention_size") // WHOLE
    if size < 2**16:
        expected = 'a size of at least "64Ki"'
        raise Invalid(f"{field} is {shown(table.event_retention_size)}: expected {expected}", {"field": field})
    return DaemonSettings(
        listen=tuple(dict.fromkeys(listen)),
        http=http,
        state_dir=absolute(table.state_dir or default_state_dir()),
        store=parse_store(table, absolute, is_loopback),
        tls_certificate=table.tls_certificate and absolute(table.tls_certificate),
        tls_key=table.tls_key and absolute(table.tls_key),
        admins=table.admins,
        job_retention=at_least(0, "job_retention"),
        max_ended_jobs=table.max_ended_jobs,
        event_retention=at_least(0, "event_retention"),
        event_retention_size=size,
        metrics_interval=at_least(0.01, "metrics_interval"),
        node_timeout=at_least(0.1, "node_timeout"),
        max_connections=table.max_connections,
        max_user_connections=table.max_user_connections,
        log_format=table.log_format,
    )


def _parse_http(text: str) -> Address:
    try:
        return parse_address(text if text.startswith("tls:") else f"tcp:{text}")
    except Invalid:
        expected = '"HOST:PORT", such as "127.0.0.1:7421", or "tls:HOST:PORT"'
        raise Invalid(f"daemon.http is {shown(text)}: expected {expected}", {"field": "daemon.http"}) from None


def _check_tls(table: _DaemonTable, name: str, listen: list[Address]) -> None:
    missing = [f"daemon.{key}" for key in ("tls_certificate", "tls_key") if getattr(table, key) is None]
    if missing and (exposed := next(filter(uses_tls, listen), None)):
        raise Invalid(
            f"daemon.{name} has {shown(str(exposed))}, which needs TLS: set {' and '.join(missing)}",
            {"field": missing[0]},
        )
    if len(missing) == 1:
        raise Invalid(f"{missing[0]} is missing: a certificate and its key go together", {"field": missing[0]})


def difference(old: Config, new: Config) -> list[str]:
    """One line for each key or table that was added, removed or changed."""
    return list(_compare("", old.written, new.written))


def _compare(path: str, old: Any, new: Any) -> Iterator[str]:
    tables = all(value is None or isinstance(value, dict) for value in (old, new))
    if tables and (old or new):
        for key in (old or {}) | (new or {}):
            step = key if re.fullmatch(r"[\w-]+", key) else _as_toml(key)
            yield from _compare(f"{path}.{step}".lstrip("."), (old or {}).get(key), (new or {}).get(key))
    elif old is None and new is not None:
        yield f"+ {path} = {_as_toml(new)}"
    elif new is None and old is not None:
        yield f"- {path} = {_as_toml(old)}"
    elif old != new:
        yield f"~ {path}: {_as_toml(old)} -> {_as_toml(new)}"


def _as_toml(value: object) -> str:
    return msgspec.json.encode(value).decode()
