"""The keys that name an etcd, its TLS and passwords, its upkeep, and moving a store there and back."""

import pytest

from makeway_daemon.config import parse_config
from makeway_daemon.service.shared.shared_config import within_quota
from makeway_protocol.errors import Gap, Invalid
from tests.support.certificates import make_certificate
from tests.support.daemon import wait_until
from tests.support.etcd import EtcdCluster, require_etcd

PASSWORD = "correct horse"


def settings(**keys):
    return parse_config({"daemon": keys}).daemon.store


def test_tls_is_the_default_beyond_loopback():
    local, remote = settings(store="etcd://127.0.0.1,[::1]:2380"), settings(store="etcd://a.example:1,b.example/site")
    assert (str(local), local.tls) == ("etcd://127.0.0.1:2379,[::1]:2380/makeway", False)
    assert (str(remote), remote.tls) == ("etcd://a.example:1,b.example:2379/site", True)
    assert not settings(store="etcd://a.example", store_tls=False).tls


@pytest.mark.parametrize(
    ("keys", "field"),
    [
        ({"store": "http://localhost:2379"}, "store"),
        ({"store": "etcd://localhost:99999"}, "store"),
        ({"store": "etcd://[:::]:1"}, "store"),
        ({"store": "etcd://localhost/a/b"}, "store"),
        ({"store": f"etcd://me:{PASSWORD}@localhost"}, "store"),
        ({"store_user": "me"}, "store_password_file"),
        ({"store_key": "key.pem"}, "store_certificate"),
        ({"store_ca": "ca.pem", "store_tls": False}, "store_tls"),
        ({"store_quota": 1}, "store_quota"),
        ({"leader_lease": 0}, "leader_lease"),
        ({"advertise": "here"}, "advertise"),
    ],
)
def test_a_bad_key_is_named(keys, field):
    with pytest.raises(Invalid) as refusal:
        settings(**{"store": "etcd://localhost"} | keys)
    assert refusal.value.details["field"] == f"daemon.{field}"
    assert PASSWORD not in refusal.value.message


def test_retention_stays_within_the_quota():
    config = parse_config({"daemon": {"store": "etcd://localhost"}, "partitions": {name: {} for name in "abcd"}})
    assert within_quota(config).daemon.event_retention_size == 2**31 // 8 // 4


def test_a_daemon_on_sqlite_loads_no_http_client(new_daemon):
    daemon = new_daemon()
    daemon.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    log = daemon.start().log()
    assert "sqlite_journal" in log
    assert "httpx" not in log


def test_tls_and_a_password(new_daemon, tmp_path):
    require_etcd()
    certificate, key = make_certificate(tmp_path).values()
    flags = ["--client-cert-auth", "--bcrypt-cost=4"]
    with EtcdCluster(tmp_path, 1, flags, (certificate, key)) as etcd:
        for name in ("root", "makeway"):
            etcd.post("auth/user/add", name=name, password=PASSWORD)
            etcd.post("auth/role/add", name=name)
            etcd.post("auth/user/grant", user=name, role=name)
        own_keys = {"permType": "READWRITE", "key": "L3NpdGUv", "range_end": "L3NpdGUw"}  # from /site/ to /site0
        etcd.post("auth/role/grant", name="makeway", perm=own_keys)
        assert "header" in etcd.post("auth/enable")
        keys = {"store": f"etcd://{etcd.endpoints[0]}/site", "store_ca": certificate, "store_user": "makeway"}
        keys |= {"store_certificate": certificate, "store_key": key, "store_password_file": "password"}
        daemon = new_daemon({"daemon": keys})
        (daemon.folder / "password").write_text(f"not {PASSWORD}")
        refused = daemon.run("serve")
        assert (refused.returncode, "authentication failed" in refused.stderr) == (1, True)
        (daemon.folder / "password").write_text(f"{PASSWORD}\r\n", "utf-8-sig")
        wire = daemon.start().connect()
        wire.ask("before")
        etcd.kill(0)  # it forgets who had signed in
        etcd.restore()
        assert wire.when_available("get_job", job="before")["state"] == "pending"
        assert PASSWORD not in refused.stderr + daemon.log() + daemon.run("status", "--json").stdout


def test_a_store_moves_to_etcd_and_back(new_daemon, etcd):
    local = {"daemon": {"event_retention_size": "64Ki", "listen": ["tcp:127.0.0.1:0"]}}
    shared = {"daemon": local["daemon"] | {"store": etcd.url()}}
    daemon = new_daemon(local).start()
    token, added = daemon.token("--user", "root", "--admin"), []

    def work_past_the_retention():
        wire = daemon.connect(daemon.listening("tcp"), token)
        assert wire.call("list_nodes", limit=0)["total"] == len(added)
        oldest = wire.call("status")["partitions"][0]["oldest_seq"]
        for _ in range(10):
            added.extend(names := [f"n{len(added) + number}" for number in range(100)])
            wire.call_all([("put_node", {"node": name, "resources": {"cpu": 1}}) for name in names])
        wait_until(lambda: wire.call("status")["partitions"][0]["oldest_seq"] > oldest, "trimming")
        return wire.ask(f"j{len(added)}")["seq"]

    def move(kind, config, seq):
        daemon.configure(shared)
        assert "in use" in daemon.run("move-store", "--to", kind).stderr
        assert daemon.stop() == 0
        daemon.run("move-store", "--to", kind, check=True)
        daemon.configure(local if config is shared else shared)
        assert "was moved" in daemon.run("serve").stderr
        daemon.configure(config)
        wire = daemon.start().connect()
        with pytest.raises(Gap):
            wire.call("subscribe", after={"default": 0})
        wire.call("subscribe", after={"default": seq - 50})
        assert wire.events_through(seq + 1)[-1]["type"] == "submitted"

    move("etcd", shared, work_past_the_retention())
    seq = work_past_the_retention()
    wait_until(lambda: "compacted" in etcd.post("kv/range", key=b"any", revision=1).get("message", ""), "compaction")
    copy = new_daemon(local)
    daemon.run("backup", copy.state_dir, check=True)
    move("sqlite", local, seq)
    for restored in (daemon, copy.start()):
        summary = restored.connect(restored.listening("tcp"), token).call("get_metrics")["summary"]
        assert (summary["capacity"], summary["allocations"]) == ({"cpu": 2000}, 2)
    assert copy.stop() == 0
    copy.configure({"daemon": {"store": etcd.url()}})
    assert "move-store" in copy.run("serve").stderr
    copy.token("--user", "guest")
    assert "already holds a store" in copy.run("move-store", "--to", "etcd").stderr
