"""A scenario: a config, and requests with the times at which they are sent."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from makeway_daemon.config import Config, parse_config
from makeway_daemon.simulation.scripts import SCRIPT_KEYS, Script, parse_script, parse_seconds
from makeway_protocol.durations import Duration, parse_duration
from makeway_protocol.errors import Invalid, MakewayError, shown, suggestion
from makeway_protocol.files import read_file
from makeway_protocol.requests import METHODS, Message, Request, Task
from makeway_protocol.validation import convert

LARGEST_FILE = 2**30

_TASK_KEYS = SCRIPT_KEYS.union(Task.__struct_fields__)


class _File(Message):
    steps: list[Any]
    config: dict[str, Any] = {}
    until: Duration | None = None
    about: str = ""


class _Reload(Message):
    config: dict[str, Any]
    partition: str = "default"


class Step(NamedTuple):
    at: float
    number: int
    op: str
    action: Request | Config
    scripts: dict[str, Script]
    """By task."""
    optional: bool
    """Whether the run goes on if the step is refused."""

    def blame(self, error: MakewayError) -> MakewayError:
        return _blame(error, self.number, f"{self.op} at {self.at:.12g}")


@dataclass(frozen=True)
class Scenario:
    config: Config
    steps: list[Step]
    """In the order of their times."""
    until: float | None


def read_scenario(path: str) -> Scenario:
    try:
        data = read_file(path, LARGEST_FILE)
    except Invalid as error:
        if Path(path).is_file() and Path(path).suffix.lower() not in (".toml", ".json"):
            raise Invalid(f"{error.message}; if it is Slurm's sacct output, add --nodes") from None
        raise
    return parse_scenario(data)


def parse_scenario(data: object) -> Scenario:
    file = convert(data, _File)
    steps = []
    for number, step in enumerate(file.steps, 1):
        try:
            steps.append(_parse_step(number, step))
        except MakewayError as error:
            op = step.get("op") if isinstance(step, dict) else None
            raise _blame(error, number, op if op in ("reload", *METHODS) else None) from None
    steps.sort(key=lambda step: step.at)
    return Scenario(
        parse_config(file.config), steps, None if file.until is None else parse_duration(file.until, "until")
    )


def _blame(error: MakewayError, number: int, what: str | None) -> MakewayError:
    return type(error)(f"step {number}{f' ({what})' if what else ''}: {error.message}", error.details)


def _parse_step(number: int, step: object) -> Step:
    if not isinstance(step, dict):
        raise Invalid(f"it is {shown(step)}: expected a table with op and that method's parameters")
    params = dict(step)
    op, at = params.pop("op", None), parse_seconds(params.pop("at", 0), "at")
    optional = convert(params.pop("optional", False), bool, "optional")
    if op == "reload":
        return Step(at, number, op, parse_config(convert(params, _Reload).config), {}, optional)
    if not isinstance(op, str) or op not in METHODS:
        hint = suggestion(str(op), [*METHODS, "reload"]) or ", such as put_node, ask, release, cancel or reload"
        raise Invalid(f"op is {shown(op)}: expected a method{hint}", {"field": "op"})
    scripts: dict[str, Script] = {}
    if isinstance(tasks := params.get("tasks"), list):
        params["tasks"] = [_without_script(task, position, scripts) for position, task in enumerate(tasks)]
    return Step(at, number, op, convert(params, METHODS[op]), scripts, optional)


def _without_script(task: object, position: int, scripts: dict[str, Script]) -> object:
    if not isinstance(task, dict):
        return task
    for key in sorted(task.keys() - _TASK_KEYS):
        if hint := suggestion(key, _TASK_KEYS):
            raise Invalid(f"unknown key {shown(key)} in tasks[{position}]{hint}", {"field": f"tasks[{position}]"})
    if SCRIPT_KEYS.isdisjoint(task):
        return task
    scripts[str(task.get("name", "main"))] = parse_script(task, f"tasks[{position}]")
    return {key: value for key, value in task.items() if key not in SCRIPT_KEYS}
