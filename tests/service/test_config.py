from pathlib import Path

import pytest

from makeway_daemon.config import difference, load_config, parse_config
from makeway_protocol.errors import Invalid, LimitExceeded

EXAMPLE = Path(__file__).parents[2] / "config.toml"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"deamon": {}}, "unknown key 'deamon'; did you mean 'daemon'"),
        ({"daemon": {"state_dri": "x"}}, "did you mean 'state_dir'"),
        ({"daemon": {"listen": "unix:/x"}}, "daemon.listen is 'unix:/x': expected a list"),
        ({"daemon": {"listen": ["/x"]}}, "daemon.listen is '/x': expected \"unix:PATH\""),
        ({"daemon": {"listen": ["tcp:0.0.0.0:7420"]}}, "needs TLS: set daemon.tls_certificate and daemon.tls_key"),
        ({"daemon": {"listen": ["tls:127.0.0.1:1"], "tls_certificate": "c"}}, "needs TLS: set daemon.tls_key"),
        ({"daemon": {"metrics_interval": 0}}, "daemon.metrics_interval is 0: expected at least"),
        ({"daemon": {"job_retention": float("nan")}}, "daemon.job_retention is nan"),
        ({"daemon": {"event_retention_size": "4m"}}, "daemon.event_retention_size is '4m'"),
        ({"partitions": {"../up": {}}}, "partitions has '../up'"),
        ({"partitions": {"p": {"priority_gap": 0}}}, "partitions.p.priority_gap is 0"),
    ],
)
def test_a_wrong_key_is_named(data, message):
    with pytest.raises(Invalid) as refusal:
        parse_config(data)
    assert message in refusal.value.message


def test_a_file_with_a_bom_and_crlf_reads_the_same(tmp_path):
    (tmp_path / "saved.toml").write_bytes(b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b"\r\n"))
    assert load_config(tmp_path / "saved.toml") == load_config(EXAMPLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"[daemon", "not valid TOML"), ("[daemon]".encode("utf-16"), "not UTF-8"), (b"a = " + b"[" * 5000, "nested")],
    ids=["cut short", "utf-16", "deep"],
)
def test_a_file_that_is_not_toml(tmp_path, content, message):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(Invalid, match=f"c.toml is {message}"):
        load_config(tmp_path / "c.toml")


def test_a_file_without_end_is_refused():
    with pytest.raises(LimitExceeded, match="too large"):
        load_config("/dev/zero")


def test_paths_start_at_the_folder_of_the_file(tmp_path):
    (tmp_path / "c.toml").write_text('[daemon]\nstate_dir = "state"\nlisten = ["unix:s.sock"]')
    daemon = load_config(tmp_path / "c.toml").daemon
    assert (daemon.state_dir, daemon.listen[0].location) == (f"{tmp_path}/state", f"{tmp_path}/s.sock")


def test_the_difference_has_a_line_for_each_key():
    old = parse_config({"partitions": {"p": {"queues": {"a.b": {"max": {"gpu": 4}}, "gone": {}}}}})
    new = parse_config({"partitions": {"p": {"queues": {"a.b": {"max": {"gpu": 2}, "fence": True}}}}})
    assert difference(old, old) == []
    assert difference(old, new) == [
        '~ partitions.p.queues."a.b".max.gpu: 4 -> 2',
        '+ partitions.p.queues."a.b".fence = true',
        "- partitions.p.queues.gone = {}",
    ]


def test_check_config(new_daemon):
    daemon = new_daemon({"partitions": {"default": {"grase": 1}}})
    good, bad = daemon.run("check-config", EXAMPLE), daemon.run("check-config")
    assert good.returncode == 0 and "research.vision" in good.stdout
    assert bad.returncode == 1 and "did you mean 'grace'" in bad.stderr and "Traceback" not in bad.stderr
