"""`makeway token`. It works on the store, so being able to write there is what entitles a user to it."""

import json
from datetime import datetime

import click

from makeway_daemon.commands.options import act_as_owner, config_option
from makeway_daemon.config import load_config
from makeway_daemon.core.access import Caller
from makeway_daemon.service.identity import create_token
from makeway_daemon.store import open_store
from makeway_daemon.store.interface import Token, Tokens
from makeway_protocol.errors import NotFound, shown
from makeway_protocol.requests import Name
from makeway_protocol.validation import convert

_EXAMPLES = """\b
Examples:
  makeway token create --user "$USER" --group research
  makeway token create --node gpu7 > gpu7.token
  makeway token list
  makeway token revoke 3f9c2a71b0de
"""


@click.group("token", epilog=_EXAMPLES)
def command() -> None:
    """Create, list and revoke the tokens that TCP clients need.

    Run it on the daemon's machine, as root or as the daemon's user, with the daemon's config.
    """


@command.command(epilog=_EXAMPLES)
@click.option("--user", help="The user that the token's holder acts as.")
@click.option("--group", "groups", multiple=True, help="A group of that user, for a queue's `submitters`. Repeatable.")
@click.option("--admin", is_flag=True, help="Make the holder an administrator.")
@click.option("--node", help="Make it an agent's token, good for this node only.")
@config_option
def create(user: str | None, groups: tuple[str, ...], admin: bool, node: str | None, path: str | None) -> None:
    """Print a new token. It is stored hashed, and cannot be shown again."""
    if (user is None) == (node is None) or (node is not None and (admin or groups)):
        raise click.UsageError("give either --user, with --group and --admin if wanted, or --node alone")
    for option, name in (("--user", user), ("--node", node), *(("--group", group) for group in groups)):
        if name is not None:
            convert(name, Name, option)
    click.echo(create_token(_tokens(path), Caller(user or f"node:{node}", admin, groups, node)))


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@config_option
def list_tokens(as_json: bool, path: str | None) -> None:
    """Show each token's id and holder."""
    tokens = _tokens(path).all()
    if as_json:
        fields = [field for field in Token.__struct_fields__ if field != "digest"]
        click.echo(json.dumps([{field: getattr(token, field) for field in fields} for token in tokens]))
        return
    click.echo(f"{'ID':<12}  {'CREATED':<16}  {'ROLE':<5}  HOLDER")
    for token in tokens:
        role = "node" if token.node else "admin" if token.admin else "user"
        holder = " @".join((token.node or token.user, *token.groups))
        click.echo(f"{token.id}  {datetime.fromtimestamp(token.created):%Y-%m-%d %H:%M}  {role:<5}  {holder}")


@command.command()
@click.argument("token_id", metavar="ID")
@config_option
def revoke(token_id: str, path: str | None) -> None:
    """Revoke a token. Its connections end within a second."""
    if not _tokens(path).remove(convert(token_id, Name, "ID")):
        raise NotFound(f"no token has the id {shown(token_id[:16])}; `makeway token list` shows them")
    click.echo(f"revoked {token_id}")


def _tokens(path: str | None) -> Tokens:
    settings = load_config(path).daemon
    if settings.store is None:
        act_as_owner(settings.state_dir)
    return open_store(settings.state_dir, settings.store).tokens
