"""`makeway tail`."""

import sys

import click
import msgspec

from makeway.blocking import Client
from makeway.cli.common import chosen_partition, client_options, complete_job, complete_node, current_client
from makeway.cli.values import parse_number
from makeway_protocol.describe import event_line
from makeway_protocol.errors import Invalid, shown, suggestion
from makeway_protocol.events import EVENT_TYPES


@click.command()
@click.option("--after", multiple=True, metavar="[PARTITION=]SEQ", help="Replay what came after this event.")
@click.option("--all", "-a", "replay_all", is_flag=True, help="Replay every event that is still held.")
@click.option("--last", "-n", type=click.IntRange(0), metavar="N", help="Replay the last N events, before filters.")
@click.option("--follow/--no-follow", default=True, help="Wait for more (default), or stop at the present.")
@click.option("--type", "-t", "types", multiple=True, metavar="TYPE,...", help="Only these types of event.")
@click.option("--job", "-j", metavar="JOB", shell_complete=complete_job, help="Only events about this job.")
@click.option("--queue", "-q", metavar="PATH", help="Only this queue and those below it.")
@click.option("--node", metavar="NODE", shell_complete=complete_node, help="Only events about this node.")
@client_options
def tail(
    after: tuple[str, ...],
    replay_all: bool,
    last: int | None,
    follow: bool,
    types: tuple[str, ...],
    job: str | None,
    queue: str | None,
    node: str | None,
    as_json: bool,
) -> None:
    """Print events as they happen, one a line, from every partition. It resumes by itself after a restart.

    The periodic `metrics` events are shown only with --json or --type metrics.

    \b
    Examples:
      makeway tail --queue research
      makeway tail --all --no-follow --job train
      makeway tail --after 1200 --type preemption,released --json
    """
    if bool(after) + replay_all + (last is not None) > 1:
        raise click.UsageError("Give only one of --after, --all and --last.")
    client = current_client()
    if queue is not None:
        _warn_if_unknown(client, queue)
    wanted = _types(types) or (None if as_json else [name for name in EVENT_TYPES if name != "metrics"])
    stream = client.events(
        after=_given_cursor(client, after)
        if after or (follow and not replay_all and last is None)
        else _recent(client, last),
        types=wanted,
        job=job,
        queue=queue,
        node=node,
        all_partitions=chosen_partition() is None,
        follow=follow,
        on_connection=lambda back: click.echo(
            f"makeway: {'resumed' if back else 'lost the daemon; retrying'}", err=True
        ),
    )
    encoder = msgspec.json.Encoder()
    while batch := stream.read():
        if as_json:
            sys.stdout.buffer.write(encoder.encode_lines(batch))
        else:
            sys.stdout.write("".join([f"{event_line(event)}\n" for event in batch]))
        sys.stdout.flush()


def _warn_if_unknown(client: Client, queue: str) -> None:
    """It is no error, since the queue may have been there, or be added."""
    tables = [one.config for one in client.status().partitions if chosen_partition() in (None, one.partition)]
    paths = [path for table in tables for path in table.get("queues") or ["default"]]
    if paths and not any(f"{path}.".startswith(f"{queue}.") for path in paths):
        click.echo(f"makeway: there is no queue {shown(queue)} at present{suggestion(queue, paths)}", err=True)


def _types(texts: tuple[str, ...]) -> list[str]:
    names = [name.strip() for text in texts for name in text.split(",")]
    for name in names:
        if name not in EVENT_TYPES:
            hint = suggestion(name, EVENT_TYPES) or f"; expected one of {', '.join(EVENT_TYPES)}"
            raise Invalid(f"--type has the unknown type {shown(name)}{hint}")
    return names


def _given_cursor(client: Client, texts: tuple[str, ...]) -> dict[str, int]:
    cursor = {}
    for text in texts:
        partition, _, number = text.rpartition("=")
        seq = parse_number("--after", number, "an event's sequence number", 2**63 - 1)
        if partition or chosen_partition():
            cursor[partition or client.partition] = seq
            continue
        names = [one.partition for one in client.status().partitions]
        if seq and len(names) > 1:
            raise Invalid(f"--after is {seq}, but each partition counts by itself: expected, say, {names[0]}={seq}")
        cursor |= dict.fromkeys(names, seq)
    return cursor


def _recent(client: Client, last: int | None) -> dict[str, int]:
    """The cursor before the `last` events of each partition, or before all that are held."""
    return {
        one.partition: max(one.oldest_seq - 1, 0 if last is None else one.seq - last, 0)
        for one in client.status().partitions
        if chosen_partition() in (None, one.partition)
    }
