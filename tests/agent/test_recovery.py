"""Whatever dies, work runs once and its status is kept."""

import json
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.support.agents import UNTIL_GATE
from tests.support.daemon import is_running, wait_until

GATED = f"echo $$ >> starts; {UNTIL_GATE}; echo done; echo $$ >> ends"


def test_kill_9_of_the_daemon_and_of_an_agent(lab):
    first, _ = lab.agent("n1", resources="cpu=1"), lab.agent("n2", resources="cpu=1")
    running = lab.start("run", "--name", "work", "--count", 2, "sh", "-c", f"{GATED}; exit 9")
    lab.lines("starts", 2)
    lab.daemon.restart()
    first.kill()
    first.start()
    assert all(is_running(pid) for pid in lab.lines("starts"))

    lab.daemon.kill()
    first.kill()
    lab.open_gate()
    wait_until(lambda: not first.supervisors())
    lab.daemon.start()
    first.start()
    assert lab.finish(running, 9).stdout == "done\ndone\n"
    assert sorted(lab.lines("starts")) == sorted(lab.lines("ends", 2))
    assert [one.exit_status for one in lab.ended("work").past] == [9, 9]


def test_each_instance_runs_once_however_often_the_agent_is_killed(lab):
    agent, chance = lab.agent(resources="cpu=3"), random.Random(5)
    lab.submit("many", "echo $MAKEWAY_INDEX >> ran", count=24)
    for _ in range(6):
        time.sleep(chance.uniform(0, 0.08))
        agent.kill()
        agent.start()
    assert lab.ended("many").state == "finished"
    assert sorted(map(int, lab.lines("ran"))) == list(range(24))


def test_a_node_that_is_cut_off_stops_its_work_before_it_runs_elsewhere(new_lab):
    lab = new_lab(node_timeout="3s")
    first = lab.agent("n1", resources="cpu=1")
    script = "[ -e pid ] && { [ ! -e /proc/$(cat pid) ]; exit; }; trap '' TERM; echo $$ > pid; sleep 600"
    lab.submit("work", script)
    lab.lines("pid", 1)
    first.kill()
    wait_until(lambda: lab.client.get_node("n1").state == "silent")
    lab.agent("n2", resources="cpu=1")
    past = lab.ended("work").past
    assert [(one.node, one.cause) for one in past] == [("n1", "node_lost"), ("n2", "finished")]

    first.start()
    lab.submit("after", "true", required_node="n1")
    assert lab.ended("after").state == "finished"


def test_after_a_reboot_work_is_requeued_unless_it_must_not_run_twice(lab):
    agent = lab.agent()
    lab.submit("again", GATED)
    lab.submit("once", GATED, requeue=False)
    lab.lines("starts", 2)
    agent.kill()
    for supervisor in agent.supervisors():
        supervisor.kill()
    wait_until(lambda: not any(is_running(pid) for pid in lab.lines("starts")))
    for record in agent.work_dir.glob("runs/*/record"):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"boot": "an earlier one"}))
    lab.open_gate()
    agent.start()
    assert [one.cause for one in lab.ended("again").past] == ["yielded", "finished"]
    assert "the node was restarted" in lab.ended("once").reason
    assert len(lab.lines("starts")) == 3


@pytest.mark.parametrize(
    ("number", "causes"), [(signal.SIGKILL, ["failed"]), (signal.SIGTERM, ["yielded", "finished"])]
)
def test_a_supervisor_that_is_signalled_leaves_nothing_behind(lab, number, causes):
    agent = lab.agent()
    lab.submit("work", "[ -e child ] && exit; setsid sleep 600 & echo $! > child; wait")
    [child], [supervisor] = lab.lines("child", 1), agent.supervisors()
    supervisor.send_signal(number)
    assert [one.cause for one in lab.ended("work").past] == causes
    assert not is_running(child)


def test_a_new_store_is_not_taken_for_the_old_one(lab):
    lab.agent()
    assert lab.makeway("run", "--name", "same", "echo", "old").stdout == "old\n"
    lab.submit("lasting", "echo $$ > pid; sleep 600")
    [pid] = lab.lines("pid", 1)
    lab.daemon.kill()
    shutil.rmtree(lab.daemon.state_dir)
    lab.daemon.start()

    assert lab.makeway("run", "--name", "same", "echo", "new").stdout == "new\n"
    lab.submit("lasting", f"[ ! -e /proc/{pid} ] && echo ran > second")
    assert [one.allocation for one in lab.ended("lasting").past] == [2]
    assert lab.lines("second") == ["ran"]


def test_a_node_has_one_agent_and_one_work_directory(lab):
    agent = lab.agent()
    lab.submit("work", GATED)
    lab.lines("starts", 1)
    elsewhere = [*agent.arguments, "--work-dir", lab.folder / "elsewhere"]
    assert "another agent is using" in lab.makeway(*agent.arguments, status=1).stderr
    assert "has another agent" in lab.makeway(*elsewhere, status=1).stderr
    agent.process.terminate()
    assert agent.process.wait() == 0
    lab.daemon.restart()
    assert "knows nothing of" in lab.makeway(*elsewhere, status=1).stderr
    assert "work directory of node 'n1'" in lab.makeway(*agent.arguments, "--node", "n2", status=1).stderr
    assert "does not answer" in lab.makeway("logs", "work", status=1).stderr
    assert [is_running(pid) for pid in lab.lines("starts")] == [True]


def test_serve_with_an_agent(lab):
    lab.daemon.stop()
    # This agent takes no flags, so keep it from finding the machine's cgroups.
    (lab.folder / "sitecustomize.py").write_text("import psutil\npsutil.disk_partitions = lambda all: []\n")
    log = lab.folder / "both.log"

    def serve():
        with log.open("w") as file:
            process = lab.start("serve", "--agent", env={"PYTHONPATH": str(lab.folder)}, stdout=file, stderr=file)
        wait_until(lambda: " offers " in log.read_text())
        tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
        return process, [pid for children in tasks for pid in children.read_text().split()]

    daemon, children = serve()
    running = lab.start("run", "sh", "-c", GATED)
    lab.lines("starts", 1)
    daemon.kill()
    wait_until(lambda: not any(map(is_running, children)), "the agent to end with its daemon")
    lab.open_gate()
    daemon, children = serve()
    assert lab.finish(running).stdout == "done\n" and len(lab.lines("starts")) == 1
    daemon.terminate()
    assert daemon.wait() == 0 and not any(map(is_running, children))


def test_work_that_was_stopped_during_a_long_outage_is_requeued(new_lab):
    lab = new_lab(node_timeout="2s")
    lab.agent()
    lab.submit("work", GATED)
    [pid] = lab.lines("starts", 1)
    lab.daemon.kill()
    wait_until(lambda: not is_running(pid))
    lab.open_gate()
    lab.daemon.start()
    assert [one.cause for one in lab.ended("work").past] == ["yielded", "finished"]
    assert len(lab.lines("ends")) == 1
