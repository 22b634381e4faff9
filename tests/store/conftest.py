import pytest

from makeway_daemon.config import parse_config
from makeway_daemon.store import open_store


@pytest.fixture(params=["sqlite", "etcd"])
def store(request):
    """An empty store of each kind. Another kind adds its name here, and a fixture NAME_store."""
    with (store := request.getfixturevalue(f"{request.param}_store")).claim():
        yield store


@pytest.fixture
def sqlite_store(tmp_path):
    return open_store(str(tmp_path / "state"))


@pytest.fixture
def etcd_store(etcd, tmp_path):
    return open_store(str(tmp_path), parse_config({"daemon": {"store": etcd.url()}}).daemon.store)
