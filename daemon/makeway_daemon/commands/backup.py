"""`makeway backup`."""

import click

from makeway_daemon.commands.options import config_option
from makeway_daemon.config import load_config
from makeway_daemon.store import open_store
from makeway_protocol.text import printable

_EXAMPLES = """\b
Examples:
  sudo makeway backup --config /etc/makeway/config.toml /var/backups/makeway-monday
"""


@click.command("backup", epilog=_EXAMPLES)
@click.argument("folder", type=click.Path(file_okay=False))
@config_option
def command(folder: str, path: str | None) -> None:
    """Copy the daemon's state to a new FOLDER, whether or not the daemon is running.

    To restore it, stop the daemon and put the folder in the place of its state_dir. On etcd, then run `move-store`.
    """
    settings = load_config(path).daemon
    (store := open_store(settings.state_dir, settings.store)).backup(folder)
    click.echo(printable(f"copied {store} to {folder}"))
