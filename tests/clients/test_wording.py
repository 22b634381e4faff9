import msgspec
import pytest

from makeway_protocol import events
from makeway_protocol.describe import describe, event_line
from makeway_protocol.explain import explain
from makeway_protocol.results import Explanation
from makeway_protocol.text import columns

BLOCKED = {
    "pending": 2,
    "count": 4,
    "since": 820,
    "gang_missing": 0,
    "nodes_evaluated": 12,
    "nodes_filtered": 5,
    "nodes_exhausted": 7,
    "constraint_filtered": {"zone=a": 5},
    "dimension_exhausted": {"gpu": 6, "port http=8080": 1},
    "quota_exhausted": [],
    "shortages": [
        {"dimension": "gpu", "nodes": 6, "needs": 4, "most_free": 2, "node": "n7"},
        {"dimension": "port http=8080", "nodes": 1, "node": "n1", "held_by": "web/main/0"},
    ],
    "preemption": {
        "status": "no_plan",
        "protected": {"not_preemptible": 7, "outranked": 24},
        "allocations": 31,
        "outranked_from": 70,
    },
    "reason": "capacity",
}
JOB = {
    "job": "train",
    "queue": "research.vision",
    "user": "u",
    "priority": 70,
    "state": "running",
    "submitted": 0,
    "ended": None,
    "instances": 4,
    "pending": 2,
    "running": 2,
    "leaving": 0,
    "finished": 0,
    "failed": 0,
    "used": {},
    "reason": None,
    "exit_status": None,
}
VICTIM = {
    "allocation": 1,
    "job": "low",
    "task": "t",
    "index": 0,
    "queue": "q",
    "node": "n1",
    "resources": {},
    "reason": "quota",
    "deadline": 35,
}
FIGURES = {"max": {"gpu": 2}, "guaranteed": {}, "allocated": {"gpu": 3}, "preemptable": {"gpu": 1}}


def why(blocked=None, **fields):
    data = {"seq": 1, "time": 1000, "job": JOB, "position": 1, "evictions": [], "reservation": None} | fields
    return explain(msgspec.convert(data | {"blocked": {"worker": BLOCKED | (blocked or {})}}, Explanation))


def event(type, **fields):
    data = {
        "type": type,
        "seq": 7,
        "time": 5,
        "partition": "default",
        "job": "j",
        "queue": "q",
        "state": "running",
    } | fields
    return msgspec.convert(data, events.AnyEvent)


def test_a_blocked_task_reads_well():
    assert why().splitlines() == [
        "train/worker: 2 of 4 waiting for 3m, 1st in line in research.vision",
        "  12 nodes: 5 fail zone=a, 7 are full",
        "    gpu             6 nodes  needs 4, at most 2 free (n7)",
        "    port http=8080  1 node   held by web/main/0",
        "  preemption: no plan. Of 31 allocations there, 24 have priority 70 or more and 7 are not preemptible",
    ]


@pytest.mark.parametrize(
    ("preemption", "text"),
    [
        ({"status": "off"}, "preemption: off"),
        ({"status": "delayed", "until": 1090}, "may begin in 1m30s"),
        ({"status": "waiting", "until": 1020}, "victims are leaving, in 20s at the latest"),
        ({"status": "no_plan", "allocations": 3, "protected": {"fence": 1}}, "fence and 2 could be evicted but"),
        ({"status": "no_plan", "allocations": 2, "protected": {"novelty": 2}}, "2 are protected (novelty)"),
    ],
)
def test_each_state_of_preemption_is_told(preemption, text):
    assert text in why({"preemption": preemption})


def test_reservations_cuts_and_places_in_line_are_told():
    cut = {"time": 400, "reason": "quota", "by_job": None, "by_queue": "research", "allocations": 2, "node": "n1"}
    text = why(position=112, evictions=[cut] * 6, reservation={"nodes": ["n1", "n2"], "expected_start": 4600})
    assert "112th in line" in text
    assert "room on n1, n2 is kept for it as it comes free; expected to start within 1h" in text
    assert "1 earlier eviction not shown" in text
    assert text.count("by a cut of research") == 5


@pytest.mark.parametrize(
    ("happened", "text"),
    [
        (event("preemption", holds=[], victims=[VICTIM] * 5), "and 2 more (quota; 30s to leave)"),
        (event("preemption", job=None, holds=[], victims=[VICTIM], quota=FIGURES), "q is over its max (gpu 3/2)"),
        (event("quota", status="stuck", figures=FIGURES), "nothing there may be evicted: gpu 3/2"),
        (event("notice", victims=[VICTIM], cause="cancelled", requeue=False), "j must give up low/t/0 on n1"),
        (event("holds_ended", holds=[{"task": "t", "index": 0, "node": "n1"}], by="x", reason="reclaim"), "taken by x"),
        (event("evaluation", placed=[], blocked={"w": BLOCKED}), "no room (gpu, port http=8080), and no way"),
        (event("ended", state="failed", exit_status=3), "j failed with status 3"),
        (event("node_state", node="n1", silent=False, draining=True, drain_deadline=65), "moves in 1m"),
        (event("clock_stepped", seconds=-3600), "jumped back by 1h"),
    ],
)
def test_an_event_is_described(happened, text):
    assert text in describe(happened)


def test_control_characters_stay_text_in_lines_and_tables():
    hostile = "a\nb\x1b[2J\u202e"
    for line in (
        event_line(event("ended", reason=hostile), virtual=True),
        why({"note": hostile}),
        *columns([[hostile]]),
    ):
        assert r"a\nb\x1b[2J\u202e" in line


def test_wide_characters_line_up():
    assert columns([["訓練", "x"], ["train", "y"]]) == ["訓練   x", "train  y"]


def filtered_by(name):
    counts = {"nodes_evaluated": 2, "nodes_filtered": 2, "nodes_exhausted": 0, "constraint_filtered": {name: 2}}
    return counts | {"shortages": [], "reason": "filtered"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("no agent", "2 have no agent\n  a command needs a node with an agent"),
        ("rack", "2 lack the label rack"),
        ("!spot", "2 fail !spot"),
        ("required_node", "the required node is not among them"),
    ],
)
def test_a_filter_that_no_node_passes_is_told_with_no_word_of_preemption(name, text):
    assert text in why(filtered_by(name))
    assert "preempt" not in describe(event("evaluation", placed=[], blocked={"w": BLOCKED | filtered_by(name)}))


def test_nodes_that_could_never_do_are_not_called_full():
    text = why({"note": "it needs 16 gpu, and the largest node that it may use has 8"})
    assert "7 are too small" in text and "preemption" not in text


def test_deadlines_and_shares_are_told():
    deadlines = [
        {"reason": "time_limit", "time": 4600, "allocations": 2, "noticed": False},
        {"reason": "gang_timeout", "time": 1300, "allocations": 2, "noticed": False},
        {"reason": "reclaim", "time": 1020, "allocations": 1, "noticed": True},
    ]
    assert why(deadlines=deadlines, shares={"queue": 0.625, "user": 0.4}).splitlines()[-4:] == [
        "  fair share: with past usage, research.vision counts as holding 62% of the partition, and u there 40%;"
        " the lower go first",
        "  time_limit: the first of 2 allocations gets notice in 1h",
        "  gang_timeout: unless the gang is back at its minimum in 5m, it gives up its 2 allocations",
        "  leaving: 1 allocation must be gone within 20s (reclaim)",
    ]
