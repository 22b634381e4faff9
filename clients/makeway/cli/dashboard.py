"""`makeway dashboard`."""

import click

from makeway.cli.common import client_options, current_client, print_json, say
from makeway_protocol.control import DashboardLink, OpenDashboard
from makeway_protocol.durations import format_duration


@click.command()
@client_options
def dashboard(as_json: bool) -> None:
    """Print a link that signs you in to the daemon's read-only dashboard. It works once, for a few minutes.

    The daemon's config must set `http`.

    \b
    Example:
      makeway dashboard
    """
    link = current_client().call(OpenDashboard(), DashboardLink)
    if as_json:
        return print_json(link)
    say(link.url)
    click.echo(f"Open it within {format_duration(link.expires_in)}. It works once.", err=True)
