"""A store written in format version 1 must stay readable.

`python -m tests.store.test_format` writes the fixture of the current version. Once a version is released its fixture
stays as it is, and a change of format takes a new version.
"""

import hashlib
import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from makeway_daemon.store import open_store
from makeway_daemon.store.interface import Token
from makeway_daemon.store.sqlite_files import FORMAT_VERSION
from tests.support.daemon import Daemon, wait_until

FIXTURES = Path(__file__).parent.parent / "fixtures"
CENTURY = "5200w"
CONFIG = {
    "daemon": {"job_retention": CENTURY, "event_retention": CENTURY, "metrics_interval": CENTURY},
    "partitions": {"default": {"grace": CENTURY, "reserve_after": "never", "queues": {"a": {}, "b.c": {}}}},
}
TOKEN = "mkw_fixture_not-a-secret"
LAUNCH = {"command": ["echo", "kept"], "environment": {"A": "1"}}


def jobs_of(wire):
    jobs = [wire.call("get_job", job=row["job"]) for row in wire.call("list_jobs")["jobs"]]
    return {
        job["job"]: {
            "state": job["state"],
            "holds": [held["node"] for held in job["holds"]],
            "allocations": [[one["allocation"], one["node"], one.get("reason")] for one in job["allocations"]],
        }
        for job in jobs
    }


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_this_version_is_recovered(new_daemon, version):
    daemon, fixture = new_daemon(CONFIG), FIXTURES / f"store-v{version}"
    shutil.copytree(fixture / "state", daemon.state_dir)
    expected = json.loads((fixture / "expected.json").read_text())
    wire = daemon.start().connect(token=TOKEN)
    assert jobs_of(wire) == expected["jobs"]
    launched = expected["jobs"]["launched"]["allocations"][0][0]
    assert wire.call("get_launch", allocation=launched)["launch"] == LAUNCH
    assert wire.call("cancel", job="cancelled", request_id="once") == expected["receipt"]
    assert wire.ask("new", queue="a")["seq"] > expected["receipt"]["seq"]


def fill(daemon):
    """Leaves some of the state in a snapshot, and some in the batches after it."""
    daemon.configure(CONFIG | {"daemon": CONFIG["daemon"] | {"event_retention": 0}})
    token = Token("fixture", hashlib.sha256(TOKEN.encode()).digest(), 0, "fixture", admin=True)
    open_store(str(daemon.state_dir)).tokens.add(token)
    wire = daemon.start().connect(token=TOKEN)
    wire.call("put_node", node="gpus", resources={"gpu": 2, "cpu": 2}, labels={"zone": "a"})
    wire.call("put_node", node="agent", resources={"memory": "4Gi"}, agent="*")
    wire.ask("gang", 2, {"gpu": 0.5}, queue="a", priority=10, min_available=2)
    wire.call("ask", job="launched", queue="b.c", tasks=[{"resources": {"memory": "1Gi"}, "launch": LAUNCH}])
    wire.ask("blocked", 1, {"gpu": 8}, queue="b.c")
    wire.ask("cancelled", queue="a")
    seq = wire.call("why", job="cancelled")["seq"]
    wait_until(lambda: wire.call("status")["partitions"][0]["oldest_seq"] > seq)
    daemon.configure(CONFIG)
    wire.call("reload")
    wire.ask("urgent", 1, {"gpu": 2}, queue="a", priority=90)
    receipt = wire.call("cancel", job="cancelled", request_id="once")
    return {"jobs": jobs_of(wire), "receipt": receipt}


if __name__ == "__main__":
    fixture = FIXTURES / f"store-v{FORMAT_VERSION}"
    with tempfile.TemporaryDirectory() as folder, closing(Daemon(folder)) as source:
        expected = fill(source)
        shutil.rmtree(fixture, ignore_errors=True)
        fixture.mkdir(parents=True)
        source.run("backup", fixture / "state", check=True)
    (fixture / "expected.json").write_text(json.dumps(expected) + "\n")
