"""`makeway run`, `wait` and `logs`."""

import contextlib
import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import click
from msgspec import Raw

from makeway.blocking import Client
from makeway.cli import INTERRUPTED, NOT_PLACED, REFUSED
from makeway.cli.ask import rehearse
from makeway.cli.ask_flags import ask_flags, ask_from_flags
from makeway.cli.common import chosen_address, chosen_partition, complete_job, connection_options, current_client, say
from makeway.cli.following import Follower
from makeway.cli.job_output import JobOutput, tell
from makeway.errors import Unreachable
from makeway.waiting import Deadline
from makeway_protocol.control import Ping
from makeway_protocol.durations import parse_duration
from makeway_protocol.errors import Invalid, MakewayError, Unavailable, shown
from makeway_protocol.requests import MASTER_PORT, Ask, Launch
from makeway_protocol.results import JobInfo

TIMED_OUT = 124

_LEASE = "5m"
_START_PATIENCE = 5.0
_NOT_UTF8 = re.compile("[\ud800-\udfff]")

_label_option = click.option(
    "--label/--no-label", default=None, help="Start each line with its instance.  [default: on a terminal]"
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--name", metavar="JOB", help="The job's name, which must be free.  [default: made up]")
@click.option("--detach", "-d", is_flag=True, help="Print the job's name and return. See `wait` and `logs`.")
@click.option("--dry-run", is_flag=True, help="Say where it would go and whom it would evict. Changes nothing.")
@click.option("--quiet", is_flag=True, help="Do not say why it waits or when it is interrupted.")
@_label_option
@ask_flags
@connection_options
def run(
    command: tuple[str, ...],
    name: str | None,
    detach: bool,
    dry_run: bool,
    quiet: bool,
    label: bool | None,
    **flags: Any,
) -> None:
    """Run COMMAND on a node, in this directory and with this environment. Show its output and exit with its status.

    It gets one CPU unless it asks otherwise. If it is preempted it gets SIGTERM, and later starts again.
    Ctrl-C cancels it.

    \b
    Examples:
      makeway run --gpu 2 -- python train.py
      makeway run --count 4 --gang --gpu 1 -- python distributed.py
      makeway run --detach --name sweep --count 20 --retries 2 -- ./trial.sh
    """
    ask, client, context = _compose(command, name, flags), current_client(), click.get_current_context()
    _await_daemon(client)
    if dry_run:
        context.exit(0 if rehearse(client, ask, as_json=False) else NOT_PLACED)
    if detach:
        client.ask(ask)
        return say(ask.job)
    ask.lease = _LEASE if ask.lease is None else ask.lease
    output = JobOutput(client, label=label)
    follower = Follower(client, ask.job, output, client.ask(ask).seq, quiet)
    try:
        with _holding(client, ask):
            info = follower.to_the_end()
    except KeyboardInterrupt:
        tell(f"cancelling {ask.job}, and waiting for it to stop; Ctrl-C again does not wait")
        client.cancel(ask.job)
        follower.to_the_end()
        context.exit(INTERRUPTED)
    _report_unreachable(output)
    context.exit(_exit_status(info))


@click.command()
@click.argument("jobs", nargs=-1, required=True, metavar="JOB...", shell_complete=complete_job)
@click.option("--timeout", metavar="DURATION", help=f"Give up after this long, with status {TIMED_OUT}.")
@connection_options
def wait(jobs: tuple[str, ...], timeout: str | None) -> None:
    """Wait until each JOB has ended, and exit with the status of the first that did not succeed.

    \b
    Example:
      makeway wait "$(makeway run --detach -- ./build.sh)" --timeout 1h
    """
    deadline = Deadline(None if timeout is None else parse_duration(timeout, "--timeout"))
    client, context = current_client(), click.get_current_context()
    try:
        statuses = [_exit_status(_await_end(client, info, deadline)) for info in list(map(client.get_job, jobs))]
    except TimeoutError:
        tell(f"still not ended after {timeout}")
        context.exit(TIMED_OUT)
    context.exit(next(filter(None, statuses), 0))


@click.command()
@click.argument("job", shell_complete=complete_job)
@click.option("--follow", "-f", is_flag=True, help="Go on until the job has ended. Ctrl-C leaves it running.")
@click.option("--index", type=click.IntRange(min=0), metavar="N", help="Only this instance.")
@_label_option
@connection_options
def logs(job: str, follow: bool, index: int | None, label: bool | None) -> None:
    """Show the output of JOB's command, from every attempt. Only its owner and administrators may.

    \b
    Examples:
      makeway logs -f train
      makeway logs sweep --index 7
    """
    client = current_client()
    info, output = client.get_job(job), JobOutput(client, index, label)
    if not any(task.has_launch for task in info.tasks):
        raise Invalid(f"job {job!r} has no command, and so no output")
    if index is not None and index >= (count := max(task.count for task in info.tasks)):
        raise Invalid(f"--index is {index}: expected at most {count - 1}")
    if follow:
        Follower(client, job, output, info.seq).to_the_end()
    else:
        output.update(info)
        output.show_the_rest(only_old=True)  # or it would never end for a command that never pauses
    if _report_unreachable(output):
        click.get_current_context().exit(REFUSED)


def _await_daemon(client: Client) -> None:
    """On the line after `makeway serve --agent &` it is not listening yet."""
    patience = Deadline(_START_PATIENCE)
    while True:
        try:
            client.call(Ping(), Raw)
            return
        except Unreachable:
            if not patience.left:
                raise
        time.sleep(0.05)


def _compose(command: tuple[str, ...], name: str | None, flags: dict[str, Any]) -> Ask:
    if flags["running_on"]:
        raise click.UsageError("--running-on is for work that already runs; see `makeway ask`.")
    if name is None:
        # Everyone sees the name, so it says nothing of the command.
        name = f"run-{os.urandom(5).hex()}"
    ask = ask_from_flags(name, chosen_partition(), flags | {"must_be_new": True}, _launch(command))
    [task] = ask.tasks
    task.resources = {"cpu": 1, **(task.resources or {})}
    if ask.min_available or task.min_available:
        task.ports = {MASTER_PORT: 0, **(task.ports or {})}
    return ask


def _launch(command: tuple[str, ...]) -> Launch:
    try:
        directory = os.getcwd()
    except OSError as error:
        raise Invalid(f"the current directory cannot be used: {error.strerror}") from None
    if text := next(filter(_NOT_UTF8.search, [*command, directory]), None):
        raise Invalid(f"the command or its directory has {shown(text)}: expected UTF-8 text")
    environment = {}
    for variable, value in os.environ.items():
        if not variable or _NOT_UTF8.search(variable + value):
            tell(f"the variable {shown(variable)} is left out: it is not UTF-8 text")
        elif variable != "MAKEWAY_TOKEN":  # the store and the node would have it in the clear
            environment[variable] = value
    os.umask(umask := os.umask(0))
    return Launch(list(command), directory, environment, umask)


@contextlib.contextmanager
def _holding(client: Client, ask: Ask) -> Iterator[None]:
    """Keeps the job's lease, and cancels the job if this process ends early. If it cannot, the lease runs out."""
    address, interval = chosen_address(click.get_current_context()), parse_duration(ask.lease or 0, "--lease") / 4
    # In a thread, since showing output may block for as long as a pager is open.
    threading.Thread(target=_renew_for_ever, args=(address, ask, interval), daemon=True).start()
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _exit_by_signal)
    try:
        yield
    except (Exception, SystemExit):
        client.cancel(ask.job)
        raise


def _renew_for_ever(address: str | None, ask: Ask, interval: float) -> None:
    with Client(address, partition=ask.partition) as client:
        while True:
            time.sleep(interval)
            with contextlib.suppress(MakewayError):
                client.renew(ask.job)


def _exit_by_signal(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a closing terminal and its shell each send one
    raise SystemExit(128 + number)


def _await_end(client: Client, info: JobInfo, deadline: Deadline) -> JobInfo:
    while info.ended is None:
        try:
            with client.watch(info.job) as watched:
                info = watched.wait_ended(deadline.left)
        except Unavailable:
            if not deadline.left:
                raise TimeoutError from None
    return info


def _exit_status(job: JobInfo) -> int:
    if job.state == "finished":
        return 0
    verb = "was cancelled" if job.state == "cancelled" else "failed"
    tell(f"{job.job} {verb}{f': {job.reason}' if job.reason else ''}")
    return job.exit_status if job.state == "failed" and job.exit_status else REFUSED


def _report_unreachable(output: JobOutput) -> bool:
    for node in output.unreachable_nodes:
        tell(f"some output is on {node}, whose agent does not answer")
    return bool(output.unreachable_nodes)
