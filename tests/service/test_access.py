"""Who gets in, and what each may do: as real Unix users, and with tokens over TLS."""

import contextlib
import grp
import json
import os
import pwd
import stat

import pytest

from makeway_protocol.errors import Forbidden, Invalid, Unauthenticated
from tests.support.certificates import make_certificate
from tests.support.daemon import files_under

FIRST, SECOND = "nobody", "daemon"
QUEUES = {
    "default": {},
    "system": {"system": True},
    "closed": {"submitters": [SECOND]},
    "generous": {"max_priority": 80, "allow_unpreemptible": True},
}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@pytest.fixture
def guarded(start_daemon, tmp_path):
    files = make_certificate(tmp_path)
    listen = {"listen": ["tls:127.0.0.1:0", "tcp:127.0.0.1:0"]}
    daemon = start_daemon({"daemon": files | listen, "partitions": {"default": {"queues": QUEUES}}})
    daemon.over_tls = lambda token=None: daemon.connect(daemon.listening("tls"), token, files["tls_certificate"])
    return daemon


def connect_as(daemon, user):
    """The kernel reports the effective user at the time of connecting."""
    os.seteuid(pwd.getpwnam(user).pw_uid)
    try:
        return daemon.connect()
    finally:
        os.seteuid(0)


@pytest.mark.parametrize("way", [pytest.param("unix", marks=needs_root), "tls"])
def test_what_users_may_and_may_not_do(guarded, way):
    first, second = (
        connect_as(guarded, user) if way == "unix" else guarded.over_tls(guarded.token("--user", user))
        for user in (FIRST, SECOND)
    )
    admin, task = guarded.connect(), {"resources": {"cpu": 1}}
    admin.call("put_node", node="n", resources={"cpu": 8}, agent="*")
    second.call("ask", job="theirs", queue="closed", tasks=[task | {"launch": {"command": ["secret"]}}])
    first.ask("mine", queue="generous", priority=80, preemptible=False)
    theirs = first.call("get_job", job="theirs")
    assert theirs["user"] == SECOND
    new = {"job": "new", "tasks": [task]}
    for method, params in [
        *((method, {"job": "theirs"}) for method in ("cancel", "release", "finish", "renew")),
        ("set_priority", {"job": "theirs", "priority": 1}),
        ("ask", {"job": "theirs", "tasks": [task | {"name": "more"}]}),
        ("get_launch", {"allocation": theirs["allocations"][0]["allocation"]}),
        *((method, {"node": "n"}) for method in ("put_node", "remove_node", "drain_node", "heartbeat")),
        ("reload", {}),
        ("reload", {"dry_run": True}),
        ("set_priority", {"job": "mine", "priority": 81}),
        *(("ask", new | fields) for fields in ({"priority": 51}, {"preemptible": False}, {"user": SECOND})),
        *((method, new | {"queue": queue}) for queue in ("system", "closed") for method in ("ask", "plan")),
        ("ask", new | {"tasks": [task | {"running_on": ["n"]}]}),
    ]:
        with pytest.raises(Forbidden):
            first.call(method, **params)
            pytest.fail(f"{method} {params} was allowed")
    history = first.history()
    assert history[-1]["seq"] == theirs["seq"] and "secret" not in str(history)
    first.call("cancel", job="mine")
    admin.call("cancel", job="theirs")


@needs_root
def test_admins_in_the_config_hold_for_open_connections(daemon):
    wire = connect_as(daemon, FIRST)
    for admins in ([FIRST], [SECOND], [f"@{grp.getgrgid(pwd.getpwnam(FIRST).pw_gid).gr_name}"], []):
        daemon.configure({"daemon": {"admins": admins}})
        daemon.connect().call("reload")
        assert wire.call("status")["you"] == {"user": FIRST, "admin": admins not in ([], [SECOND]), "node": None}


def test_a_node_token_is_good_for_that_node_only(guarded):
    guarded.connect().ask("job", resources={"gpu": 1})
    agent = guarded.over_tls(guarded.token("--node", "mine"))
    agent.call("put_node", node="mine", agent="*")
    agent.call("heartbeat", node="mine")
    agent.call("subscribe", node="mine")
    for method, params in [
        ("put_node", {"node": "other"}),
        ("subscribe", {"node": "other"}),
        ("subscribe", {}),
        ("ask", {"job": "new", "tasks": [{}]}),
        ("cancel", {"job": "job"}),
        ("reload", {}),
    ]:
        with pytest.raises(Forbidden):
            agent.call(method, **params)


def test_tcp_needs_a_token_even_on_loopback(guarded):
    token = guarded.token("--user", FIRST, "--admin")
    forged = token[:-1] + ("0" if token[-1] != "0" else "1")
    for connect in (guarded.over_tls, lambda token=None: guarded.connect(guarded.listening("tcp"), token)):
        for method, params in [("status", {}), ("put_node", {"node": "n"}), ("authenticate", {"token": forged})]:
            with pytest.raises(Unauthenticated):
                (wire := connect()).call(method, **params)
            assert wire.messages_until_closed()[0][1][0] == "unauthenticated"
        with pytest.raises(Invalid):
            connect().call("authenticate")
        assert connect(token).call("list_nodes")["total"] == 0
    plain = guarded.connect(guarded.listening("tls").replace("tls", "tcp"))
    plain.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert plain.messages_until_closed() == []
    secret = token.rpartition("_")[2][:-1]
    assert secret not in guarded.log() and "bug" not in guarded.log()
    assert not any(secret.encode() in content for content in files_under(guarded.state_dir).values())


def test_revoking_a_token_ends_its_connections(guarded):
    revoked, kept = guarded.token("--user", FIRST), guarded.token("--user", SECOND, "--group", "staff")
    ended, going = guarded.over_tls(revoked), guarded.over_tls(kept)
    listed = json.loads(guarded.run("token", "list", "--json").stdout)
    assert [(token["user"], token["groups"]) for token in listed] == [(FIRST, []), (SECOND, ["staff"])]
    assert guarded.run("token", "revoke", listed[0]["id"]).returncode == 0
    assert ended.messages_until_closed() == [("closing", ["unauthenticated", "the token has been revoked", {}])]
    with pytest.raises(Unauthenticated):
        guarded.over_tls(revoked)
    assert going.ask("still here")
    assert guarded.run("token", "revoke", listed[0]["id"]).returncode == 1


def test_much_data_passes_over_tls(guarded):
    wire = guarded.over_tls(guarded.token("--user", FIRST, "--admin"))
    wire.call("subscribe")
    for number in range(30):
        wire.call("put_node", node=f"n{number}", labels={f"label{n}": "x" * 4000 for n in range(40)})
    assert len(wire.call("list_nodes")["nodes"]) == 30
    assert wire.event(node="n29")["spec"]["labels"]["label39"] == "x" * 4000


@needs_root
def test_what_root_does_to_another_users_store_leaves_it_theirs(daemon):
    daemon.stop()
    uid = pwd.getpwnam(FIRST).pw_uid
    for path in [daemon.state_dir, *daemon.state_dir.rglob("*")]:
        os.chown(path, uid, -1)
    daemon.token("--user", SECOND)
    assert SECOND in daemon.run("token", "list", check=True).stdout
    daemon.run("backup", daemon.folder / "backup", check=True)
    assert {path.stat().st_uid for path in daemon.state_dir.rglob("*")} == {uid}


def test_state_files_are_private_and_the_socket_is_not(new_daemon):
    daemon = new_daemon().start(umask=0)
    daemon.run("token", "create", "--user", FIRST, umask=0, check=True)
    daemon.run("backup", backup := daemon.folder / "backup", umask=0, check=True)
    for path in [daemon.state_dir, *daemon.state_dir.rglob("*"), backup, *backup.rglob("*")]:
        with contextlib.suppress(FileNotFoundError):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    assert stat.S_IMODE((daemon.folder / "makeway.sock").stat().st_mode) == 0o666
