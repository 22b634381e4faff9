"""`makeway demo`: a short story, played against a real daemon."""

import contextlib
import signal
import sys
import textwrap
import time

import click

from makeway.blocking import Client
from makeway.cli import demo_cluster
from makeway.throwaway import throwaway_daemon
from makeway_protocol.control import DashboardLink, OpenDashboard
from makeway_protocol.describe import describe
from makeway_protocol.explain import explain

_CONFIG = """
[partitions.default]
grace = "30s"

[partitions.default.queues."research.vision"]

[partitions.default.queues.services]
preemptible = false
"""
_PATIENCE = 30
_TERMINAL_PAUSE = 0.7
_COLOURS = {"preemption": "red", "evaluation": "green", "released": "yellow"}


@click.command()
@click.option("--dashboard", is_flag=True, help="Instead keep a busy GPU cluster running, to look at in a browser.")
def demo(dashboard: bool) -> None:
    """Start a throwaway daemon, and watch it place work, preempt for an urgent job and explain a blocked one.

    The machines are made up; the daemon, its journal and its socket are real, and are removed afterwards.

    \b
    Examples:
      makeway demo
      makeway demo --dashboard
    """
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the daemon is stopped too
    click.echo("Starting a throwaway daemon...")
    with throwaway_daemon(demo_cluster.CONFIG if dashboard else _CONFIG) as daemon, Client(daemon.address) as client:
        if dashboard:
            _keep_busy(client, daemon.address)
        else:
            _play(_Narrator(client), client)
    click.echo("\nThe daemon is gone again. `makeway serve` starts one that stays, and `makeway --help` has the rest.")


def _keep_busy(client: Client, address: str) -> None:
    cluster = demo_cluster.DemoCluster(client)
    with contextlib.suppress(KeyboardInterrupt):
        click.echo(f"\nOpen this link, which works once:\n\n  {client.call(OpenDashboard(), DashboardLink).url}\n")
        click.echo(f"For another link, or any other command:\n\n  makeway dashboard --address {address}\n")
        click.echo("Ctrl-C stops the cluster.")
        while True:
            cluster.step()
            time.sleep(demo_cluster.STEP_SECONDS)


class _Narrator:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._seen = client.list_queues().seq
        self._scene = 0

    def scene(self, text: str) -> None:
        if sys.stdout.isatty() and self._scene:
            time.sleep(_TERMINAL_PAUSE)
        self._scene += 1
        click.secho(f"\n{self._scene}. {text}", bold=True)

    def show_events(self) -> None:
        self._client.list_queues()  # a read waits for the scheduling that is owed
        with self._client.events(after=self._seen, follow=False) as stream:
            for event in stream:
                if event.type != "metrics":
                    click.echo(f"   {click.style(event.type.ljust(11), fg=_COLOURS.get(event.type))} {describe(event)}")
            self._seen = stream.cursor[self._client.partition]

    def show_why(self, job: str) -> None:
        click.echo(f"\n   $ makeway why {job}\n{textwrap.indent(explain(self._client.why(job)), '   ')}")


def _play(narrator: _Narrator, client: Client) -> None:
    queue = "research.vision"
    narrator.scene("Three machines join, with four GPUs each.")
    for node, zone in (("n1", "a"), ("n2", "a"), ("n3", "b")):
        client.put_node(node, {"cpu": 32, "gpu": 4}, labels={"zone": zone})
    narrator.show_events()

    narrator.scene("A web service takes a port, and a sweep of low priority takes every GPU.")
    client.ask("web", queue="services", resources={"cpu": 2}, ports={"http": 8080}, required_node="n1")
    narrator.show_events()
    with client.job("sweep", queue=queue, priority=20, count=3, resources={"gpu": 4}) as sweep:
        sweep.wait_placed(_PATIENCE)
        narrator.show_events()

        narrator.scene("An urgent job needs two machines in zone a. The sweep gets notice, and the room is held.")
        client.ask(
            "urgent", queue=queue, priority=90, count=2, min_available=2, resources={"gpu": 4}, constraints=["zone=a"]
        )
        notice = sweep.wait_preempted(_PATIENCE)
        narrator.show_events()

        narrator.scene("The sweep hears of it through the SDK and makes way early. The urgent job starts, whole.")
        for allocation in notice.allocations if notice else ():
            client.release("sweep", allocation=allocation)
        narrator.show_events()

        narrator.scene("Another job cannot start, and makeway says exactly why.")
        client.ask("train", queue=queue, resources={"gpu": 2}, ports={"http": 8080}, constraints=["zone=a"])
        narrator.show_events()
        narrator.show_why("train")

        narrator.scene("The urgent job finishes, and the room goes to those who waited, in order.")
        client.release("urgent")
        narrator.show_events()
        narrator.show_why("sweep")
