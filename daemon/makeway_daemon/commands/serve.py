"""`makeway serve`."""

import os

import click

from makeway_daemon.commands.options import config_option
from makeway_daemon.config import load_config

_EXAMPLES = """\b
Examples:
  makeway serve
  makeway serve --config /etc/makeway/config.toml
"""


@click.command("serve", epilog=_EXAMPLES)
@config_option
def command(path: str | None) -> None:
    """Run the daemon in the foreground, logging to standard error.

    SIGHUP reloads the config. SIGTERM or Ctrl-C answers what has been taken in, and exits.
    """
    from makeway_daemon.service.front import serve  # not for --help

    serve(load_config(path), path and os.path.abspath(path))
