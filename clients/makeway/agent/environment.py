"""What a command is told about its allocation, on top of its submitter's environment."""

import re

from makeway_protocol.requests import MASTER_PORT
from makeway_protocol.results import LaunchInfo

# A command that is submitted from within a job must not take these for its own.
_OURS = re.compile(r"MAKEWAY_(JOB|TASK|INDEX|NODE|ALLOCATION|RUN|PEERS|(PORT|PEERS|DEVICES)_.*)")
_LONGEST_VALUE = 100_000  # Linux refuses to start a program with a variable of 128 KiB


def environment(info: LaunchInfo, gpu_names: list[str]) -> dict[str, str]:
    """`gpu_names` has what CUDA is to call each GPU, or nothing if their numbers will do."""
    one = info.allocation
    gpus = (one.devices or {}).get("gpu", [])
    given = {
        "MAKEWAY_JOB": one.job,
        "MAKEWAY_TASK": one.task,
        "MAKEWAY_INDEX": one.index,
        "MAKEWAY_NODE": one.node,
        "MAKEWAY_ALLOCATION": one.allocation,
        "CUDA_VISIBLE_DEVICES": ",".join(gpu_names[gpu] if gpu < len(gpu_names) else str(gpu) for gpu in gpus),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # the order of NVML and nvidia-smi; by default CUDA has the fastest first
    }
    for label, port in (one.ports or {}).items():
        given[_variable("PORT", label)] = port
    for name, numbers in (one.devices or {}).items():
        given[_variable("DEVICES", name)] = ",".join(map(str, numbers))
    if info.peers:
        given |= _gang(info, bool(gpus))
    inherited = {name: value for name, value in info.launch.environment.items() if not _OURS.fullmatch(name)}
    return inherited | {name: str(value) for name, value in given.items() if len(str(value)) <= _LONGEST_VALUE}


def _gang(info: LaunchInfo, has_gpus: bool) -> dict[str, object]:
    hosts = [peer.address or peer.node for peer in info.peers]
    neighbours = [peer for peer in info.peers if peer.node == info.allocation.node]
    given: dict[str, object] = {
        "RANK": info.rank,
        "WORLD_SIZE": info.instances,
        # Programs take it as the number of their GPU, and a member sees no GPUs but its own.
        "LOCAL_RANK": 0 if has_gpus else sum(peer.rank < info.rank for peer in neighbours),
        "MASTER_ADDR": hosts[0],
        "MAKEWAY_PEERS": ",".join(hosts),
    }
    if port := (info.peers[0].ports or {}).get(MASTER_PORT):
        given["MASTER_PORT"] = port
    for label in {label for peer in info.peers for label in peer.ports or ()}:
        given[_variable("PEERS", label)] = ",".join(
            f"{f'[{host}]' if ':' in host else host}:{peer.ports[label]}"
            for host, peer in zip(hosts, info.peers, strict=True)
            if peer.ports and label in peer.ports
        )
    return given


def _variable(kind: str, name: str) -> str:
    return f"MAKEWAY_{kind}_{re.sub('[^A-Z0-9]', '_', name.upper())}"
