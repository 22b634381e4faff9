"""`makeway serve`."""

import contextlib
import os

import click

from makeway_daemon.commands.local_agent import local_agent
from makeway_daemon.commands.options import config_option
from makeway_daemon.config import load_config

_EXAMPLES = """\b
Examples:
  makeway serve
  makeway serve --agent
  makeway serve --config /etc/makeway/config.toml
"""


@click.command("serve", epilog=_EXAMPLES)
@config_option
@click.option("--agent", is_flag=True, help="Also run an agent, so that commands can run on this machine.")
def command(path: str | None, agent: bool) -> None:
    """Run the daemon in the foreground, logging to standard error.

    SIGHUP reloads the config. SIGTERM or Ctrl-C answers what has been taken in, and exits.
    """
    from makeway_daemon.service.front import serve  # not for --help

    config = load_config(path)
    with local_agent(config) if agent else contextlib.nullcontext():
        serve(config, path and os.path.abspath(path))
