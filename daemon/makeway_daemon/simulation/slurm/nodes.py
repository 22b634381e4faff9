"""A site's nodes, from the output of `scontrol show nodes` or from slurm.conf."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod

from makeway_daemon.simulation.slurm.values import check_size, expand_hosts, parse_bytes, parse_count
from makeway_protocol.errors import Invalid, MakewayError, shown

_RECORD_KINDS = ("nodename", "partitionname", "nodeset", "include")
_PAIR = re.compile(r'(?<!\S)(\w+)\s?=(?:"([^"]*)"|(\S*))')

_Record = dict[str, str]


@dataclass
class Node:
    resources: dict[str, int]
    gpu_types: frozenset[str]
    features: frozenset[str]
    partitions: set[str] = field(default_factory=set)


def parse_nodes(text: str, source: str) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    defaults: dict[str, _Record] = {}
    sets: dict[str, list[str]] = {}
    # Partitions and node sets may stand before the nodes that they name.
    for line, kind, record in sorted(_records(text), key=lambda entry: (entry[1] != "nodename", entry[1])):
        try:
            if kind == "include":
                continue
            record = defaults.get(kind, {}) | record
            if record[kind].upper() == "DEFAULT":
                defaults[kind] = record
            elif kind == "nodename":
                _add_nodes(nodes, record)
            elif kind == "nodeset":
                featured = [name for name, node in nodes.items() if record.get("feature") in node.features]
                sets[record[kind]] = featured + expand_hosts(record.get("nodes", ""), "Nodes")
            else:
                for entry in expand_hosts(record.get("nodes", ""), "Nodes"):
                    for name in nodes if entry.upper() == "ALL" else nodes.keys() & sets.get(entry, [entry]):
                        nodes[name].partitions.add(record[kind])
        except MakewayError as error:
            raise type(error)(f"{source}, line {line}: {error.message}") from None
    if not nodes:
        raise Invalid(f"{source} has no NodeName= line: expected the output of `scontrol show nodes`, or slurm.conf")
    return nodes


def includes(text: str) -> list[str]:
    """The files that a slurm.conf draws in, which are not read."""
    return [record["include"] for _, kind, record in _records(text) if kind == "include"]


def _records(text: str) -> Iterator[tuple[int, str, _Record]]:
    """A record goes on over indented lines (scontrol), and past a backslash (slurm.conf)."""
    found: list[tuple[int, str, list[str]]] = []
    is_open = continued = False
    for number, whole in enumerate(text.splitlines(), 1):
        line = whole.partition("#")[0].rstrip()
        kind = re.split(r"[\s=]", line.lstrip(), maxsplit=1)[0].lower()
        if kind in _RECORD_KINDS:
            found.append((number, kind, []))
        if line:
            is_open = kind in _RECORD_KINDS or (is_open and (continued or line[0].isspace()))
            continued = line.endswith("\\")
        if line and is_open:
            found[-1][2].append(line.removesuffix("\\"))
    for number, kind, lines in found:
        # The first of a key counts, since free text such as Reason= comes last.
        pairs = reversed(_PAIR.findall(" ".join(lines)))
        record = {key.lower(): quoted or bare for key, quoted, bare in pairs}
        yield number, kind, {kind: lines[0].split()[-1] if kind == "include" else ""} | record


def _add_nodes(nodes: dict[str, Node], record: _Record) -> None:
    record = {key: value for key, value in record.items() if value not in ("(null)", "N/A")}
    names, gpus = expand_hosts(record.get("nodename", ""), "NodeName"), _gpus(record.get("gres", ""))
    if not names:
        raise Invalid("NodeName is empty: expected a name")
    check_size(len(nodes) + len(names), "the file")
    resources = {"cpu": _cpus(record)} | ({"gpu": sum(gpus.values())} if gpus else {})
    # Slurm's default of one megabyte means that memory is not scheduled.
    if (memory := parse_bytes(record.get("realmemory", "1"), "RealMemory")) > 2**20:
        resources["memory"] = memory
    features = record.get("availablefeatures") or record.get("features") or record.get("feature", "")
    for name in names if record.get("state", "").upper() != "FUTURE" else ():
        if name in nodes:
            raise Invalid(f"the node {shown(name)} is listed twice")
        nodes[name] = Node(resources, frozenset(gpus) - {""}, frozenset(features.split(",")) - {""})
        nodes[name].partitions.update(filter(None, record.get("partitions", "").split(",")))


def _cpus(record: _Record) -> int:
    for key in ("CPUEfctv", "CPUTot", "CPUs", "Procs"):
        if key.lower() in record:
            return parse_count(record[key.lower()], key)
    factors = ("Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore")
    return prod(parse_count(record.get(key.lower(), "1"), key) for key in factors)


def _gpus(gres: str) -> dict[str, int]:
    """By type, from entries such as gpu:4 and gpu:a100:8(S:0-1)."""
    gpus: dict[str, int] = {}
    for entry in re.sub(r"\([^()]*\)", "", gres).split(","):
        name, *rest = entry.split(":")
        if name.lower() == "gpu" and "no_consume" not in rest:
            count = parse_count(rest.pop(), "Gres") if len(rest) > 1 or (rest and rest[0].isdigit()) else 1
            kind = rest[0].lower() if rest else ""
            gpus[kind] = gpus.get(kind, 0) + count
    return gpus
