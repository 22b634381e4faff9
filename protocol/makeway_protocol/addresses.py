"""Where a daemon listens: "unix:PATH", "tcp:HOST:PORT" or "tls:HOST:PORT"."""

import os
import re
from typing import NamedTuple

from makeway_protocol.errors import Invalid, shown

SYSTEM_SOCKET = "/run/makeway/makeway.sock"


class Address(NamedTuple):
    scheme: str
    location: str
    """A path, or a host."""
    port: int = 0

    def __str__(self) -> str:
        if self.scheme == "unix":
            return f"unix:{self.location}"
        host = f"[{self.location}]" if ":" in self.location else self.location
        return f"{self.scheme}:{host}:{self.port}"


def parse_address(text: str, field: str = "address") -> Address:
    if match := re.fullmatch(r"unix:([^\0]+)", text):
        return Address("unix", match[1])
    match = re.fullmatch(r"(tcp|tls):(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if match and int(match[4]) <= 65535:
        return Address(match[1], match[2] or match[3], int(match[4]))
    raise Invalid(
        f'{field} is {shown(text)}: expected "unix:PATH", "tcp:HOST:PORT" or "tls:HOST:PORT"', {"field": field}
    )


def default_address() -> Address:
    """Where this user's daemon listens when its config does not say."""
    if os.geteuid() == 0:
        return Address("unix", SYSTEM_SOCKET)
    # Not $XDG_RUNTIME_DIR: it goes at logout, and cron and sudo do not set it.
    return Address("unix", os.path.join(default_state_dir(), "makeway.sock"))


def default_state_dir() -> str:
    if os.geteuid() == 0:
        return "/var/lib/makeway"
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "makeway")


def search_path() -> list[Address]:
    """Where a client looks, in order: its own user's daemon, then the machine's."""
    return list(dict.fromkeys([default_address(), Address("unix", SYSTEM_SOCKET)]))
