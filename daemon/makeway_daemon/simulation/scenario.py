"""A scenario: a config, and requests with the times at which they are sent."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from makeway_daemon.config import Config, parse_config
from makeway_protocol.durations import Duration, parse_duration
from makeway_protocol.errors import Invalid, MakewayError, shown, suggestion
from makeway_protocol.requests import METHODS, Message, Request
from makeway_protocol.validation import convert

RunTimes = dict[str, float | list[float | None]]
"""By task: how long each allocation runs, or how long each instance's does."""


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
    run_times: RunTimes | None

    def blame(self, error: MakewayError) -> MakewayError:
        return _blame(error, self.number, f"{self.op} at {self.at:g}")


@dataclass(frozen=True)
class Scenario:
    config: Config
    steps: list[Step]
    """In the order of their times."""
    until: float | None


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
    op, at = params.pop("op", None), _duration(params.pop("at", 0), "at")
    if op == "reload":
        return Step(at, number, op, parse_config(convert(params, _Reload).config), None)
    if not isinstance(op, str) or op not in METHODS:
        hint = suggestion(str(op), [*METHODS, "reload"]) or ", such as put_node, ask, release, cancel or reload"
        raise Invalid(f"op is {shown(op)}: expected a method{hint}", {"field": "op"})
    run_times: RunTimes = {}
    if isinstance(tasks := params.get("tasks"), list):
        params["tasks"] = [_without_run_time(task, position, run_times) for position, task in enumerate(tasks)]
    return Step(at, number, op, convert(params, METHODS[op]), run_times or None)


def _without_run_time(task: object, position: int, run_times: RunTimes) -> object:
    if not isinstance(task, dict) or "runs_for" not in task:
        return task
    task, field = dict(task), f"tasks[{position}].runs_for"
    value, name = task.pop("runs_for"), str(task.get("name", "main"))
    if isinstance(value, list):
        run_times[name] = [None if one is None else _duration(one, field) for one in value]
    else:
        run_times[name] = _duration(value, field)
    return task


def _duration(value: Any, field: str) -> float:
    return parse_duration(value if type(value) in (int, float) else convert(value, str, field), field)
