"""What only shows in a process of its own: the demo, the examples, imports, signals and pipes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import makeway
from tests.support.daemon import wait_until

MAKEWAY = [sys.executable, "-m", "makeway"]
EXAMPLES = Path(__file__).parents[2] / "examples"
LAST_LINES = {
    "async_sweep.py": "6 trials finished",
    "checkpoint_and_requeue.py": "train is finished after 20 steps",
    "mirror_jobs.py": "{'running': 501, 'pending': 500}",
}


def run(command, **environment):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | environment)


def test_the_demo_tells_its_story_and_cleans_up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    result = run([*MAKEWAY, "demo"], TMPDIR=str(folder), MAKEWAY_ADDRESS="unix:/nonexistent")
    assert (result.returncode, result.stderr) == (0, "")
    for text in ("urgent evicts sweep/main/", "urgent starts", "held by web/main/0", "by urgent in research.vision"):
        assert text in result.stdout
    assert not list(folder.iterdir())


@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_example_runs(example):
    result = run([sys.executable, str(EXAMPLES / example)])
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines()[-1] == LAST_LINES[example]


@pytest.mark.parametrize("argument", ["--help", "status"])
def test_client_commands_leave_the_heavy_libraries_alone(address, argument):
    result = run([sys.executable, "-X", "importtime", "-m", "makeway", argument], MAKEWAY_ADDRESS=address)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "click" in imported
    assert not imported & {"trio", "anyio", "loguru", "numpy", "rich", "ssl", "makeway_daemon"}


def test_without_a_daemon_the_message_says_where_it_looked(tmp_path):
    result = run([*MAKEWAY, "status", "--address", f"unix:{tmp_path}/a,unix:{tmp_path}/b"])
    assert result.returncode == 3
    [line] = result.stderr.splitlines()
    assert all(text in line for text in (f"{tmp_path}/a", f"{tmp_path}/b", "makeway serve"))


@pytest.mark.parametrize(("end", "status"), [("interrupt", 130), ("close", 141)])
def test_tail_ends_quietly(client, address, end, status):
    client.put_node("n1", {"cpu": 1})
    command = [*MAKEWAY, "tail", "--all", "--address", address]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit SIG_IGN
    ) as tail:
        tail.stdout.readline()
        if end == "interrupt":
            tail.send_signal(signal.SIGINT)
        else:
            tail.stdout.close()
            client.put_node("n2", {"cpu": 1})
        assert (tail.wait(30), tail.stderr.read()) == (status, b"")


def test_the_shell_completes_commands_and_plain_job_names(client, address):
    def complete(words):
        settings = {"_MAKEWAY_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return run(MAKEWAY, MAKEWAY_ADDRESS=address, **settings).stdout.split()

    client.ask_many(makeway.Ask(name, [makeway.Task()]) for name in ("train", "tr$(x)"))
    assert complete("makeway sta") == ["plain,status"]
    assert complete("makeway why tr") == ["plain,train"]
    assert "_MAKEWAY_COMPLETE" in run([*MAKEWAY, "completion", "zsh"]).stdout


def test_run_waits_for_a_daemon_that_is_starting(new_daemon):
    daemon = new_daemon()
    command = [*MAKEWAY, "run", "--detach", "--name", "early", "--", "true"]
    with subprocess.Popen(command, env=daemon.environment, stdout=subprocess.PIPE, text=True) as run:
        daemon.start()
        assert run.communicate()[0] == "early\n"


def test_a_json_log_stays_json_with_an_agent(new_daemon):
    daemon = new_daemon({"daemon": {"log_format": "json"}})
    daemon.start([sys.executable, "-c", "from makeway.cli import main; main(['serve', '--agent'])"])
    wait_until(lambda: "agent: node" in daemon.log())
    assert daemon.stop() == 0
    assert all({"time", "level", "message"} <= json.loads(line).keys() for line in daemon.log().splitlines())
