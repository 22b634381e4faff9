"""`makeway why`."""

import click

from makeway.cli.common import client_options, complete_job, current_client, print_json
from makeway_protocol.explain import explain


@click.command()
@click.argument("job", shell_complete=complete_job)
@client_options
def why(job: str, as_json: bool) -> None:
    """Say why JOB waits, and who has preempted it, when and under which rule.

    \b
    Examples:
      makeway why train
      makeway why train --json
    """
    explanation = current_client().why(job)
    if as_json:
        print_json(explanation)
    else:
        click.echo(explain(explanation))
