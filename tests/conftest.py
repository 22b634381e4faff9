import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.daemon import Daemon
from tests.support.etcd import EtcdCluster, Site, require_etcd


@pytest.fixture
def new_daemon():
    """`new_daemon(config)` gives a Daemon that is not started yet, and that ends with the test."""
    daemons = []

    def make(config=None):
        # Not under tmp_path: a socket's path is limited to about 100 bytes, and other users must be able to reach it.
        folder = Path(tempfile.mkdtemp(prefix="makeway-"))
        folder.chmod(0o755)
        daemons.append(Daemon(folder, config))
        return daemons[-1]

    yield make
    for daemon in daemons:
        daemon.close()
        shutil.rmtree(daemon.folder)


@pytest.fixture
def start_daemon(new_daemon):
    """`start_daemon(config)` gives a running Daemon. `config` is config.toml as a dict."""
    return lambda config=None: new_daemon(config).start()


@pytest.fixture
def daemon(start_daemon):
    """A running Daemon with default settings."""
    return start_daemon()


@pytest.fixture(scope="session")
def _etcd_cluster(tmp_path_factory):
    require_etcd()
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster


@pytest.fixture
def etcd(_etcd_cluster):
    """Three members, all serving, whatever the last test did to them."""
    _etcd_cluster.restore()
    return _etcd_cluster


@pytest.fixture
def new_site(new_daemon, etcd):
    """`new_site(config)` gives a Site with a store of its own and no daemons yet."""
    return lambda config=None: Site(new_daemon, etcd.url(), config)
