"""The rows that `sacct --parsable2` prints."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from makeway_daemon.simulation.slurm.values import (
    expand_numbers,
    parse_bytes,
    parse_count,
    parse_length,
    parse_time,
    parse_tres,
    refuse,
)
from makeway_protocol.errors import Invalid, MakewayError, shown
from makeway_protocol.records import Record

FORMAT = (
    "JobID,User,Account,Partition,QOS,State,Submit,Eligible,Start,End,Elapsed,Timelimit,ReqTRES,AllocTRES,Constraints"
)

_NEEDED = (("JobID", "JobIDRaw"), ("Submit", "Eligible"), ("Start",), ("Elapsed", "ElapsedRaw", "End"))
_SIZES = ("AllocTRES", "ReqTRES", "AllocCPUS", "NCPUS", "ReqCPUS")
_FREE_TEXT = ("jobname", "constraints", "comment", "admincomment", "systemcomment", "submitline", "workdir", "extra")
_JOB_ID = re.compile(r"([0-9]+)(?:_([0-9]+)|_\[([^\]%]*)(?:%[0-9]+)?\]|\+([0-9]+))?")
_STEP_ID = re.compile(r"[0-9][0-9_+]*\.[\w+]+")


class Unusable(Record):
    line: int
    reason: str


class Row(NamedTuple):
    """One job, one run of a requeued job, or one component of a heterogeneous job."""

    line: int
    job: str
    component: str | None
    groups: dict[str, str]
    """Its user, account, partition and qos, where the file has them."""
    arrival: float
    start: float | None
    end: float | None
    elapsed: float
    time_limit: int | None
    nodes: int
    totals: dict[str, int]
    gpu_type: str | None
    constraints: str
    preempted: bool


@dataclass
class Accounting:
    rows: list[Row] = field(default_factory=list)
    unusable: list[Unusable] = field(default_factory=list)
    steps: int = 0
    other_gres: set[str] = field(default_factory=set)
    columns: list[str] = field(default_factory=list)


def parse_sacct(text: str, source: str) -> Accounting:
    accounting = Accounting()
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        cells = [cell.strip() for cell in line.split("|")]
        if any(cell.lower() in ("jobid", "jobidraw") for cell in cells) and not re.search("[0-9]", line):
            accounting.columns = _header([cell.lower() for cell in cells], f"{source}, line {number}")
        elif any(cells):
            try:
                accounting.rows += _rows(number, cells, accounting)
            except MakewayError as error:
                accounting.unusable.append(Unusable(number, error.message))
    if not accounting.columns:
        expected = "the output of `sacct --parsable2`, without --noheader or --delimiter"
        raise Invalid(f"{source} has no line of column names, such as JobID|User|...: expected {expected}")
    return accounting


def _header(names: list[str], where: str) -> list[str]:
    for choices in (*_NEEDED, _SIZES):
        if not any(choice.lower() in names for choice in choices):
            raise Invalid(f"{where}: the column {choices[0]} is missing: run sacct with --format={FORMAT}")
    return names


def _rows(line: int, cells: list[str], accounting: Accounting) -> list[Row]:
    """sacct does not quote, so spare bars belong to whichever column of free text makes sense of the row."""
    columns = accounting.columns
    if not columns:
        raise Invalid("it comes before the line of column names")
    spare = len(cells) - len(columns)
    if not spare:
        return _read(line, dict(zip(columns, cells, strict=True)), accounting)
    readings, problem = [], Invalid(f"it has {len(cells)} fields: expected {len(columns)}")
    for at in (at for at, name in enumerate(columns) if name in _FREE_TEXT and spare > 0):
        joined = [*cells[:at], "|".join(cells[at : at + spare + 1]), *cells[at + spare + 1 :]]
        try:
            readings.append(_read(line, dict(zip(columns, joined, strict=True)), accounting))
        except Invalid:
            continue
        if not readings[-1]:
            break
    if not readings or any(reading != readings[0] for reading in readings):
        raise problem
    return readings[0]


def _first(cells: dict[str, str], *names: str) -> tuple[str, str]:
    """The first of these columns that is filled in, and its name."""
    return next(((cells[name.lower()], name) for name in names if cells.get(name.lower())), ("", names[0]))


def _read(line: int, cells: dict[str, str], accounting: Accounting) -> list[Row]:
    job_id, column = _first(cells, "JobID", "JobIDRaw")
    if _STEP_ID.fullmatch(job_id):
        accounting.steps += 1
        return []
    if not (match := _JOB_ID.fullmatch(job_id)):
        cut = "; set SLURM_BITSTR_LEN=0 to get it whole" if "[" in job_id else ""
        raise refuse(column, job_id, f"an id such as 123, 123_4, 123_[5-9] or 123+1{cut}")
    arrival, start, end, elapsed = _times(cells)
    nodes, totals, gpu_type = _size(cells, accounting)
    row = Row(
        line,
        match[1] if match[4] else job_id,
        match[4],
        {key: cells[key] for key in ("user", "account", "partition", "qos") if cells.get(key)},
        arrival,
        start,
        end,
        elapsed,
        parse_length(*_first(cells, "Timelimit", "TimelimitRaw")) or None,
        nodes,
        totals,
        gpu_type,
        cells.get("constraints", ""),
        cells.get("state", "").upper().startswith("PREEMPTED"),
    )
    if match[3] is None:
        return [row]
    return [row._replace(job=f"{match[1]}_{index}") for index in expand_numbers(match[3], column)]


def _times(cells: dict[str, str]) -> tuple[float, float | None, float | None, float]:
    submit, eligible, start, end = (parse_time(*_first(cells, name)) for name in ("Submit", "Eligible", "Start", "End"))
    elapsed = parse_length(*_first(cells, "Elapsed", "ElapsedRaw"))
    state = cells.get("state", "").upper()
    # Older versions give a job that was cancelled in line a start at its end.
    if state.startswith("PENDING") or (start == end and cells.get("alloctres") == ""):
        start = None
    if start is None and elapsed:
        raise refuse("Start", cells["start"], "a time, since the job has run")
    if start is None and eligible is None and "eligible" in cells:
        raise Invalid("the job never became eligible to run: it was held, or waited for another")
    if (arrival := submit if eligible is None else eligible) is None:
        raise refuse("Submit", cells.get("submit", ""), "a time")
    if start is None:
        return arrival, None, end and max(end, arrival), 0
    if elapsed is None and end is not None and end < start:
        raise refuse("End", cells["end"], f"a time after Start, {shown(cells['start'])}")
    still_runs = state.startswith(("RUNNING", "SUSPENDED")) if state else "end" in cells
    if end is None and elapsed is not None and not still_runs:
        end = start + elapsed
    return min(arrival, start), start, end, (end or start) - start if elapsed is None else elapsed


def _size(cells: dict[str, str], accounting: Accounting) -> tuple[int, dict[str, int], str | None]:
    """The job's nodes, its resources on all of them together, and the type of GPU that it asked for."""
    text, column = _first(cells, "AllocTRES", "ReqTRES")
    tres, asked = parse_tres(text, column), parse_tres(*_first(cells, "ReqTRES", "AllocTRES"))

    def count(key: str, *columns: str) -> int:
        text, where = (tres[key], column) if key in tres else _first(cells, *columns)
        return parse_count(text, where) if text else 0

    nodes = count("node", "NNodes", "AllocNodes") or count("", "ReqNodes") or 1
    totals = {"cpu": count("cpu", "AllocCPUS", "NCPUS") or count("", "ReqCPUS")}
    if not totals["cpu"]:
        raise Invalid(f"the job has no CPUs: expected cpu= in {column}")
    memory, where = (tres["mem"], column) if "mem" in tres else _first(cells, "ReqMem")
    if memory not in ("", "0?"):
        # Before Slurm 21.08, ReqMem ends in c (for each CPU) or n (for each node).
        times = {"c": totals["cpu"], "n": nodes}.get(memory[-1])
        totals["memory"] = parse_bytes(memory[:-1], where) * times if times else parse_bytes(memory, where)
    typed = sum(parse_count(value, column) for key, value in tres.items() if key.startswith("gres/gpu:"))
    totals["gpu"] = parse_count(tres["gres/gpu"], column) if "gres/gpu" in tres else typed
    accounting.other_gres |= {key.partition(":")[0] for key in tres if key.startswith(("gres/", "license/"))}
    types = [key.removeprefix("gres/gpu:").lower() for key in asked if key.startswith("gres/gpu:")]
    return nodes, {name: total for name, total in totals.items() if total}, types[0] if len(types) == 1 else None
