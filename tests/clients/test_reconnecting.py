"""Restarts, lost replies, tokens and TLS."""

import contextlib
import json
import select
import shutil
import socket
import subprocess
import threading

import msgpack
import pytest

import makeway
from tests.support.daemon import MAKEWAY, wait_until


@contextlib.contextmanager
def relay(daemon, rewrite):
    """An address that leads to `daemon`. `rewrite(message)` gives the messages to pass back, or None to hang up."""

    def carry(near):
        unpacker = msgpack.Unpacker()
        with near, daemon.connect().socket as far, contextlib.suppress(OSError):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(2**16):
                if source is near:
                    far.sendall(data)
                    continue
                unpacker.feed(data)
                for message in unpacker:
                    if (messages := rewrite(message)) is None:
                        return
                    near.sendall(b"".join(map(msgpack.packb, messages)))

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=carry, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(str(daemon.folder / "relay"), family=socket.AF_UNIX) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"unix:{daemon.folder / 'relay'}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_request_whose_reply_was_lost_does_not_act_twice(daemon):
    replies = []

    def lose_every_other(message):
        replies.append(message)
        return None if len(replies) % 2 else [message]

    with relay(daemon, lose_every_other) as address, makeway.Client(address) as client:
        client.put_node("n1", {"cpu": 1})
        client.ask("one-by-one", count=3, resources={"cpu": 1}, must_be_new=True)
        client.get_job("one-by-one")
        client.release("one-by-one")
        assert client.get_job("one-by-one").finished == 1
        client.remove_node("n1")
    assert len(replies) == 12


def test_what_a_newer_daemon_adds_is_ignored(daemon):
    def from_the_future(message):
        for event in message[2] if message[:2] == [2, "events"] else ():
            event["novelty"] = 1
            if event.get("node") == "n2":
                event["type"] = "novelty"
        return [[2, "novelty", [1]], message]

    with relay(daemon, from_the_future) as address, makeway.Client(address) as client:
        seqs = [client.put_node(f"n{number}", {"cpu": 1}).seq for number in (1, 2, 3)]
        stream = client.events(after=0, types=["node_put"], follow=False)
        assert [event.node for event in stream] == ["n1", "n3"]
        assert stream.cursor["default"] >= seqs[-1]


def test_a_stream_reports_a_gap_and_a_job_catches_up_after_one(daemon):
    def too_late(message):
        return [[2, "subscription_ended", ["gap", "gone", {}]] if message[:2] == [2, "events"] else message]

    with relay(daemon, too_late) as address, makeway.Client(address) as client:
        client.put_node("n1", {"cpu": 1})
        with pytest.raises(makeway.Gap):
            next(client.events(after=0))
        with client.job("slow", resources={"cpu": 1}, priority=1) as job:
            job.wait_placed(60)
            client.ask("urgent", resources={"cpu": 1})
            assert job.wait_preempted(60).by == "urgent"


def test_requests_streams_jobs_and_tail_carry_on_through_a_crash(daemon):
    command = [*MAKEWAY, "tail", "--all", "--json"]
    with (
        makeway.Client(f"unix:{daemon.folder}/nothing,{daemon.address}") as client,
        client.events(after=0) as stream,
        client.job("steady", resources={"cpu": 1}, priority=1) as job,
        subprocess.Popen(command, env=daemon.environment, stdout=subprocess.PIPE) as tail,
    ):
        try:
            client.put_node("n1", {"cpu": 1})
            job.wait_placed(60)
            tailed, seen = [json.loads(tail.stdout.readline())["seq"]], [next(stream).seq]
            daemon.kill()
            assert not job.preempted()
            restart = threading.Thread(target=daemon.start)
            restart.start()
            last = client.ask("urgent", resources={"cpu": 1}).seq
            restart.join()
            assert job.wait_preempted(60).by == "urgent"
            while seen[-1] < last:
                seen.append(next(stream).seq)
                tailed.append(json.loads(tail.stdout.readline())["seq"])
            assert seen == tailed == list(range(1, last + 1))
        finally:
            tail.kill()


def test_a_request_gives_up_on_a_daemon_that_stays_away(daemon):
    with makeway.Client(daemon.address, timeout=2) as client:
        client.status()
        daemon.kill()
        with pytest.raises(makeway.Unreachable, match="makeway serve"):
            client.status()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_tokens_over_tcp_and_tls(new_daemon, monkeypatch):
    daemon = new_daemon()
    certificate, key, token_file = (str(daemon.folder / name) for name in ("cert.pem", "key.pem", "token"))
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    listen = ["tcp:127.0.0.1:0", "tls:127.0.0.1:0"]
    daemon.configure({"daemon": {"listen": listen, "tls_certificate": certificate, "tls_key": key}})
    tcp, tls = daemon.start().listening("tcp"), daemon.listening("tls")

    with pytest.raises(makeway.Unauthenticated, match="MAKEWAY_TOKEN"):
        makeway.Client(tcp).status()
    with pytest.raises(makeway.Unauthenticated):
        makeway.Client(tcp, token="wrong").status()
    with open(token_file, "w", encoding="utf-8-sig", newline="\r\n") as file:
        print(daemon.token("--user", "remote"), file=file)
    monkeypatch.setenv("MAKEWAY_TOKEN_FILE", token_file)
    with makeway.Client(tcp) as client:
        assert client.status().you.user == "remote"
    with pytest.raises(makeway.Unreachable, match="certificate is refused"):
        makeway.Client(tls).status()
    monkeypatch.setenv("MAKEWAY_CA", certificate)
    with makeway.Client(tls) as client:
        client.ask_many(makeway.Ask(f"{number:0200}", [makeway.Task()]) for number in range(3000))
        assert len(client.list_jobs().jobs) == 3000
        [token] = json.loads(daemon.run("token", "list", "--json").stdout)
        daemon.run("token", "revoke", token["id"], check=True)
        with pytest.raises(makeway.Unauthenticated):
            wait_until(lambda: not client.status())


@pytest.mark.parametrize("host", ["192.0.2.1", "scheduler.invalid", "127.0.0.1.invalid"])
def test_a_token_is_never_sent_in_the_clear_beyond_this_machine(host, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *_: pytest.fail("it tried to connect"))
    with pytest.raises(makeway.Invalid, match=f"expected 'tls:{host}:7420'"):
        makeway.Client(f"tcp:{host}:7420", token="secret").status()
