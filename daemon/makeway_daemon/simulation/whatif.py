"""Runs one scenario under several configs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from makeway_daemon.config import Config
from makeway_daemon.core.settings import PartitionSettings, parent_path
from makeway_daemon.simulation.engine import simulate
from makeway_daemon.simulation.figures import Figures, figures_of
from makeway_daemon.simulation.scenario import Scenario
from makeway_daemon.simulation.timeline import Key, Recorder, Timeline, queue_label
from makeway_protocol.errors import Invalid, MakewayError
from makeway_protocol.requests import Ask
from makeway_protocol.text import counted, some_of

_EXAMPLES_SHOWN = 3


class Variant(NamedTuple):
    name: str
    scenario: Scenario
    moved: dict[Key, str] = {}
    """The queues that jobs asked for, where they run in others."""
    notes: tuple[str, ...] = ()


class Result(NamedTuple):
    figures: Figures
    timeline: Timeline
    notes: list[str]


def under_config(scenario: Scenario, name: str, config: Config) -> Variant:
    """The scenario with this config's partitions from start to end. Any step may then be refused."""
    steps, moved, moves = [], {}, Counter[str]()
    homes: dict[Key, str] = {}
    seen: set[Key] = set()
    for step in scenario.steps:
        if isinstance(request := step.action, Config):
            continue
        if request.partition not in config.partitions:
            raise Invalid(f"{name} lacks the partition {request.partition!r}, which step {step.number} uses")
        if isinstance(request, Ask) and (request.queue or (request.partition, request.job) not in seen):
            seen.add((request.partition, request.job))
            asked = request.partition, request.queue or "default"
            if asked not in homes:
                homes[asked] = _home(config.partitions[request.partition], name, asked)
            if homes[asked] != asked[1]:
                moves[f"{queue_label(*asked)} in {homes[asked]}"] += (request.partition, request.job) not in moved
                moved[request.partition, request.job] = asked[1]
                request = structs.replace(request, queue=homes[asked])
        steps.append(step._replace(action=request, optional=True))
    notes = []
    if reloads := len(scenario.steps) - len(steps):
        notes.append(f"it holds for the whole run, in place of the scenario's {counted(reloads, 'reload')}")
    if moves:
        where = some_of(list(moves)[:_EXAMPLES_SHOWN], len(moves))
        notes.append(f"it has no queue for {counted(moves.total(), 'job')}, which run elsewhere: {where}")
    config = replace(scenario.config, partitions=config.partitions)
    return Variant(name, Scenario(config, steps, scenario.until), moved, tuple(notes))


def _home(settings: PartitionSettings, name: str, asked: Key) -> str:
    """The queue itself, the leaf that it has been merged into, or the leaf `default` below it or at the top."""
    leaves = settings.queues.keys() - map(parent_path, settings.queues)
    path = asked[1]
    while path not in settings.queues:
        path = parent_path(path)
    for home in (path, f"{path}.default", "default"):
        if home in leaves:
            return home
    raise Invalid(f"{name} has no leaf queue {queue_label(*asked)!r}: add it, or a queue 'default' for such jobs")


def play(variant: Variant, on_step: Callable[[int], None] | None = None) -> Result:
    scenario = variant.scenario
    resumable = {
        (step.action.partition, step.action.job, task)
        for step in scenario.steps
        for task, script in step.scripts.items()
        if script.resumes and isinstance(step.action, Ask)
    }
    recorder, refusals, notes = Recorder(variant.moved, resumable), list[MakewayError](), list(variant.notes)
    for batch in simulate(scenario, None, on_step, refusals.append):
        recorder.observe(batch)
    if refusals:
        first = "; ".join(error.message for error in refusals[:_EXAMPLES_SHOWN])
        notes.append(f"{counted(len(refusals), 'step')} refused and left out, starting with {first}")
    timeline = recorder.finish(scenario.until)
    return Result(figures_of(variant.name, timeline), timeline, [f"{variant.name}: {note}" for note in notes])
