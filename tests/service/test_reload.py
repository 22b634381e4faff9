import signal

import pytest

from makeway_protocol.errors import Conflict, Invalid, NotFound
from tests.support.daemon import wait_until

TWO = {"partitions": {"default": {}, "other": {"queues": {"used": {}}}}}


def queues(wire, partition="default"):
    return {queue["queue"]: queue for queue in wire.call("list_queues", partition=partition)["queues"]}


def test_a_bad_reload_changes_nothing_in_any_partition(start_daemon):
    daemon = start_daemon(TWO)
    wire, changed = daemon.connect(), {"default": {"queues": {"default": {}, "new": {}}}, "third": {}}
    wire.ask("waiting", partition="other", queue="used")
    workers = daemon.workers()
    for kind, message, config in [
        (Conflict, "partition other: .*used", {"partitions": changed | {"other": {}}}),
        (Conflict, "partition other: .*unfinished jobs", {"partitions": changed}),
        (Invalid, "did you mean 'grace'", {"partitions": changed | {"other": {"grase": 1}}}),
        (Conflict, "takes a restart", TWO | {"daemon": {"listen": ["tcp:127.0.0.1:0"]}}),
    ]:
        daemon.configure(config)
        for dry_run in (True, False):
            with pytest.raises(kind, match=message):
                wire.call("reload", dry_run=dry_run)
    assert "new" not in queues(wire)
    assert daemon.workers() == workers
    assert not list(daemon.state_dir.rglob("third*"))


def test_partitions_come_and_go(start_daemon):
    daemon = start_daemon(TWO)
    wire, only_other = daemon.connect(), daemon.connect()
    wire.call("subscribe")
    only_other.call("subscribe", partition="other")
    daemon.configure({"partitions": {"default": {}, "third": {}}})
    assert wire.call("reload")["changes"] == ["- partitions.other.queues.used = {}", "+ partitions.third = {}"]
    assert wire.event(partition="third")["seq"] == 1
    assert only_other.notification("subscription_ended")[0] == "not_found"
    assert set(daemon.workers()) == {"default", "third"}
    with pytest.raises(NotFound):
        queues(wire, "other")
    daemon.configure(TWO)
    wire.call("reload")
    assert wire.call("put_node", partition="other", node="n")["seq"] + 1 == wire.event(partition="other")["seq"] == 2


def test_sighup_reloads_and_a_bad_file_is_only_logged(daemon):
    wire = daemon.connect()
    daemon.config_path.write_text("[daemon")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "the config was not reloaded" in daemon.log())
    daemon.configure({"partitions": {"default": {"queues": {"new": {}}}}})
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "new" in queues(wire))


def test_a_dry_run_forecasts_a_cut_and_makes_none(daemon):
    wire = daemon.connect()
    wire.call("put_node", node="n", resources={"cpu": 4})
    wire.ask("big", 4)
    seq = wire.call("get_job", job="big")["seq"]
    cut = {"max": {"cpu": 1}, "quota_preemption_delay": 60}
    daemon.configure({"partitions": {"default": {"queues": {"default": cut}}}})
    result = wire.call("reload", dry_run=True)
    assert "+ partitions.default.queues.default.max.cpu = 1" in result["changes"]
    assert [(one["job"], one["what"], one["count"], round(one["after"])) for one in result["forecast"]] == [
        ("big", "quota", 3, 60)
    ]
    assert wire.call("get_job", job="big")["seq"] == seq
    assert queues(wire)["default"]["max"] == {}


def test_a_reload_of_the_same_file_lets_a_barred_job_reclaim_again_and_a_restart_does_not(start_daemon):
    shares = {"ours": {"guaranteed": {"cpu": 2}}, "theirs": {}}
    daemon = start_daemon({"partitions": {"default": {"grace": 0, "queues": shares}}})
    wire = daemon.connect()

    def run(job, queue, **fields):
        wire.call("ask", job=job, queue=queue, tasks=[{"resources": {"cpu": 1}} | fields.pop("task", {})], **fields)
        wait_until(lambda: wire.call("get_job", job=job)["allocations"])

    for node in ("a", "b"):
        wire.call("put_node", node=node, resources={"cpu": 1})
        run(f"borrower-{node}", "theirs", task={"required_node": node})
    run("barred", "ours", priority=10)
    [allocation] = wire.call("get_job", job="barred")["allocations"]
    run("urgent", "ours", priority=90, task={"required_node": allocation["node"]})
    wire = daemon.restart().connect()
    assert wire.call("why", job="barred")["blocked"]["main"]["preemption"]["protected"]["not_entitled"] == 1
    assert wire.call("reload")["changes"] == []
    wait_until(lambda: wire.call("get_job", job="barred")["allocations"])
