"""The keys of [daemon] that put the store on etcd."""

import ipaddress
import math
import re
from collections.abc import Callable

from makeway_daemon.store.etcd_settings import EtcdSettings
from makeway_protocol.addresses import parse_address
from makeway_protocol.durations import Duration, parse_duration
from makeway_protocol.errors import Invalid, shown
from makeway_protocol.quantities import WHOLE, Quantity, parse_quantity
from makeway_protocol.requests import Message, Text

_URL = re.compile(r"etcd://([^/]{1,4096})(?:/([\w.-]{1,100})?/?)?", re.ASCII)
_MEMBER = re.compile(r"((?:\w[\w-]{0,62}\.){0,16}\w[\w-]{0,62}|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?", re.ASCII)
_SMALLEST_QUOTA = 2**28


class StoreKeys(Message):
    store: str | None = None
    store_tls: bool | None = None
    store_ca: Text | None = None
    store_certificate: Text | None = None
    store_key: Text | None = None
    store_user: Text | None = None
    store_password_file: Text | None = None
    store_quota: Quantity = "2Gi"
    store_compact: bool = True
    leader_lease: Duration = "2s"
    advertise: Text | None = None


def parse_store(
    keys: StoreKeys, absolute: Callable[[str], str], is_loopback: Callable[[str], bool]
) -> EtcdSettings | None:
    if keys.store is None:
        return None
    members, prefix = _parse_url(keys.store)
    for pair in (("store_certificate", "store_key"), ("store_user", "store_password_file")):
        if len(missing := [key for key in pair if getattr(keys, key) is None]) == 1:
            field = f"daemon.{missing[0]}"
            raise Invalid(f"{field} is missing: {' and '.join(pair)} go together", {"field": field})
    has_files = keys.store_ca is not None or keys.store_certificate is not None
    if has_files and keys.store_tls is False:
        raise _invalid("store_tls", False, "true, since store_ca or store_certificate is set")
    is_remote = not all(is_loopback(host.strip("[]")) for host, _ in members)
    if (quota := parse_quantity("memory", keys.store_quota, "daemon.store_quota") // WHOLE) < _SMALLEST_QUOTA:
        raise _invalid("store_quota", keys.store_quota, 'a size of at least "256Mi"')
    if not 1 <= (lease := parse_duration(keys.leader_lease, "daemon.leader_lease")) <= 600:
        raise _invalid("leader_lease", keys.leader_lease, "from 1 to 600 seconds")
    return EtcdSettings(
        endpoints=tuple(f"{host}:{port}" for host, port in members),
        prefix=prefix,
        tls=(has_files or is_remote) if keys.store_tls is None else keys.store_tls,
        ca=keys.store_ca and absolute(keys.store_ca),
        certificate=keys.store_certificate and absolute(keys.store_certificate),
        key=keys.store_key and absolute(keys.store_key),
        user=keys.store_user,
        password_file=keys.store_password_file and absolute(keys.store_password_file),
        quota=quota,
        compact=keys.store_compact,
        lease=math.ceil(lease),
        advertise=keys.advertise and str(parse_address(keys.advertise, "daemon.advertise")),
    )


def _parse_url(url: str) -> tuple[list[tuple[str, int]], str]:
    if "@" in url:
        # The value is left out of the message, which goes to the log.
        message = "daemon.store holds a user or a password: expected them in store_user and store_password_file"
        raise Invalid(message, {"field": "daemon.store"})
    try:
        if match := _URL.fullmatch(url):
            return [_parse_member(member) for member in match[1].split(",")], match[2] or "makeway"
    except ValueError:
        pass
    raise _invalid("store", url, '"etcd://HOST:PORT,HOST:PORT,.../NAME", such as "etcd://127.0.0.1:2379/makeway"')


def _parse_member(text: str) -> tuple[str, int]:
    if not (match := _MEMBER.fullmatch(text)) or not 0 < (port := int(match[2] or 2379)) < 2**16:
        raise ValueError(text)
    if re.fullmatch(r"\[.*|[\d.]+", match[1]):
        ipaddress.ip_address(match[1].strip("[]"))
    return match[1], port


def _invalid(key: str, value: object, expected: str) -> Invalid:
    return Invalid(f"daemon.{key} is {shown(value)}: expected {expected}", {"field": f"daemon.{key}"})
