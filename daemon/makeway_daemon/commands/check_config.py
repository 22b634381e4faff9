"""`makeway check-config`."""

import json

import click

from makeway_daemon.commands.options import config_option
from makeway_daemon.config import load_config
from makeway_daemon.service.listeners import tls_context
from makeway_daemon.store import open_store
from makeway_protocol.text import printable

_EXAMPLES = """\b
Examples:
  makeway check-config config.toml
  makeway check-config --config /etc/makeway/config.toml --json
"""


@click.command("check-config", epilog=_EXAMPLES)
@click.argument("file", required=False, type=click.Path(dir_okay=False))
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def command(file: str | None, path: str | None, as_json: bool) -> None:
    """Check a config file, and its certificate, without a daemon.

    To see what it would do to running jobs, use `makeway reload --dry-run`.
    """
    if (path := file or path) is None:
        raise click.UsageError("name the file to check")
    config = load_config(path)
    tls_context(config.daemon)
    store = str(open_store(config.daemon.state_dir, config.daemon.store))  # it reads certificates, and connects nowhere
    listen, state_dir = list(map(str, config.daemon.listen)), config.daemon.state_dir
    queues = {name: [queue for queue in settings.queues if queue] for name, settings in config.partitions.items()}
    if as_json:
        click.echo(json.dumps({"listen": listen, "state_dir": state_dir, "store": store, "partitions": queues}))
        return
    lines = [f"{path} is valid", f"listen: {', '.join(listen)}", f"state_dir: {state_dir}"]
    lines += [f"store: {store}"] if config.daemon.store else []
    lines += [f"partition {name}: {', '.join(paths)}" for name, paths in queues.items()]
    click.echo("\n".join(map(printable, lines)))
