import json
import random

import pytest

from makeway.cli.export.history import History
from makeway.cli.export.steps import to_scenario
from makeway_protocol.events import ClockStepped
from tests.simulation.scenarios import ask, endings, events_of, node, partition, releases, scenario, starts
from tests.support.daemon import wait_until

TEAMS = {"a": {"guaranteed": {"gpu": 4}}, "b": {"guaranteed": {"gpu": 4}}, "c": {}}


def exported(data):
    """What an export of a daemon that had done this would be."""
    return json.loads(json.dumps(to_scenario([History("default", events_of(data), data["until"])])))


def with_config(data, **table):
    return data | {"config": data["config"] | partition(**table)}


def allocations(events):
    """Where and when each instance ran, and how it ended."""
    placed = [(one, event) for event in events if event.type == "evaluation" for one in event.placed]
    ends = {event.allocation: (event.time, event.cause) for event in events if event.type == "released"}
    return sorted(
        (round(event.time, 5), event.job, one.task, one.index, one.node, round(end[0], 5), end[1])
        for one, event in placed
        for end in [ends.get(one.allocation, (0, ""))]
    )


def random_job(rng, at, name, earlier):
    def seconds():
        return round(rng.uniform(5, 400), 4)

    def runs():
        return [{"for": seconds(), "then": rng.choice(["fail", "requeue"])}] * (rng.random() < 0.2) + [seconds()]

    count = rng.randint(1, 3)
    options = {"min_available": count, "retries": 1, "requeue": False, "time_limit": 150, "resumes": True}
    options |= {"leaves_after": 3.5, "after": earlier[-1:]}
    options = {key: value for key, value in options.items() if rng.random() < 0.25}
    options |= {"queue": rng.choice("abc"), "priority": rng.choice([10, 50, 90]), "count": count}
    return ask(at, name, rng.choice([0.5, 1, 2, 4]), runs_for=[runs() for _ in range(count)], **options)


def random_history(seed):
    rng, steps, jobs = random.Random(seed), [node(f"n{number}") for number in range(3)], []
    for at in sorted(round(rng.uniform(1, 1500), 4) for _ in range(40)):
        if rng.random() < 0.65 or not jobs:
            steps.append(random_job(rng, at, f"j{len(jobs)}", jobs))
            jobs.append(steps[-1]["job"])
            continue
        job, name = rng.choice(jobs[-5:]), f"n{rng.randrange(4)}"
        changes = [
            {"op": "cancel", "job": job},
            {"op": "finish", "job": job, "failed": rng.random() < 0.5},
            {"op": "set_priority", "job": job, "priority": 70},
            {"op": "ask", "job": job, "tasks": [{"count": 4}]},
            {"op": "remove_node", "node": name},
            {"op": "drain_node", "node": name, "deadline": 20, "undo": rng.random() < 0.5},
            {"op": "reload", "config": partition(queues=TEAMS, grace=rng.choice([0, 10]))},
            node(name),
        ]
        steps.append(rng.choice(changes) | {"at": at, "optional": True})
    return scenario(*steps, until=1600, queues=TEAMS)


@pytest.mark.parametrize("seed", range(40))
def test_an_export_replays_as_it_happened(seed):
    history = random_history(seed)
    assert allocations(events_of(exported(history))) == allocations(events_of(history))


def test_under_another_config_work_takes_as_long_but_not_at_the_same_time():
    ends = {"at": 30, "op": "release", "job": "a"}, {"at": 50, "op": "cancel", "job": "b"}
    data = exported(scenario(node(), ask(0, "a", 2), ask(0, "b", 2), *ends, until=100))
    events = events_of(with_config(data, queues={"default": {"max": {"gpu": 2}}}))
    assert endings(events) == [(30, "a", "finished"), (80, "b", "cancelled")]


def test_work_that_was_never_seen_to_end():
    gave_up = {"at": 70, "op": "cancel", "job": "impatient"}
    jobs = ask(0, "killed", requeue=False), ask(10, "urgent", priority=90), ask(20, "impatient"), gave_up
    data = exported(scenario(node(), *jobs, until=100))
    events = events_of(data | {"steps": [node("n2"), node("n3"), *data["steps"]]})
    assert starts(events) == [(0, "killed"), (10, "urgent"), (20, "impatient")]
    assert releases(events) == [(41, "killed", "finished"), (70, "impatient", "cancelled")]


def test_a_name_used_twice_becomes_two_jobs_and_after_names_the_right_one():
    steps = ask(0, "a", runs_for=1), node("n2", 50), ask(60, "a", runs_for=20), ask(61, "b", after=["a"])
    data = exported({"config": {"daemon": {"job_retention": 10}}, "steps": [node(), *steps], "until": 100})
    assert starts(events_of(data)) == [(0, "a"), (60, "a#2"), (80, "b")]


def test_a_step_in_the_clock_is_taken_out():
    events = events_of(scenario(node(), ask(10, "a", runs_for=1005), ask(1020, "b")))
    at = next(position for position, event in enumerate(events) if event.time > 10)
    events.insert(at, ClockStepped(0, 1012, "default", 1000))
    data = to_scenario([History("default", events, 1030)])
    assert (data["until"], releases(events_of(data))) == (30, [(15, "a", "finished")])
    assert starts(events_of(data)) == [(10, "a"), (20, "b")]


def task(gpu, count=1, **more):
    return [{"count": count, "resources": {"gpu": gpu}} | more]


def export(daemon, *options):
    result = daemon.run("export", *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result


def test_a_daemons_history_replays_without_its_commands(start_daemon):
    daemon = start_daemon({"partitions": {"default": {}, "other": {}}})
    wire = daemon.connect()

    def runs(job):
        return wait_until(lambda: wire.call("get_job", job=job)["allocations"])[0]["allocation"]

    wire.call("put_node", node="plain", resources={"gpu": 4}, partition="other")
    wire.call("put_node", node="bare", resources={"gpu": 2})
    wire.call("put_node", node="n1", resources={"gpu": 4}, agent="*")
    launch = {"command": ["train", "--key=SECRET"], "environment": {"TOKEN": "SECRET"}}
    wire.call("ask", job="low", tasks=task(4, launch=launch))
    victim = runs("low")
    wire.call("ask", job="high", priority=60, tasks=task(2, launch=launch))
    wait_until(lambda: wire.call("get_job", job="low")["leaving"])
    wire.call("release", job="low", allocation=victim, confirmed=True, exit_status=1, message="SECRET")
    wire.call("release", job="high", allocation=runs("high"), confirmed=True, failed=True)
    wire.call("release", job="low", allocation=runs("low"), confirmed=True)
    data, result = export(daemon)
    assert "SECRET" not in result.stdout
    assert result.stderr == ""
    assert [(run[1], run[4], run[6]) for run in allocations(events_of(data))] == [
        ("low", "n1", "preempted"),
        ("high", "n1", "failed"),
        ("low", "n1", "finished"),
    ]
    assert list(data["config"]["partitions"]) == ["default", "other"]
    assert [step["node"] for step in export(daemon, "--partition", "other")[0]["steps"]] == ["plain"]
    assert "no partition 'x'" in daemon.run("export", "--partition", "x").stderr


def test_a_trimmed_history_starts_from_what_was_there(start_daemon):
    table = {"grace": 7, "queues": {"lab": {}}}
    daemon = start_daemon({"daemon": {"event_retention": 0}, "partitions": {"default": table}})
    wire = daemon.connect()
    wire.call("put_node", node="n1", resources={"gpu": 4})
    wire.call("ask", job="over", queue="lab", tasks=task(0.5))
    wire.call("cancel", job="over")
    wire.call("ask", job="old", queue="lab", tasks=task(2, count=5))
    wait_until(lambda: wire.call("get_job", job="old")["running"] == 2)
    wire.call("release", job="old", index=0)
    wait_until(lambda: wire.call("get_job", job="old")["running"] == 2)
    seq = wire.call("get_job", job="old")["seq"]
    wait_until(lambda: wire.call("status")["partitions"][0]["oldest_seq"] > seq, "the trimming")
    daemon.configure({"partitions": {"default": table}})
    wire.call("reload")
    wire.call("put_node", node="n2", resources={"cpu": 1})
    wire.call("release", job="old", index=2)
    wait_until(lambda: wire.call("get_job", job="old")["running"] == 2)
    data, result = export(daemon)
    assert "no longer held" in result.stderr
    assert data["config"]["partitions"] == {"default": table}
    replay = allocations(events_of(data))
    assert [(run[0] > 0, run[1], run[3], run[6]) for run in replay] == [
        (False, "old", 0, ""),
        (False, "old", 1, "finished"),
        (True, "old", 2, ""),
    ]
    assert [step["node"] for step in data["steps"] if step["op"] == "put_node"] == ["n1", "n2"]
    assert [step["tasks"][0]["count"] for step in data["steps"] if step["op"] == "ask"] == [4]
