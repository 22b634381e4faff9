"""The figures of several runs side by side, as rows of text for a terminal or a page."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from makeway_daemon.simulation.figures import Figures, QueueFigures, Waiting
from makeway_protocol.durations import format_duration

_ORDER = {"gpu": 0, "cpu": 1, "memory": 2}
GIBIBYTE = 2**30


class Table(NamedTuple):
    title: str
    heading: list[str]
    rows: list[list[str]]
    labels: int
    """How many columns, from the left, hold names rather than figures."""


def resources_of(runs: Iterable[Figures]) -> list[str]:
    """The one that matters most comes first."""
    used = {name for run in runs for name, share in run.utilisation.items() if share}
    return sorted(used, key=lambda name: (_ORDER.get(name, len(_ORDER)), name))


def tables_of(runs: list[Figures]) -> list[Table]:
    return [_overall(runs), _by_queue(runs)]


def _overall(runs: list[Figures]) -> Table:
    def row(label: str, cell: Callable[[Figures], str]) -> list[str]:
        return [label, *map(cell, runs)]

    resources, reasons = resources_of(runs), sorted({reason for run in runs for reason in run.evictions})
    rows = [
        row("time covered", lambda run: format_duration(run.seconds)),
        row("jobs ended", lambda run: f"{run.ended_jobs:,} of {run.jobs:,}"),
        *(cells for name in resources for cells in _utilisation(runs, name, name == resources[0])),
        row("median wait", lambda run: format_duration(run.waiting.median)),
        row("95th percentile wait", lambda run: format_duration(run.waiting.p95)),
        row("longest wait", lambda run: format_duration(run.waiting.longest)),
        row("never started", lambda run: f"{run.waiting.never_started:,}"),
        row("evictions", lambda run: f"{sum(run.evictions.values()):,}"),
        *([f"  {reason}", *(f"{run.evictions.get(reason, 0):,}" for run in runs)] for reason in reasons),
        *([f"lost {_unit(name)}", *(_hours(run.lost_hours, name) for run in runs)] for name in resources),
    ]
    return Table("Overall", ["", *(run.name for run in runs)], rows, 1)


def _utilisation(runs: list[Figures], resource: str, in_detail: bool) -> Iterator[list[str]]:
    yield [f"{resource} utilisation", *(f"{run.utilisation.get(resource, 0):.1%}" for run in runs)]
    if in_detail and any(run.lost_hours for run in runs):
        yield ["  without lost work", *(f"{run.useful_utilisation.get(resource, 0):.1%}" for run in runs)]


def _by_queue(runs: list[Figures]) -> Table:
    main, rows = resources_of(runs)[:1], []
    heading = ["queue", "config", "median wait", "95th", "longest", "never started", "evictions"]
    heading += [f"{what} {_unit(name)}" for name in main for what in ("used", "lost")]
    for queue in sorted({queue for run in runs for queue in run.queues}):
        for run in runs:
            figures = run.queues.get(queue) or QueueFigures(Waiting(0, 0, 0, 0, 0), 0, {}, {})
            waiting = figures.waiting
            rows.append([queue if run is runs[0] else "", run.name])
            rows[-1] += map(format_duration, (waiting.median, waiting.p95, waiting.longest))
            rows[-1] += f"{waiting.never_started:,}", f"{figures.evictions:,}"
            rows[-1] += (_hours(hours, name) for name in main for hours in (figures.used_hours, figures.lost_hours))
    return Table("By queue", heading, rows, 2)


def _unit(resource: str) -> str:
    return "GiB-hours" if resource == "memory" else f"{resource}-hours"


def _hours(hours: dict[str, float], resource: str) -> str:
    amount = hours.get(resource, 0) / (GIBIBYTE if resource == "memory" else 1)
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"
