"""/metrics, /healthz and the alert rules, with Prometheus's own tools."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from tests.support.daemon import wait_until
from tests.support.web import HTTP, fetch, origin

ROOT = Path(__file__).parents[2]
RULES = ROOT / "packaging/prometheus-alerts.yml"


def scrape(daemon):
    """Values by name and labels. The label `partition` is left out where it is "default"."""
    return {
        (
            sample.name,
            *(value for label, value in sorted(sample.labels.items()) if (label, value) != ("partition", "default")),
        ): sample.value
        for family in text_string_to_metric_families(fetch(origin(daemon) + "/metrics").text)
        for sample in family.samples
    }


def contend(wire):
    wire.ask("low", 8, {"gpu": 1})
    wire.call("list_queues")
    wire.ask("owed", 1, {"gpu": 2}, queue="research.vision")
    wire.ask("huge", 3, {"gpu": 8}, queue="research.vision")
    wire.call("why", job="huge")


def test_metrics_are_those_of_the_metrics_event(site):
    contend(site.wire)
    site.config_path.write_text(site.config_path.read_text().replace('"http"', '"metrics_interval" = 0.2, "http"'))
    site.wire.call("reload")
    site.wire.call("subscribe", partition="default", types=["metrics"])
    summary, values = site.wire.next_event()["summary"], scrape(site)
    assert values["makeway_used", "gpu"] == summary["used"]["gpu"] == 8
    assert values["makeway_evictions_total", "reclaim"] == summary["evictions"]["reclaim"] == 2
    assert values["makeway_evictions_total", "priority"] == 0
    assert values["makeway_pending_instances", "quota"] == summary["pending"]["quota"] == 3
    assert [values[f"makeway_queue_{what}", "research", "gpu"] for what in ("used", "guaranteed", "max")] == [0, 4, 6]
    assert ("makeway_queue_max", "default", "gpu") not in values
    assert values["makeway_wait_seconds_bucket", "+Inf"] == sum(summary["wait_seconds"]["counts"]) == 8
    for name in ("round_seconds", "commit_seconds"):
        assert values[f"makeway_{name}_count",] >= sum(summary[name]["counts"]) > 0


def test_no_label_grows_with_jobs_or_nodes(site):
    before = scrape(site)
    site.wire.call_all([("put_node", {"node": f"m{number}", "resources": {"cpu": 1}}) for number in range(20)])
    for number in range(40):
        site.wire.ask(f"job{number}", user=f"user{number}", resources={"cpu": 1, f"odd{number}": number % 2})
    after = wait_until(lambda: (values := scrape(site))["makeway_jobs",] == 40 and values)
    assert after.keys() == before.keys()


def test_promtool_accepts_the_metrics_and_the_rules_and_the_manual_lists_them(site, program):
    contend(site.wire)
    text = fetch(origin(site) + "/metrics").text
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    subprocess.run([program("promtool"), "check", "rules", RULES], check=True)
    subprocess.run([program("promtool"), "test", "rules", Path(__file__).with_name("alerts.yml")], check=True)
    assert set(re.findall(r"makeway_\w+", RULES.read_text())) <= set(re.findall(r"^makeway_\w+", text, re.MULTILINE))
    manual = (ROOT / "docs/monitoring.md").read_text()
    names = re.findall(r"# TYPE makeway_(\w+)", text) + re.findall(r"alert: (\w+)", RULES.read_text())
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_prometheus_scrapes_the_daemon(site, program, tmp_path):
    contend(site.wire)
    job = {"job_name": "makeway", "static_configs": [{"targets": [urlsplit(origin(site)).netloc]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job], "rule_files": [str(RULES)]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with (log := tmp_path / "log").open("w") as output:
        server = subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], cwd=tmp_path, stderr=output)
    try:
        wait_until(lambda: "Server is ready" in log.read_text(), "Prometheus to start")
        address = re.search(r"Listening on.* address=(127\.0\.0\.1:\d+)", log.read_text())[1]

        def query(expression):
            answer = json.loads(fetch(f"http://{address}/api/v1/query?query={expression}").text)
            return [series["value"][1] for series in answer["data"]["result"]]

        assert wait_until(lambda: query("up"), "a scrape") == ["1"]
        assert query("sum(makeway_evictions_total)") == ["2"]
        assert query("makeway_queue_guaranteed") == ["4"]
    finally:
        server.kill()
        server.wait()


def test_health_fails_while_a_partition_is_stuck(new_daemon):
    impatient = "import makeway.cli, makeway_daemon.service.partition as p; p._UNHEALTHY_AFTER = 2; makeway.cli.main()"
    daemon = new_daemon({"daemon": HTTP, "partitions": {"default": {}, "spare": {}}})
    daemon.start([sys.executable, "-c", impatient])
    health = origin(daemon) + "/healthz"
    os.kill(worker := daemon.workers()["spare"], signal.SIGSTOP)
    wait_until(lambda: fetch(health)[::2] == (503, "partition spare is not working\n"))
    values = scrape(daemon)
    assert (values["makeway_partition_up", "spare"], ("makeway_jobs", "spare") in values) == (0, False)
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: fetch(health).status == 200)
    wait_until(lambda: scrape(daemon)["makeway_partition_restarts_total", "spare"] == 1)
