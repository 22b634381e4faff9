import json
import os
import pty
import subprocess

import pytest

from makeway_daemon.simulation.scenario import parse_scenario
from makeway_protocol.errors import Invalid
from tests.simulation.scenarios import EXAMPLES, ask, endings, events_of, node, partition, releases, scenario, starts
from tests.support.daemon import MAKEWAY

URGENT = ask(10, "urgent", runs_for=5, priority=90)


def test_steps_are_played_in_order_of_time_and_before_that_instants_timers():
    cancel = {"at": 0.3, "op": "cancel", "job": "a"}
    assert releases(events_of(scenario(cancel, node(), ask(0.1, "a", runs_for=0.2)))) == [(0.3, "a", "cancelled")]


def test_the_instant_until_is_the_last():
    events = events_of(scenario(node(), ask(0, "a", runs_for=10), ask(0, "b", runs_for=1), until=10))
    assert starts(events) == [(0, "a"), (10, "b")]
    assert endings(events) == [(10, "a", "finished")]


def test_a_list_gives_each_instance_its_run_time():
    events = events_of(scenario(node(), ask(0, "a", 1, count=4, runs_for=["1m", "forever", 5])))
    assert [(event.time, event.index) for event in events if event.type == "released"] == [(5, 2), (60, 0)]


@pytest.mark.parametrize(
    ("script", "left", "finished"),
    [({}, 40, 145), ({"resumes": True}, 40, 105), ({"leaves_after": 2}, 12, 117), ({"leaves_after": 50}, 40, 145)],
)
def test_what_a_victim_does(script, left, finished):
    events = events_of(scenario(node(), ask(0, "a", runs_for=100, **script), URGENT))
    assert releases(events) == [(left, "a", "preempted"), (left + 5, "urgent", "finished"), (finished, "a", "finished")]


def test_an_instance_goes_through_its_runs():
    runs = [{"for": 10, "then": "fail"}, {"for": 20, "then": "requeue"}, 30]
    events = events_of(scenario(node(), ask(0, "a", runs_for=[runs], retries=1)))
    assert releases(events) == [(10, "a", "failed"), (32, "a", "yielded"), (62, "a", "finished")]


@pytest.mark.parametrize(
    ("then", "state"), [("cancel_job", "cancelled"), ("finish_job", "finished"), ("fail_job", "failed")]
)
def test_a_run_can_end_its_whole_job(then, state):
    job = ask(0, "a", 2, count=3, runs_for=[{"for": 7, "then": then}])
    assert endings(events_of(scenario(job, node(at=3)))) == [(10, "a", state)]


def test_a_name_used_again_does_not_inherit_run_times():
    steps = [node(), ask(0, "a", runs_for=1), node("n2", 100), ask(200, "a")]
    events = events_of({"config": {"daemon": {"job_retention": 10}}, "steps": steps})
    assert (starts(events), releases(events)) == ([(0, "a"), (200, "a")], [(1, "a", "finished")])


def test_a_reload_step_changes_the_config():
    reload = {"at": 5, "op": "reload", "config": partition()}
    events = events_of(scenario(node(), ask(0, "a"), reload, queues={"default": {"max": {"gpu": 1}}}))
    assert starts(events) == [(5, "a")]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (3, "step 2: it is 3: expected a table"),
        ({"op": "aks"}, "step 2: op is 'aks'.*did you mean 'ask'"),
        ({"op": "cancel", "job": "a", "at": -1}, r"step 2 \(cancel\): at is -1"),
        ({"op": "cancel", "job": "a", "optional": "yes"}, "optional is 'yes': expected true or false"),
        ({"op": "reload"}, "config is missing"),
        (ask(0, "a", task={"run_for": 1}), "unknown key 'run_for'.*did you mean 'runs_for'"),
        (ask(0, "a", runs_for=True), r"tasks\[0\].runs_for is True"),
        (ask(0, "a", runs_for=[1, "soon"]), r"runs_for\[1\] is 'soon'"),
        (ask(0, "a", runs_for=[[]]), r"runs_for\[0\] is \[\]"),
        (ask(0, "a", runs_for={"for": 0, "then": "requeue"}), "expected a last run"),
        (ask(0, "a", runs_for={"for": 1, "then": "explode"}), "then is 'explode'"),
    ],
)
def test_a_malformed_step_is_named(step, message):
    with pytest.raises(Invalid, match=message):
        parse_scenario(scenario(node(), step))


def test_a_refused_step_ends_the_run_unless_it_is_optional(simulate_command):
    def steps(optional):
        return {"s.json": scenario(node(), {"at": 5, "op": "cancel", "job": "x", "optional": optional}, ask(6, "a"))}

    result = simulate_command("s.json", "--json", files=steps(False), status=1)
    assert result.stderr == "makeway: step 2 (cancel at 5): there is no job 'x'\n"
    assert [json.loads(line)["type"] for line in result.stdout.splitlines()] == ["configured", "node_put"]
    result = simulate_command("s.json", files=steps(True))
    assert "left out step 2" in result.stderr
    assert "a starts" in result.stdout


def test_metrics_come_only_when_asked_for(simulate_command):
    files = {"s.json": scenario(node(), until=130)}
    assert "metrics" not in simulate_command("s.json", "--json", files=files).stdout
    events = map(json.loads, simulate_command("s.json", "--json", "--metrics", "1m").stdout.splitlines())
    assert [event["time"] for event in events if event["type"] == "metrics"] == [60, 120]


def test_the_example_gives_the_same_bytes_in_every_process():
    command = [*MAKEWAY, "simulate", EXAMPLES / "scenario.toml", "--json"]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second
    assert b'"reason":"reclaim"' in first


def test_a_long_run_shows_progress_on_a_terminal_and_keeps_it_out_of_the_output(tmp_path):
    (path := tmp_path / "s.json").write_text(json.dumps(scenario(*(node(at=at) for at in range(5_000)))))
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal:
        with open(theirs, "wb") as stderr:
            command, env = [*MAKEWAY, "simulate", path, "--json"], os.environ | {"TERM": "xterm"}
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, env=env)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # how a terminal says that its last user has gone
            while True:
                shown += terminal.read(4096)
    assert [json.loads(line)["seq"] for line in process.communicate()[0].splitlines()] == [1, 2]
    assert b"simulating" in shown
    assert b"100%" in shown


def test_slurms_records_without_a_node_list_get_a_hint(simulate_command):
    assert "add --nodes" in simulate_command(EXAMPLES / "whatif/sacct.txt", status=1).stderr
    assert "--nodes" not in simulate_command("s.toml", files={"s.toml": "[steps"}, status=1).stderr
