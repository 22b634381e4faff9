"""`makeway move-store`."""

import os

import click

from makeway_daemon.commands.options import act_as_owner, config_option
from makeway_daemon.config import load_config
from makeway_daemon.service.shared.shared_config import within_quota
from makeway_daemon.store import open_store
from makeway_daemon.store.copying import move_store
from makeway_protocol.errors import Invalid
from makeway_protocol.text import counted, printable

_EXAMPLES = """\b
Examples:
  sudo makeway move-store --config /etc/makeway/config.toml --to etcd
  sudo makeway move-store --config /etc/makeway/config.toml --to sqlite
"""


@click.command("move-store", epilog=_EXAMPLES)
@click.option("--to", "kind", required=True, type=click.Choice(["etcd", "sqlite"]), help="Where the state is to be.")
@config_option
def command(kind: str, path: str | None) -> None:
    """Move the daemon's state between its state_dir and the etcd that `store` names.

    Stop every daemon first. The old store keeps its data, but no daemon starts on it afterwards.
    """
    config = load_config(path)
    settings = config.daemon
    if settings.store is None:
        raise Invalid(
            'daemon.store is missing: expected the etcd to move to or from, such as "etcd://HOST:2379/makeway"'
        )
    local, shared = open_store(settings.state_dir), open_store(settings.state_dir, settings.store)
    os.umask(0o077)
    act_as_owner(settings.state_dir)
    if kind == "etcd":
        moved = move_store(local, shared, within_quota(config).daemon.event_retention_size)
        places, advice = f"{local} to {shared}", "start the daemons"
    else:
        moved = move_store(shared, local, settings.event_retention_size)
        places, advice = (
            f"{shared} to {local}",
            "take `store` out of the config, check its quotas, and start one daemon",
        )
    click.echo(printable(f"moved {counted(len(moved), 'partition')} and the tokens from {places}; now {advice}"))
