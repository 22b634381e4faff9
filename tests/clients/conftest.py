import shlex

import pytest
from click.testing import CliRunner

import makeway
from makeway.cli import main
from makeway.throwaway import throwaway_daemon

CONFIG = """
[partitions.default.queues.default]
[partitions.default.queues."research.vision"]
[partitions.default.queues.capped]
max = { gpu = 2 }
[partitions.default.queues.hasty]
grace = 0
[partitions.other]
"""


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in ("ADDRESS", "PARTITION", "TOKEN", "TOKEN_FILE", "CA"):
        monkeypatch.delenv(f"MAKEWAY_{name}", raising=False)


@pytest.fixture(scope="module")
def shared_daemon():
    """One daemon for a module, so its tests give their jobs different names."""
    with throwaway_daemon(CONFIG) as daemon:
        yield daemon


@pytest.fixture
def address(shared_daemon):
    """The shared daemon, with no nodes and no unfinished jobs."""
    yield shared_daemon.address
    for partition in ("default", "other"):
        with makeway.Client(shared_daemon.address, partition=partition) as client:
            unfinished = client.list_jobs(states=["pending", "running", "stopping"]).jobs
            client.pipeline(makeway.Cancel(job.job) for job in unfinished)
            for node in client.list_nodes().nodes:
                client.remove_node(node.node)


@pytest.fixture
def client(address):
    with makeway.Client(address) as client:
        yield client


@pytest.fixture
def cli(address):
    """Runs a command line, checks its exit status, and returns what it printed."""

    def run(line, status=0, stdin=None):
        result = CliRunner().invoke(main, shlex.split(line), stdin, {"MAKEWAY_ADDRESS": address}, False)
        assert result.exit_code == status, result.output
        return result.output

    return run
