"""Who gets an answer over HTTP."""

import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from makeway_daemon.config import parse_config
from makeway_daemon.core.access import Caller
from makeway_daemon.service import sign_ins
from makeway_protocol.errors import Conflict, Forbidden, Invalid
from tests.support.certificates import make_certificate
from tests.support.daemon import wait_until
from tests.support.web import HTTP, fetch, origin, sign_in


def connect(daemon):
    return socket.create_connection(("127.0.0.1", urlsplit(origin(daemon)).port), timeout=60)


def test_without_signing_in_only_metrics_and_health_answer(site):
    for path in (
        "/",
        "/app.js",
        "/style.css",
        "/view/overview",
        "/view/job?job=x",
        "/sign-in",
        "/sign-in?code=x",
        "/x",
    ):
        answer = fetch(origin(site) + path)
        assert (answer.status, "makeway dashboard" in answer.text) == (403, True), path
    assert [fetch(origin(site) + path).status for path in ("/metrics", "/healthz")] == [200, 200]
    assert fetch(origin(site) + "/metrics", method="POST").status == 405


def test_a_link_works_once_and_both_halves_of_the_pass_are_needed(site):
    link = site.run("dashboard", check=True).stdout.strip()
    assert fetch(link, method="HEAD").status == 403
    headers, view = sign_in(link), origin(site) + "/view/overview"
    assert fetch(link).status == 403
    answer = fetch(view, headers)
    assert (answer.status, "n1" in answer.text) == (200, True)
    assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
    assert [fetch(view, {name: value}).status for name, value in headers.items()] == [403, 403]
    # Whatever else listens on this host is sent the cookie, so the page that it opens must hold nothing.
    shell = fetch(origin(site) + "/", {"Cookie": headers["Cookie"]})
    assert (shell.status, 'data-key=""' in shell.text) == (200, True)
    secrets = [link.partition("=")[2], headers["Cookie"].partition("=")[2], headers["Makeway-Key"]]
    assert not any(secret in site.log() for secret in secrets)


def test_links_and_passes_expire_and_one_user_cannot_crowd_out_another(monkeypatch):
    now = [0]
    monkeypatch.setattr(sign_ins.time, "monotonic", lambda: now[0])
    desk = sign_ins.SignIns()
    desk.origin = "http://localhost:1"
    kept, late, crowded, *_ = (
        desk.new_link(Caller(user), None).url.partition("=")[2] for user in ["one", "one", *["two"] * 100]
    )
    assert desk.redeem(crowded) is None
    cookie, key = desk.redeem(kept)
    now[0] = sign_ins.LINK_SECONDS
    assert desk.redeem(late) is None
    assert desk.by_cookie(cookie) == desk.by_key(key) == ("one", None)
    now[0] = sign_ins.PASS_SECONDS
    assert desk.by_cookie(cookie) is desk.by_key(key) is None


def test_a_foreign_name_for_loopback_is_refused(site):
    statuses = {"localhost:9": 200, "[::1]:9": 200, "127.0.0.1": 200, "example.org": 421, "localhost.example.org": 421}
    assert {host: fetch(origin(site) + "/metrics", {"Host": host}).status for host in statuses} == statuses


def test_a_pass_ends_with_its_token_and_a_node_gets_none(start_daemon):
    daemon = start_daemon({"daemon": HTTP | {"listen": ["tcp:127.0.0.1:0"]}})
    with pytest.raises(Forbidden):
        daemon.connect(daemon.listening("tcp"), daemon.token("--node", "n1")).call("dashboard")
    token = daemon.token("--user", "viewer")
    headers = sign_in(daemon.connect(daemon.listening("tcp"), token).call("dashboard")["url"])
    assert fetch(origin(daemon) + "/view/jobs", headers).status == 200
    daemon.run("token", "revoke", token.split("_")[1], check=True)
    assert fetch(origin(daemon) + "/view/jobs", headers).status == 403


def test_tls_follows_a_reloaded_certificate(start_daemon, tmp_path):
    files = make_certificate(tmp_path)
    daemon, ca = start_daemon({"daemon": files | {"http": "tls:127.0.0.1:0"}}), files["tls_certificate"]
    link = daemon.connect().call("dashboard")["url"]
    assert link.startswith("https://")
    assert {"Secure", "HttpOnly"} <= set(fetch(link, ca=ca).headers["Set-Cookie"].split("; "))
    make_certificate(tmp_path)
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        fetch(origin(daemon) + "/healthz", ca=ca)
    daemon.connect().call("reload")
    assert fetch(origin(daemon) + "/healthz", ca=ca).text == "ok\n"


@pytest.mark.parametrize(
    ("http", "complaint"),
    [("0.0.0.0:7421", "needs TLS"), ("7421", "HOST:PORT"), ("http://localhost:1", "HOST:PORT"), (7421, "a string")],
)
def test_a_bad_address_is_refused(http, complaint):
    with pytest.raises(Invalid, match=rf"daemon\.http .*{complaint}"):
        parse_config({"daemon": {"http": http}})


def test_without_http_there_is_no_link_and_no_web_library(daemon):
    with pytest.raises(Conflict, match=r"set daemon\.http"):
        daemon.connect().call("dashboard")
    daemon.configure({"daemon": HTTP})
    with pytest.raises(Conflict, match=r"daemon\.http has changed"):
        daemon.connect().call("reload")
    code = "import sys, makeway_daemon.service.front; print({'hypercorn', 'starlette', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_bad_requests_are_told_what_is_wrong(site):
    headers = sign_in(site.wire.call("dashboard")["url"])
    for path, status, words in [
        ("/view/jobs?offset=-1", 400, "offset is"),
        ("/view/jobs?state=asleep", 400, "expected"),
        ("/view/jobs?colour=red", 400, "unknown key"),
        ("/view/job?job=%00", 400, "control characters"),
        ("/view/jobs?partition=sprae", 404, "did you mean 'spare'"),
        ("/view/shell", 404, "no page"),
        ("/../site.py", 404, "no such page"),
        ("/view/job?job=none", 200, "There is no job"),
        ("/view/job", 200, "expected a string"),
        ("/view/jobs?queue=none", 200, "There is no queue"),
        ("/view/events?type=none", 200, "Types has"),
        ("/view/events?before=1&offset=99", 200, "No such events"),
        ("/view/overview?partition=spare&resource=none", 200, "No nodes yet"),
    ]:
        answer = fetch(origin(site) + path, headers)
        assert (answer.status, words in answer.text) == (status, True), (path, answer.text)


def test_garbage_and_idle_clients_neither_harm_the_daemon_nor_hold_up_its_stop(start_daemon):
    daemon = start_daemon({"daemon": HTTP | {"max_user_connections": 3}})
    with connect(daemon) as client:
        client.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 400")
    wait_until(lambda: fetch(origin(daemon) + "/healthz").status == 200)
    with connect(daemon), connect(daemon), connect(daemon) as third, connect(daemon) as one_too_many:
        assert one_too_many.recv(1) == b""
        third.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n")
        assert daemon.stop() == 0
    assert "ERROR" not in daemon.log()
