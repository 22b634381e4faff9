"""The what-if half of `makeway simulate`."""

import os
from pathlib import Path

import click
import msgspec

from makeway_daemon.commands.progress import progress_bar
from makeway_daemon.config import load_config
from makeway_daemon.simulation.figures import figures_of
from makeway_daemon.simulation.report import render
from makeway_daemon.simulation.scenario import LARGEST_FILE, read_scenario
from makeway_daemon.simulation.slurm.site import read_site
from makeway_daemon.simulation.tables import tables_of
from makeway_daemon.simulation.whatif import Result, Variant, play, under_config
from makeway_protocol.errors import Invalid
from makeway_protocol.files import file_name
from makeway_protocol.text import columns, counted, printable

_ROWS_SHOWN = 10


def compare(
    file: str, paths: tuple[str, ...], nodes: str | None, queue_by: str | None, report: str | None, as_json: bool
) -> None:
    if report:
        _check_report(report, [file, *paths, *([nodes] if nodes else [])])
    configs = {name: load_config(path) for name, path in _named(paths).items()}
    site = read_site(file, nodes, queue_by, LARGEST_FILE) if nodes else None
    scenario = site.scenario if site else read_scenario(file)
    variants = [under_config(scenario, name, config) for name, config in configs.items()]
    if len(variants) < (1 if site else 2):
        variants.insert(0, Variant("defaults" if site else "own config", scenario))
    results = [Result(figures_of("under Slurm", site.recorded), site.recorded, site.notes)] if site else []
    for variant in variants:
        with progress_bar(variant.name, len(variant.scenario.steps)) as on_step:
            results.append(play(variant, on_step))
    notes, unusable = [note for result in results for note in result.notes], site.unusable if site else []
    if unusable:
        notes.append(f"left out {counted(len(unusable), 'row')} that cannot be used")
    rows = [f"{file_name(file)}, line {row.line}: {row.reason}" for row in unusable]
    if as_json:
        runs = [result.figures for result in results]
        click.echo(msgspec.json.encode({"runs": runs, "notes": notes, "unusable_rows": unusable}))
    else:
        _print_tables(results)
    more = [f"and {len(rows) - _ROWS_SHOWN:,} more; --json and --report list them all"] * (len(rows) > _ROWS_SHOWN)
    for note in (*notes, *rows[:_ROWS_SHOWN], *more):
        click.echo(f"makeway: {printable(note)}", err=True)
    if report:
        try:
            Path(report).write_text(render(Path(file_name(file)).name, results, notes + rows), encoding="utf-8")
        except OSError as error:
            raise Invalid(f"cannot write {report}: {error.strerror}") from None


def _check_report(report: str, inputs: list[str]) -> None:
    """Before a run that may take minutes."""
    if os.path.realpath(report) in map(os.path.realpath, inputs):
        raise Invalid(f"--report is {report}, which is also read: expected another file")
    if not Path(report).parent.is_dir():
        raise Invalid(f"cannot write {report}: there is no such folder")


def _named(paths: tuple[str, ...]) -> dict[str, str]:
    """By file name where those differ."""
    short = {Path(path).name: path for path in paths}
    return short if len(short) == len(set(paths)) else {path: path for path in paths}


def _print_tables(results: list[Result]) -> None:
    for number, table in enumerate(tables_of([result.figures for result in results])):
        heading, *lines = columns([table.heading, *table.rows])
        click.echo("\n".join([*[""] * bool(number), click.style(heading, bold=True), *lines]))
