"""What the node offers: what its operator said, and for the rest what the machine has."""

import os
import socket
from collections.abc import Mapping, Sequence

import psutil
from msgspec.structs import replace

from makeway.agent.gpus import Gpus
from makeway.agent.spawn import own_user
from makeway_protocol.quantities import WHOLE, parse_quantity
from makeway_protocol.requests import ANY_USER, PutNode


class Machine:
    def __init__(self, given: PutNode) -> None:
        self.gpus = Gpus()
        found = {"cpu": len(os.sched_getaffinity(0)), "memory": psutil.virtual_memory().total, "gpu": self.gpus.count}
        self._node = replace(
            given,
            resources=found | given.resources,
            labels=({"model": self.gpus.model} if self.gpus.model else {}) | given.labels,
            agent=ANY_USER if os.geteuid() == 0 else own_user(),
            address=given.address or _own_address(),
        )

    def mark_unhealthy(self, devices: Mapping[str, Sequence[int]]) -> None:
        unhealthy = dict(self._node.unhealthy)
        for name, numbers in devices.items():
            count = parse_quantity(name, self._node.resources.get(name, 0)) // WHOLE
            if offered := [number for number in numbers if number < count]:
                unhealthy[name] = tuple(sorted({*unhealthy.get(name, ()), *offered}))
        self._node = replace(self._node, unhealthy=unhealthy)

    def describe(self) -> PutNode:
        self.mark_unhealthy({"gpu": list(self.gpus.failed)})
        return self._node


def _own_address() -> str:
    name = socket.gethostname()
    try:
        socket.getaddrinfo(name, None)
    except (OSError, UnicodeError):
        return "127.0.0.1"
    return name
