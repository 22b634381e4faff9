import os
import shutil

import pytest

from tests.support.web import HTTP

QUEUES = {
    "default": {},
    "research": {"guaranteed": {"gpu": 4}, "max": {"gpu": 6}},
    "research.vision": {},
}


@pytest.fixture(scope="session")
def program():
    """`program(name)` is its path. Without it the test is skipped, except in CI."""

    def find(name):
        if (path := shutil.which(name)) is None:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def site(start_daemon):
    """A daemon that serves HTTP, with one node of eight GPUs. `site.wire` is connected to it."""
    daemon = start_daemon({"daemon": HTTP, "partitions": {"default": {"queues": QUEUES}, "spare": {}}})
    daemon.wire = daemon.connect()
    daemon.wire.call("put_node", node="n1", resources={"cpu": 8, "gpu": 8})
    return daemon
