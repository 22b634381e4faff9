"""The `makeway` command: finds a subcommand, and turns its errors into a message and an exit status."""

import io
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from makeway.cli.table_of_commands import COMMANDS, SECTIONS
from makeway_protocol.errors import MakewayError, Unavailable, shown, suggestion
from makeway_protocol.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

REFUSED = 1
UNREACHABLE = 3
NOT_PLACED = 4
INTERRUPTED = 130
PIPE_CLOSED = 141

_EPILOG = """\b
Examples:
  makeway demo
  makeway ask train --gpu 2 --memory 16Gi
  makeway why train

\b
Exit status: 0 done, 1 refused, 2 wrong usage, 3 no daemon answers,
4 the job is not placed (ask --wait, ask --dry-run), 130 interrupted.
"""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"no command {shown(cmd_name)}{suggestion(cmd_name, COMMANDS)}")
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(module), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name, help=entry[1]) for name, entry in COMMANDS.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except MakewayError as error:
            click.echo(f"makeway: {printable(error.message)}", err=True)
            ctx.exit(UNREACHABLE if isinstance(error, Unavailable) else REFUSED)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            # Python flushes standard output at exit, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(PIPE_CLOSED)


@click.group(cls=_LazyGroup, epilog=_EPILOG, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--address", metavar="ADDRESS", help="The daemon: unix:PATH, tcp:HOST:PORT or tls:HOST:PORT.")
@click.version_option(package_name="makeway", message="makeway %(version)s")
def main(address: str | None) -> None:
    """A scheduler for teams that share machines and GPUs."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
