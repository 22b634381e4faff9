import json

import pytest

from makeway_daemon.service.log_lines import render
from tests.support.daemon import wait_until


def config(log_format="json", **vision):
    queues = {"research.vision": vision, "research.speech": {"guaranteed": {"gpu": 2}}}
    partition = {"grace": 0, "quota_preemption_delay": 0, "queues": queues}
    return {"daemon": {"log_format": log_format}, "partitions": {"default": partition}}


def fill(daemon):
    wire = daemon.connect()
    wire.call("subscribe")
    wire.call("put_node", node="n1", resources={"gpu": 2})
    wire.ask("low {0} <red>", 2, {"gpu": 1}, queue="research.vision")
    wire.event(type="evaluation")
    return wire


def lines(daemon, word):
    """Those that hold the word, once the daemon has written all that it will."""
    assert daemon.stop() == 0
    return [line for line in daemon.log().splitlines() if word in line]


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_each_victim_has_a_line(start_daemon, log_format):
    wire = fill(daemon := start_daemon(config(log_format)))
    wire.ask("urgent", 1, {"gpu": 2}, queue="research.speech")
    victims = wire.event(type="preemption")["victims"]
    found = lines(daemon, "preempt")
    assert len(found) == len(victims) == 2
    for line, victim in zip(found, victims, strict=True):
        expected = {
            "reason": "reclaim",
            "asker_job": "urgent",
            "asker_instance": "main/0",
            "asker_queue": "research.speech",
            "victim_job": "low {0} <red>",
            "victim_allocation": victim["allocation"],
            "victim_resources": {"gpu": 1},
            "victim_node": "n1",
            "victim_queue": "research.vision",
        }
        if log_format == "json":
            assert expected.items() <= json.loads(line).items()
        else:
            expected |= {"victim_job": "'low {0} <red>'", "victim_resources": "gpu=1"}
            assert line.endswith(" ".join(f"{key}={value}" for key, value in expected.items()))


def test_a_quota_cut_has_a_line(start_daemon):
    wire = fill(daemon := start_daemon(config()))
    daemon.configure(config(max={"gpu": 1}, guaranteed={"gpu": 1}))
    wire.call("reload")
    wire.event(type="preemption")
    (cut,) = map(json.loads, lines(daemon, "quota cut"))
    figures = {"max": {"gpu": 1}, "guaranteed": {"gpu": 1}, "allocated": {"gpu": 2}, "preemptable": {"gpu": 1}}
    assert (figures | {"queue": "research.vision", "victims": 1}).items() <= cut.items()


def test_a_cut_with_no_lawful_victim_says_so_once(start_daemon):
    wire = fill(daemon := start_daemon(config(preemptible=False)))
    daemon.configure(config(max={"gpu": 1}, preemptible=False))
    wire.call("reload")
    wait_until(lambda: "no lawful victim" in daemon.log())
    for number in range(5):
        wire.call("put_node", node=f"more{number}", resources={"gpu": 1})
        wire.ask(f"other{number}", 1, {"gpu": 1}, queue="research.speech")
        wire.call("cancel", job=f"other{number}")
    assert len(lines(daemon, "quota")) == 1


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_a_value_cannot_forge_a_line(log_format):
    line = render(log_format, 0, "INFO", "message", {"job": "a\nb\x1b[2J", "resources": {"c\rd": 1}})
    assert line.endswith("\n") and line[:-1].isprintable()
