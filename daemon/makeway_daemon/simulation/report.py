"""A comparison as one page, which needs no script and no other file."""

from collections import defaultdict
from collections.abc import Callable
from html import escape
from importlib.resources import files

import numpy as np

from makeway_daemon.simulation import plots
from makeway_daemon.simulation.tables import GIBIBYTE, Table, resources_of, tables_of
from makeway_daemon.simulation.timeline import Timeline
from makeway_daemon.simulation.whatif import Result
from makeway_protocol.text import printable

_QUEUES_PLOTTED = 12
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(source: str, results: list[Result], notes: list[str]) -> str:
    overall, by_queue = tables_of([result.figures for result in results])
    legend = "".join(
        f'<li><svg viewBox="0 0 28 8"><path class="line run{number % plots.LINE_STYLES}" d="M0 4H28"/></svg>'
        f"{_text(result.figures.name)}</li>"
        for number, result in enumerate(results)
    )
    remarks = "".join(f"<li>{_text(note)}</li>" for note in notes)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>What if: {_text(source)}</title>
<style>{files(__package__).joinpath("report.css").read_text(encoding="utf-8")}</style>
<h1>What if <small>{_text(source)}</small></h1>
{_table(overall)}
<section><h2>Over time</h2><ul class="legend">{legend}</ul><div class="plots">{"".join(_plots(results))}</div></section>
{_table(by_queue)}
{f'<section><h2>Notes</h2><ul class="notes">{remarks}</ul></section>' if notes else ""}
<footer>A wait is all the time that an instance, or a gang, spent in line; what never started counts with the time
that it waited. Lost work is the running time of evicted allocations that had to start again.</footer>
</html>
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _table(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        starts_group = ' class="more"' if tag == "td" and not cells[0][:1].strip() else ""
        kinds = ["name"] * table.labels + ["figure"] * (len(cells) - table.labels)
        inner = (f'<{tag} class="{kind}">{_text(cell)}</{tag}>' for cell, kind in zip(cells, kinds, strict=True))
        return f"<tr{starts_group}>{''.join(inner)}</tr>"

    body = "\n".join(row(cells, "td") for cells in table.rows)
    head = f"<thead>{row(table.heading, 'th')}</thead>"
    return (
        f'<section><h2>{table.title}</h2><div class="wide"><table>{head}<tbody>{body}</tbody></table></div></section>'
    )


def _plots(results: list[Result]) -> list[str]:
    end, resources = max(result.timeline.end for result in results), resources_of(one.figures for one in results)

    def plot(title: str, curve: Callable[[Timeline], plots.Curve], percent: bool = False) -> str:
        curves = {printable(result.figures.name): curve(result.timeline) for result in results}
        return plots.plot(printable(title), curves, end, percent)

    def utilisation(resource: str) -> str:
        def share(run: Timeline) -> plots.Curve:
            capacity = plots.mean_level(run.capacity, resource, end)
            return 100 * plots.mean_level(run.used, resource, end) / np.where(capacity > 1e-6, capacity, np.nan)

        return plot(f"{resource} utilisation", share, percent=True)

    def evictions(run: Timeline) -> plots.Curve:
        return plots.running_total([one.time for one in run.evictions], [1] * len(run.evictions), end)

    made = [
        *map(utilisation, resources),
        plot("waiting in line", lambda run: plots.mean_level(run.in_line, "waiting", end)),
    ]
    made.append(plot("evictions so far", evictions))
    if not resources:
        return made
    main = resources[0]
    unit, size = ("GiB", GIBIBYTE) if main == "memory" else (main, 1)

    def lost(run: Timeline) -> plots.Curve:
        hours = [span.amounts.get(main, 0) / size * (span.end - span.start) / 3600 for span in run.lost]
        return plots.running_total([span.end for span in run.lost], hours, end)

    def used_by(queue: str) -> str:
        return plot(
            f"{unit} in use: {queue}",
            lambda run: plots.mean_level((span for span in run.used if span.queue == queue), main, end) / size,
        )

    return [*made, plot(f"{unit}-hours lost so far", lost), *map(used_by, _busiest_queues(results, main))]


def _busiest_queues(results: list[Result], resource: str) -> list[str]:
    hours = defaultdict[str, float](float)
    for result in results:
        for queue, figures in result.figures.queues.items():
            hours[queue] += figures.used_hours.get(resource, 0)
    return sorted(sorted(filter(hours.__getitem__, hours), key=hours.__getitem__)[-_QUEUES_PLOTTED:])
