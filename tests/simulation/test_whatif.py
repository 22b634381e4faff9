import json
from html.parser import HTMLParser

import numpy as np
import pytest

from benchmarks.week import week
from makeway_daemon.simulation.plots import mean_level
from makeway_daemon.simulation.timeline import Span
from tests.simulation.scenarios import EXAMPLES, ask, node, partition, scenario

HOUR = 3600
TEAMS = {"a": {}, "b": {}}
CONTEST = scenario(
    node(),
    ask(0, "long", queue="a", runs_for="4h"),
    ask("1h", "short", queue="b", runs_for="1h"),
    until="8h",
    queues=TEAMS,
)
CONFIGS = {
    "plain.toml": "partitions.default.queues = { a = {}, b = {} }",
    "promise.toml": "partitions.default = { grace = 0, queues = { a = {}, b = { guaranteed = { gpu = 4 } } } }",
}
BOTH = ("--config", "plain.toml", "--config", "promise.toml")


@pytest.fixture
def compare(simulate_command):
    def run(data, *arguments, **files):
        files = CONFIGS | {"s.json": data} | {f"{name}.toml": text for name, text in files.items()}
        return json.loads(simulate_command("s.json", "--json", "--summary", *arguments, files=files).stdout)

    return run


def test_the_figures_are_those_worked_out_on_paper(compare):
    plain, promise = compare(CONTEST, *BOTH)["runs"]
    assert (plain["name"], plain["utilisation"], plain["evictions"]) == ("plain.toml", {"gpu": 5 / 8}, {})
    assert [queue["waiting"]["median"] for queue in plain["queues"].values()] == [0, 3 * HOUR]
    assert (promise["utilisation"], promise["useful_utilisation"]) == ({"gpu": 6 / 8}, {"gpu": 5 / 8})
    assert (promise["evictions"], promise["lost_hours"]) == ({"reclaim": 1}, {"gpu": 4})
    assert [queue["waiting"]["p95"] for queue in promise["queues"].values()] == [HOUR, 0]
    assert [queue["evictions"] for queue in promise["queues"].values()] == [1, 0]


def test_the_table_has_a_column_for_each_config(simulate_command):
    lines = simulate_command("s.json", *BOTH, files=CONFIGS | {"s.json": CONTEST}).stdout.splitlines()
    rows = [" ".join(line.split()) for line in lines]
    assert rows[0] == "plain.toml promise.toml"
    assert {"gpu utilisation 62.5% 75.0%", "lost gpu-hours 0 4", "b plain.toml 3h 3h 3h 0 0 4 0"} <= set(rows)


def test_percentiles_are_of_instances_and_a_gang_is_one(compare):
    steps = ask(0, "many", count=20, runs_for=10), ask(500, "gang", 1, count=4, min_available=4)
    [run] = compare(scenario(node(), *steps))["runs"]
    assert run["waiting"] == {"count": 21, "never_started": 0, "median": 90, "p95": 180, "longest": 190}


def test_what_never_starts_counts_and_time_spent_on_other_jobs_does_not(compare):
    steps = (
        ask(0, "first", runs_for=50),
        ask(0, "next", after=["first"]),
        ask(10, "huge", 8),
        ask(0, "z", after=["huge"]),
    )
    [run] = compare(scenario(node(), *steps[:3], steps[3] | {"at": 10}, until=100))["runs"]
    assert run["waiting"] == {"count": 3, "never_started": 1, "median": 0, "p95": 90, "longest": 90}


def test_work_that_resumes_is_not_lost_and_capacity_counts_while_it_is_there(compare):
    steps = ask(0, "a", runs_for=100, resumes=True), ask(10, "b", runs_for=100, priority=90), node(at=200, gpu=8)
    [run] = compare(scenario(node(), *steps, until=300))["runs"]
    assert (run["evictions"], run["lost_hours"]) == ({"priority": 1}, {})
    assert run["utilisation"]["gpu"] == pytest.approx(0.5)


def test_one_config_is_compared_with_the_scenarios_own_and_replaces_its_reloads(compare):
    reload = {"at": 1, "op": "reload", "config": partition(queues={"a": {}, "b": {"max": {"gpu": 0}}})}
    result = compare(CONTEST | {"steps": [*CONTEST["steps"], reload]}, "--config", "plain.toml")
    assert [(run["name"], run["ended_jobs"]) for run in result["runs"]] == [("own config", 1), ("plain.toml", 2)]
    assert result["notes"] == ["plain.toml: it holds for the whole run, in place of the scenario's 1 reload"]


@pytest.mark.parametrize(
    ("queues", "home"), [("lab = {}", "lab"), ("default = {}", "default"), ('"lab.x.default" = {}', "lab.x.default")]
)
def test_a_job_whose_queue_is_gone_moves_but_counts_where_it_was(compare, queues, home):
    data = scenario(node(), ask(0, "a", queue="lab.x", runs_for=5), queues={"lab.x": {}})
    result = compare(data, "--config", "new.toml", new=f"[partitions.default.queues]\n{queues}")
    assert [(run["ended_jobs"], list(run["queues"])) for run in result["runs"]] == [(1, ["lab.x"])] * 2
    assert result["notes"] == [f"new.toml: it has no queue for 1 job, which run elsewhere: lab.x in {home}"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[partitions.default.queues.a]", "new.toml has no leaf queue 'b'"),
        ("[partitions.other]", "new.toml lacks the partition 'default', which step 1 uses"),
        ("[partitions.default]\ngrase = 1", "new.toml: unknown key 'grase'"),
    ],
)
def test_a_config_that_cannot_take_the_scenario_is_refused(simulate_command, config, message):
    files = {"s.json": CONTEST, "new.toml": config}
    assert message in simulate_command("s.json", "--config", "new.toml", files=files, status=1).stderr


def test_steps_that_another_config_upsets_are_reported_or_adapted(compare):
    late = {"at": 20, "op": "set_priority", "job": "a", "priority": 60}
    adopted = ask(5, "b", runs_for=1, task={"running_on": ["n1"]})
    data = scenario(node(), ask(0, "a", runs_for=10), adopted, late, queues={"default": {"max": {"gpu": 0}}})
    result = compare(data, "--config", "open.toml", open="")
    assert (result["runs"][1]["ended_jobs"], result["runs"][1]["waiting"]["longest"]) == (2, 5)
    assert "1 step refused and left out, starting with step 4 (set_priority at 20)" in result["notes"][0]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_stands_alone_and_names_stay_text(simulate_command, tmp_path):
    name = "\"><img src=x onerror='é'>"
    job = ask(0, "a", queue=name, task={"resources": {name: 1}, "runs_for": 5})
    files = {f"{name}.json": scenario(node(**{name: 2}), job, queues={name: {}}), f"{name}.toml": ""}
    simulate_command(f"{name}.json", "--config", f"{name}.toml", "--report", "out.html", files=files)
    page = Page(tmp_path / "out.html")
    assert not {"img", "script", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert {name, f"{name}.toml", f"{name} in use: {name}"} <= set(page.texts)
    assert page.tags.count("polyline") == 2 * page.tags.count("figure") == 10


def test_an_empty_scenario_has_a_report_too(simulate_command, tmp_path):
    simulate_command("s.json", "--report", "out.html", files={"s.json": {"steps": []}})
    assert "0 of 0" in Page(tmp_path / "out.html").texts


@pytest.mark.parametrize(("path", "message"), [("s.json", "is also read"), ("no/out.html", "no such folder")])
def test_a_report_that_cannot_go_there_is_refused(simulate_command, tmp_path, path, message):
    assert message in simulate_command("s.json", "--report", path, files={"s.json": CONTEST}, status=1).stderr
    assert json.loads((tmp_path / "s.json").read_text()) == CONTEST


def test_a_curve_is_the_mean_over_each_part():
    curve = mean_level([Span(0, 2.5, {"gpu": 4}), Span(1, 2, {"gpu": 1}), Span(0, 168, {"cpu": 1})], "gpu", 168)
    assert np.allclose(curve, [4, 5, 2] + [0] * 165)


def test_the_example_configs_differ_as_they_say(simulate_command):
    folder = EXAMPLES / "whatif"
    configs = "--config", folder / "shared.toml", "--config", folder / "guaranteed.toml"
    result = simulate_command(folder / "sacct.txt", "--nodes", folder / "slurm.conf", *configs, "--json")
    slurm, shared, guaranteed = json.loads(result.stdout)["runs"]
    assert shared["utilisation"] == pytest.approx(slurm["utilisation"])
    assert not shared["evictions"] and guaranteed["evictions"]["reclaim"]
    assert guaranteed["queues"]["vision"]["waiting"]["p95"] < 60 < shared["queues"]["vision"]["waiting"]["p95"]


def test_reserving_room_shortens_the_wait_of_large_gangs():
    figures = week(seed=1, nodes=16, load=1.0, days=2)
    assert figures["on"]["large"]["longest"] < figures["off"]["large"]["longest"]
