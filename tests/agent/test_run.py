"""`makeway run`, `wait` and `logs`, as a user meets them."""

import json
import os
import signal
import subprocess

from tests.support.agents import UNTIL_GATE
from tests.support.daemon import files_under, is_running, wait_until

ENDLESS = "echo $$ >> pids; echo up; while :; do sleep 0.05; done"


def test_a_command_has_its_submitters_setting_and_gives_its_status(lab):
    lab.agent(env={"AGENTS_OWN": "1"})
    command = lab.python("""
        import json, os, signal, sys
        seen = {"cwd": os.getcwd(), "argv": sys.argv[1:], "stdin": sys.stdin.read(), "umask": os.umask(0)}
        print(json.dumps(seen | {"fds": sorted(os.listdir("/proc/self/fd")), "env": dict(os.environ)}))
        print("to stderr", file=sys.stderr)
        sys.exit(7)
    """)
    given = {"MINE": "é x", "MAKEWAY_TOKEN": "secret", "MAKEWAY_PORT_OLD": "1", "ODD": os.fsdecode(b"\xff")}
    flags = ["--name", "first", "--gpu", 2, "--port", "web-ui", "--port", "db=5999"]
    result = lab.makeway("run", *flags, "--", *command, "$(touch x); *", "--gpu", status=7, env=given, umask=0o027)

    seen = json.loads(result.stdout)
    environment = seen.pop("env")
    argv, descriptors = ["$(touch x); *", "--gpu"], ["0", "1", "2", "3"]
    assert seen == {"cwd": str(lab.shared), "argv": argv, "stdin": "", "umask": 0o027, "fds": descriptors}
    expected = {"MINE": "é x", "MAKEWAY_JOB": "first", "MAKEWAY_INDEX": "0", "CUDA_VISIBLE_DEVICES": "0,1"}
    assert environment.items() >= (expected | {"MAKEWAY_PORT_DB": "5999"}).items()
    assert 20000 <= int(environment["MAKEWAY_PORT_WEB_UI"]) <= 32000
    assert environment.keys().isdisjoint(["AGENTS_OWN", "MAKEWAY_TOKEN", "MAKEWAY_PORT_OLD", "ODD", "RANK"])
    assert "to stderr\n" in result.stderr and "'ODD' is left out" in result.stderr
    job = lab.client.get_job("first")
    assert (job.state, job.exit_status, job.tasks[0].resources) == ("failed", 7, {"cpu": 1, "gpu": 2})

    again = lab.makeway("run", "--name", "first", "--", "true", status=1)
    assert "is in use" in again.stderr
    no_gpu = lab.makeway("run", "sh", "-c", 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"', env={"CUDA_VISIBLE_DEVICES": "1"})
    assert (no_gpu.stdout, no_gpu.stderr) == ("[]\n", "")


def test_what_cannot_start_fails_clearly_and_keeps_its_words_private(lab):
    agent = lab.agent()
    missing = lab.makeway("run", "--", "hush-program", status=127)
    assert "'hush-program': No such file" in missing.stderr

    (gone := lab.shared / "hush-folder").mkdir()
    lab.client.drain_node("n1")
    lab.makeway("run", "--detach", "--name", "lost", "--", "echo", "hush-argument", cwd=gone, env={"KEY": "hush-value"})
    gone.rmdir()
    lab.client.drain_node("n1", undo=True)
    assert "its directory cannot be entered on the node" in lab.makeway("wait", "lost", status=126).stderr
    assert str(gone) in lab.makeway("logs", "lost").stderr
    assert "signal 9" in lab.makeway("run", "sh", "-c", "printf %s%s out put-text; kill -9 $$", status=137).stderr

    public = (
        lab.makeway("tail", "--all", "--no-follow", "--json").stdout + lab.daemon.log() + agent.log_path.read_text()
    )
    assert "released" in public and "hush" not in public
    assert not any(b"output-text" in content for content in files_under(lab.daemon.state_dir).values())
    assert not any(b"hush-value" in content for content in files_under(agent.work_dir).values())
    assert not any(path.stat().st_mode & 0o077 for path in [agent.work_dir, *agent.work_dir.rglob("*")])


def test_it_says_why_it_waits_and_a_dry_run_changes_nothing(lab):
    lab.client.put_node("plain", {"cpu": 8})
    assert "no agent" in lab.makeway("run", "--dry-run", "--", "true", status=4).stdout
    waiting = lab.start("run", "--", "echo", "ran")
    assert "1 of 1 waiting" in waiting.stderr.readline()
    assert "no agent" in waiting.stderr.readline()
    lab.agent()
    assert lab.finish(waiting).stdout == "ran\n"

    seq = lab.client.list_jobs().seq
    assert "would start 1 instance now" in lab.makeway("run", "--dry-run", "--gpu", 1, "--", "true").stdout
    assert lab.client.list_jobs().seq == seq


def test_detached_work_is_followed_and_waited_for(lab):
    lab.agent()
    script = f"printf 'one '; echo $MAKEWAY_INDEX; {UNTIL_GATE}; printf two"
    job = lab.makeway("run", "--detach", "--count", 2, "--", "sh", "-c", script).stdout.strip()
    assert lab.client.get_job(job).spec.lease is None
    following = lab.start("logs", "-f", "--label", job)
    assert sorted(following.stdout.readline() for _ in range(2)) == ["[0] one 0\n", "[1] one 1\n"]
    lab.makeway("wait", job, "--timeout", "10ms", status=124)
    lab.open_gate()
    lab.makeway("wait", job)
    assert sorted(lab.finish(following).stdout.splitlines()) == ["[0] two", "[1] two"]
    assert lab.makeway("logs", job, "--index", 1).stdout == "one 1\ntwo"
    assert "expected at most 1" in lab.makeway("logs", job, "--index", 2, status=1).stderr


def test_ctrl_c_a_hangup_or_a_closed_pipe_cancels(lab):
    lab.agent()

    def start(name, script):
        restore = lambda: [signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)]  # noqa: E731
        process = lab.start("run", "--name", name, "sh", "-c", script, preexec_fn=restore)
        assert process.stdout.readline() == "up\n"
        return process

    (interrupted := start("a", f"trap 'echo saved; exit' TERM; {ENDLESS}")).send_signal(signal.SIGINT)
    assert lab.finish(interrupted, 130).stdout == "saved\n"
    (hung_up := start("b", ENDLESS)).send_signal(signal.SIGHUP)
    lab.finish(hung_up, 129)
    (piped := start("c", "echo $$ >> pids; while :; do echo up; sleep 0.02; done")).stdout.close()
    assert piped.wait() == 141
    assert [lab.ended(job).state for job in "abc"] == ["cancelled"] * 3
    assert not any(is_running(pid) for pid in lab.lines("pids", 3))


def test_the_job_of_a_killed_run_ends_with_its_lease(lab):
    lab.agent()
    process = lab.start("run", "--name", "orphan", "--lease", "1.5s", "sh", "-c", ENDLESS)
    assert process.stdout.readline() == "up\n"
    process.kill()
    assert lab.ended("orphan").reason == "its lease ran out"
    assert not is_running(lab.lines("pids")[0])


def test_output_is_exact_and_bounded(lab):
    agent = lab.agent("n1", "--output-limit", "2Mi", "--keep-output", "2.5Mi")
    (lab.shared / "data").write_bytes(data := os.urandom(1_500_000))
    assert lab.makeway("run", "--name", "exact", "cat", "data", text=False).stdout == data

    lab.submit("flood", "seq 1000000")
    lab.ended("flood")
    shown, whole = lab.makeway("logs", "flood"), subprocess.check_output(["seq", "1000000"], text=True)
    assert whole.endswith(shown.stdout) and 2**20 < len(shown.stdout) <= 2 * 2**20
    assert "no longer kept" in shown.stderr
    wait_until(lambda: b"n1 has no output of exact" in lab.makeway("logs", "exact", text=False).stderr)
    assert sum(map(len, files_under(agent.work_dir).values())) < 3 * 2**20

    lab.submit("endless", "echo > begun; while :; do echo y; done")
    lab.lines("begun", 1)
    assert set(wait_until(lambda: lab.makeway("logs", "endless").stdout).split()) == {"y"}


def test_a_failure_is_retried_after_a_pause(lab):
    lab.agent()
    script = "echo try; [ -e tried ] || { touch tried; exit 3; }"
    result = lab.makeway("run", "--name", "flaky", "--retries", 1, "sh", "-c", script)
    assert result.stdout == "try\ntry\n" and "with status 3; retry in 2s" in result.stderr
    assert [(one.cause, one.exit_status) for one in lab.client.get_job("flaky").past] == [
        ("failed", 3),
        ("finished", 0),
    ]
