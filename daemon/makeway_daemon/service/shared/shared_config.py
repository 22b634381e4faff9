"""Which part of the config is the same on every daemon, and so is kept in the store."""

from dataclasses import replace
from typing import Any

from makeway_daemon.config import Config, parse_config
from makeway_daemon.core.settings import PartitionSettings

_SHARED_KEYS = (
    "admins",
    "job_retention",
    "max_ended_jobs",
    "event_retention",
    "event_retention_size",
    "metrics_interval",
    "node_timeout",
)
# The rest of etcd's quota is for snapshots, revisions that wait for compaction, and its overhead on each key.
_QUOTA_FOR_EVENTS = 1 / 8


def shared_part(config: Config) -> dict[str, Any]:
    daemon = {key: value for key, value in config.written["daemon"].items() if key in _SHARED_KEYS}
    return config.written | {"daemon": daemon}


def combined(own: Config, shared: dict[str, Any]) -> Config:
    """A daemon's own keys, with the shared ones in the place of those that its file has."""
    theirs = parse_config(shared)
    daemon = replace(own.daemon, **{key: getattr(theirs.daemon, key) for key in _SHARED_KEYS})
    written = {key: value for key, value in own.written["daemon"].items() if key not in _SHARED_KEYS}
    return within_quota(Config(daemon, theirs.partitions, shared | {"daemon": written | shared["daemon"]}))


def within_quota(config: Config) -> Config:
    assert config.daemon.store is not None
    room = int(config.daemon.store.quota * _QUOTA_FOR_EVENTS / len(config.partitions))
    size = min(config.daemon.event_retention_size, room)
    return replace(config, daemon=replace(config.daemon, event_retention_size=size))


def could_refuse(old: PartitionSettings, new: PartitionSettings | None) -> bool:
    """Whether some job or node that the old settings admit would stand in the way of the new."""
    return new is None or set(old.devices) != set(new.devices) or not _leaves(old) <= _leaves(new)


def _leaves(settings: PartitionSettings) -> set[str]:
    return settings.queues.keys() - {path.rpartition(".")[0] for path in settings.queues}
