import pytest

from makeway_daemon.store import open_store


@pytest.fixture(params=["sqlite"])
def store(request):
    """An empty store of each kind. Another kind adds its name here, and a fixture NAME_store."""
    with (store := request.getfixturevalue(f"{request.param}_store")).claim():
        yield store


@pytest.fixture
def sqlite_store(tmp_path):
    return open_store(str(tmp_path / "state"))
