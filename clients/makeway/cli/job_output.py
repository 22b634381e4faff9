"""Shows the output of a job's commands, from every node and every attempt."""

import sys
from dataclasses import dataclass, field

import click

from makeway.blocking import Client
from makeway_protocol.control import ReadOutput
from makeway_protocol.output import STDOUT, Output
from makeway_protocol.quantities import format_quantity
from makeway_protocol.results import AllocationInfo, JobInfo, PastAllocation
from makeway_protocol.text import printable

_LONGEST_LINE = 2**16


def tell(*lines: str) -> None:
    """makeway's own words go to standard error, so that standard output is the command's alone."""
    click.echo(f"makeway: {chr(10).join(map(printable, lines))}", err=True)


@dataclass
class _Source:
    allocation: AllocationInfo | PastAllocation
    offset: int = 0
    written_at_first: int | None = None
    unreachable: bool = False
    unfinished_lines: dict[int, bytes] = field(default_factory=dict)


class JobOutput:
    def __init__(self, client: Client, index: int | None = None, label: bool | None = None) -> None:
        self._client = client
        self._index = index
        self._label = label
        self._job = ""
        self._mixed = False
        self._named_tasks = False
        self._sources: dict[int, _Source] = {}
        self._complete: set[int] = set()

    def update(self, job: JobInfo) -> None:
        self._job, self._named_tasks = job.job, len(job.tasks) > 1
        self._mixed = job.instances > 1 and (self._index is None or self._named_tasks)
        allocations: list[AllocationInfo | PastAllocation] = [*job.past]
        for one in allocations + [one for one in job.allocations if one.has_launch]:
            if one.allocation not in self._complete and self._index in (None, one.index):
                self._sources.setdefault(one.allocation, _Source(one)).allocation = one

    @property
    def unreachable_nodes(self) -> list[str]:
        return sorted({source.allocation.node for source in self._sources.values() if source.unreachable})

    def show_more(self, only_old: bool = False) -> bool:
        """Whether there was any."""
        more, away, behind = False, set[str](), set[tuple[str, int]]()
        for source in list(self._sources.values()):
            one = source.allocation
            caught_up = source.written_at_first is not None and source.offset >= source.written_at_first
            if one.node in away or (one.task, one.index) in behind or (only_old and caught_up):
                continue
            output = self._read(source)
            source.unreachable = output.state == "unreachable"
            if source.unreachable:
                away.add(one.node)
            elif output.pieces:
                self._show(source, output)
                behind.add((one.task, one.index))  # a later attempt's output waits for this one's
                more = True
            elif output.state == "complete" or (output.state == "unknown" and isinstance(one, PastAllocation)):
                self._finish(source)
                if output.dropped:
                    tell(f"{format_quantity('memory', output.dropped)}B of output could not be stored on {one.node}")
                elif output.state == "unknown":
                    tell(
                        f"{one.node} has no output of {self._job}/{one.task}/{one.index} (allocation {one.allocation})"
                    )
        return more

    def show_the_rest(self, only_old: bool = False) -> bool:
        """Whether every node has answered."""
        while self.show_more(only_old):
            pass
        for source in self._sources.values():
            self._flush(source)
        return not self.unreachable_nodes

    def _read(self, source: _Source) -> Output:
        one = source.allocation
        started = one.started if isinstance(one, AllocationInfo) else None
        request = ReadOutput(
            node=one.node, job=self._job, allocation=one.allocation, started=started, offset=source.offset
        )
        return self._client.call(request, Output)

    def _show(self, source: _Source, output: Output) -> None:
        if output.dropped:
            self._flush(source)
            tell(f"about {format_quantity('memory', output.dropped)}B of output is no longer kept")
        source.offset, source.written_at_first = output.offset, source.written_at_first or output.written
        for stream, data in output.pieces:
            if self._mixed:  # whole lines, so that those of two instances never run into each other
                data = source.unfinished_lines.get(stream, b"") + data
                cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
                cut = len(data) if len(data) - cut > _LONGEST_LINE else cut
                data, source.unfinished_lines[stream] = data[:cut], data[cut:]
            self._write(source, stream, data)

    def _finish(self, source: _Source) -> None:
        self._flush(source)
        self._complete.add(source.allocation.allocation)
        del self._sources[source.allocation.allocation]

    def _flush(self, source: _Source) -> None:
        while source.unfinished_lines:
            stream, data = source.unfinished_lines.popitem()
            self._write(source, stream, data and data + b"\n")

    def _write(self, source: _Source, stream: int, data: bytes) -> None:
        file, one = sys.stdout if stream == STDOUT else sys.stderr, source.allocation
        if self._mixed and (file.isatty() if self._label is None else self._label):
            label = f"[{one.task}/{one.index}] " if self._named_tasks else f"[{one.index}] "
            data = b"".join(label.encode() + line for line in data.splitlines(keepends=True))
        file.buffer.write(data)
        file.buffer.flush()
