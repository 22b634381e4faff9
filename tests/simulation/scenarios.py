"""Short ways to write scenarios and to read their events."""

from pathlib import Path

from makeway_daemon.simulation.engine import simulate
from makeway_daemon.simulation.scenario import parse_scenario

EXAMPLES = Path(__file__).parents[2] / "examples"


def node(name="n1", at=0, **resources):
    return {"at": at, "op": "put_node", "node": name, "resources": resources or {"gpu": 4}}


def ask(at, job, gpu=4, task=None, **options):
    script = {key: options.pop(key) for key in ("runs_for", "count", "resumes", "leaves_after") if key in options}
    return {"at": at, "op": "ask", "job": job, "tasks": [{"resources": {"gpu": gpu}} | script | (task or {})]} | options


def partition(**table):
    return {"partitions": {"default": table}}


def scenario(*steps, until=None, **table):
    return {"config": partition(**table), "steps": list(steps), "until": until}


def events_of(data):
    return [event for batch in simulate(parse_scenario(data)) for event in batch]


def starts(events):
    return [(event.time, event.job) for event in events if event.type == "evaluation" for _ in event.placed]


def releases(events):
    return [(event.time, event.job, event.cause) for event in events if event.type == "released"]


def endings(events):
    return [(event.time, event.job, event.state) for event in events if event.type == "ended"]
