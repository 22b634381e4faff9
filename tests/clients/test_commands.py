import json
import re
from pathlib import Path

import msgspec
import pytest

from makeway.cli.table_of_commands import COMMANDS

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.toml"


def test_a_job_from_ask_to_release(cli):
    cli("nodes add n1 --cpu 8 --memory '32 GiB' --gpu 2 --label zone=a")
    assert re.search(r"main/0 +n1 +gpu\[0,1\] http:8080", cli("ask life --gpu 2 --memory 4GB --port http=8080 --wait"))
    assert re.search(r"life +default +\S+ +50 +running +1/1", cli("jobs"))
    assert "gpu 2/2" in cli("nodes")
    assert "life/main/0" in cli("nodes show n1")
    assert re.search(r"gpu +\[#{20}\] 100%", cli("status"))
    assert re.search(r"capped .* gpu=2", cli("queues"))
    assert "priority 7" in cli("priority life 7")
    assert "priority 7" in cli("jobs life")
    assert "finished" in cli("release life")
    assert "life" not in cli("jobs")
    assert "life" in cli("jobs --all")
    assert "GPU-HOURS" in cli("usage")
    assert "give it a new name" in cli("ask life --gpu 2 --memory 4GB --port http=8080")


def test_every_flag_reaches_the_job(cli, client):
    client.ask("before")
    cli(
        "ask flags -q research.vision -p 9 -n 2 --gang --cpu 500m --resource disk=3 --port a --constraint zone=a "
        "--prefer ssd --tolerate spot --node n9 --same rack --spread host --one-per-node --after before "
        "--time-limit 1h --retries 2 --no-requeue --no-preemptible --no-preempt --lease 5m --task w "
        "--task-priority 3 --task-min-available 1 --user someone --new"
    )
    job = json.loads(cli("jobs flags --json"))
    assert (job["queue"], job["priority"], job["user"]) == ("research.vision", 9, "someone")
    assert job["spec"] == {
        "min_available": 2,
        "preemptible": False,
        "may_preempt": False,
        "after": ["before"],
        "time_limit": 3600,
        "retries": 2,
        "requeue": False,
        "lease": 300,
        "same": "rack",
        "spread": "host",
        "one_per_node": True,
    }
    assert job["tasks"] == [
        {
            "name": "w",
            "count": 2,
            "resources": {"cpu": 0.5, "disk": 3},
            "priority": 3,
            "min_available": 1,
            "ports": {"a": 0},
            "constraints": ["zone=a"],
            "prefer": ["ssd"],
            "tolerations": ["spot"],
            "required_node": "n9",
        }
    ]
    assert "before" in cli("why flags")


def test_why_names_filters_shortages_holders_and_protections(cli):
    cli("nodes add a1 a2 --gpu 4 --label zone=a")
    cli("nodes add b1 --gpu 4 --label zone=b")
    cli("ask web --port http=8080 --node a1 --no-preemptible")
    cli("ask busy --gpu 2 --node a2 --priority 70")
    cli("ask stuck --task worker --gpu 4 --port http=8080 --constraint zone=a --priority 70")
    heading, *rest = cli("why stuck").splitlines()
    assert re.fullmatch(r"stuck/worker: 1 of 1 waiting( for \S+)?, 1st in line in default", heading)
    assert sorted(rest) == [
        "    gpu             1 node  needs 4, at most 2 free (a2)",
        "    port http=8080  1 node  held by web/main/0",
        "  3 nodes: 1 fails zone=a, 2 are full",
        "  preemption: no plan. Of 2 allocations there, 1 is not preemptible and 1 has priority 70 or more",
    ]


def test_why_explains_a_quota_and_a_gang(cli):
    cli("nodes add n1 --gpu 8")
    assert "capped uses 0 of a max of 2 gpu; this needs 3, which is 1 too many" in cli("ask over -q capped --gpu 3")
    assert "the gang needs 3 at once; there is room for at most 2" in cli("ask wide --gpu 4 -n 3 --gang")


def test_a_dry_run_foretells_the_preemption_that_why_then_recalls(cli):
    cli("nodes add n1 --gpu 1")
    cli("ask meek --gpu 1 -p 1")
    assert re.search(r"meek/main/0 +default +n1 +gpu=1 +priority +30s", cli("ask bold --gpu 1 --dry-run"))
    assert "would wait" in cli("ask bold --gpu 2 --dry-run", status=4)
    assert "preempted" not in cli("why meek")
    assert "victims are leaving" in cli("ask bold --gpu 1 --timeout 0", status=4)
    assert re.search(r"preempted .* by bold in default, rule priority: an allocation on n1", cli("why meek"))


def test_drain_and_undo(cli):
    cli("nodes add n1 --cpu 1")
    assert "draining" in cli("nodes drain n1 --deadline 1h")
    assert "1 is draining" in cli("ask kept-off --cpu 1")
    assert "ready, with 1 allocation" in cli("nodes drain n1 --undo")
    assert "it had 1 allocation" in cli("nodes remove n1")


def test_reload_shows_its_effect_first(cli, shared_daemon):
    cli("nodes add n1 --gpu 8")
    cli("ask hopeful -q capped --gpu 3")
    original = shared_daemon.config.read_text()
    shared_daemon.config.write_text(original.replace("gpu = 2", "gpu = 3"))
    assert re.search(r"at once +hopeful +capped +1 +start", cli("reload --dry-run"))
    assert "waiting" in cli("why hopeful")
    assert "capped" in cli("reload")
    assert "1 of 1 running" in cli("why hopeful")
    shared_daemon.config.write_text(original)
    cli("reload")


def test_a_file_gives_the_same_job_however_it_was_saved(cli, tmp_path):
    windows = tmp_path / "Windows.TOML"
    windows.write_bytes(b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b"\r\n"))
    as_json = msgspec.json.encode(msgspec.toml.decode(EXAMPLE.read_bytes()))
    (tmp_path / "train.json").write_bytes(as_json)
    jobs = [json.loads(cli(f"ask {path} --json")) for path in (EXAMPLE, windows, tmp_path / "train.json")]
    assert all([task["name"] for task in job["tasks"]] == ["leader", "worker"] for job in jobs)
    assert json.loads(cli(f"ask renamed -f {EXAMPLE} -p 3 --json"))["priority"] == 3
    assert "expected that in the file" in cli(f"ask -f {EXAMPLE} --gpu 1", status=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'job = "bad"\n[[tasks]]\nresorces = {}', "unknown key 'resorces' in tasks[0]; did you mean 'resources'?"),
        (b'{"job": "bad", "job": "worse"}', "'job' appears twice"),
        (b"job = ", "not valid TOML"),
        ('job = "bad"'.encode("utf-16"), "not UTF-8"),
        (b'{"a": ' + b"[" * 100_000, "nested too deeply"),
        (b"", "job is missing"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_cause(cli, tmp_path, content, message):
    (tmp_path / "ask").write_bytes(content)
    assert message in cli(f"ask -f {tmp_path / 'ask'}", status=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ask bad --memory 4096", "--memory is '4096': expected a size with a unit"),
        ("ask bad --resources memory=4e9", "expected a size with a unit"),
        ("ask bad --memory 4m", "thousandths of a byte"),
        ("ask bad --cpu -1", "--cpu is '-1'"),
        ("ask bad --cpu nan", "--cpu is 'nan'"),
        ("ask bad --count 1000001", "count is 1000001"),
        ("ask bad --queue research.visoin", "did you mean 'research.vision'"),
        ("ask bad --port 8080", "as in http=8080"),
        ("ask bad --port http=99999", "at most 65535"),
        ("ask bad --timeout soon", "--timeout is 'soon'"),
        ("ask 'bad\x1b[2J'", "without control characters"),
        ("ask bad --resources gpu", "expected NAME=QUANTITY"),
        ("nodes add bad --cpu 1 --dynamic-ports 5", "expected FIRST-LAST"),
        ("tail --type preemtion", "did you mean 'preemption'"),
        ("tail --after 5", "each partition counts by itself"),
        ("status --partition othre", "did you mean 'other'"),
        ("why bad", "'bad'"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, client, line, message):
    output = cli(line, status=1)
    assert message in output
    assert output.removesuffix("\n").isprintable()
    assert not client.list_jobs(waiting=True).jobs
    assert not client.list_nodes().nodes


def test_a_misspelt_name_cancels_nothing(cli):
    cli("ask spared")
    cli("cancel spared spard", status=1)
    assert "waiting" in cli("why spared")


def test_markup_in_names_stays_text(cli):
    name = "[red]{x}%s<b>"
    cli(f"ask '{name}'")
    for line in ("jobs", f"why '{name}'", "tail --last 5 --no-follow"):
        assert name in cli(line)


def test_tail_replays_as_json_and_filters(cli, client):
    seq = client.put_node("n1", {"cpu": 1}).seq
    client.ask("tailed", resources={"cpu": 1})
    client.get_job("tailed")
    events = list(client.events(after=seq, job="tailed", follow=False))
    assert [event.type for event in events] == ["submitted", "evaluation"]
    expected = "".join(msgspec.json.encode(event).decode() + "\n" for event in events)
    assert cli(f"tail --after default={seq} --job tailed --no-follow --json") == expected
    [line] = cli("tail --all --no-follow --job tailed --type evaluation").splitlines()
    assert line.endswith("tailed starts main/0 on n1")


def test_address_and_partition_stand_before_or_after_a_subcommand(cli, address):
    cli("nodes --partition other add o1 --cpu 1")
    assert "o1" in cli(f"--address {address} nodes list --partition other")
    assert "o1" not in cli("nodes")
    assert "unix:/nonexistent/a" in cli("--address unix:/nonexistent/a nodes list", status=3)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(cli, command):
    assert re.search(rf"^ +(eval .*|sudo )?makeway {command}", cli(f"{command} --help"), re.MULTILINE)


def test_tail_points_out_a_misspelt_queue(cli):
    assert "did you mean 'research.vision'" in cli("tail --no-follow --queue reserch.vision")
    assert "no queue" not in cli("tail --no-follow --queue research")
