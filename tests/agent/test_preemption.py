"""Gangs and preemption, with real processes on two agents."""

from tests.support.daemon import is_running

STUBBORN = """
trap '' TERM
sleep 600 & echo $! >> pids
(setsid env -i sleep 600 & echo $! >> pids)
echo $$ >> pids
"""
SURVIVORS = "for pid in $(cat pids); do [ -e /proc/$pid ] && echo $pid; done > survivors; true"


def two_agents(lab, resources="cpu=2,gpu=1"):
    lab.agent("n1", "--dynamic-ports", "24100-24199", resources=resources)
    lab.agent("n2", "--dynamic-ports", "24200-24299", resources=resources)


def test_members_of_a_gang_find_each_other(lab):
    two_agents(lab)
    command = lab.python("""
        import os, socket, time
        env = os.environ
        rank, size, master = int(env["RANK"]), int(env["WORLD_SIZE"]), (env["MASTER_ADDR"], int(env["MASTER_PORT"]))
        assert env["MAKEWAY_PEERS"].split(",") == ["127.0.0.1"] * size
        assert env["MAKEWAY_PEERS_MASTER"].split(",")[rank] == "127.0.0.1:" + env["MAKEWAY_PORT_MASTER"]
        me = f"{env['MAKEWAY_NODE']} {env['LOCAL_RANK']} {rank}"
        if rank == 0:
            server = socket.create_server(master)
            peers = [server.accept()[0] for _ in range(size - 1)]
            print(*[me, *(peer.recv(99).decode() for peer in peers)], sep="\\n")
        else:
            while (line := socket.socket()).connect_ex(master):
                time.sleep(0.02)
            line.sendall(me.encode())
            line.recv(1)
    """)
    members = [line.split() for line in lab.makeway("run", "--count", 4, "--gang", "--", *command).stdout.splitlines()]
    assert sorted(member[:2] for member in members) == [["n1", "0"], ["n1", "1"], ["n2", "0"], ["n2", "1"]]
    assert sorted(member[2] for member in members) == ["0", "1", "2", "3"]


def test_a_failed_member_restarts_its_gang_and_then_fails_it(lab):
    two_agents(lab)
    script = """
        echo $$ >> pids; [ $RANK = 0 ] && exec sleep 600
        until [ $(( $(wc -l < pids) % 2 )) = 0 ]; do sleep 0.02; done; exit 5
    """
    lab.makeway("run", "--count", 2, "--gang", "--gpu", 1, "--retries", 1, "sh", "-c", script, status=5)
    assert len(lab.lines("pids")) == 4 and not any(is_running(pid) for pid in lab.lines("pids"))


def test_a_job_checkpoints_yields_its_gpu_and_resumes(lab):
    lab.agent("n1", resources="cpu=2,gpu=1")
    lab.agent("n2", resources="cpu=2")
    command = lab.python("""
        import os, signal, sys
        if os.path.exists("story"):
            print("resumed from", open("story").read().split())
            sys.exit()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("training")
        signal.sigwait([signal.SIGTERM])
        open("story", "w").write("checkpoint\\n")
    """)
    low = lab.start("run", "--name", "low", "--priority", 10, "--gpu", 1, "--", *command)
    assert low.stdout.readline() == "training\n"
    lab.makeway("run", "--name", "high", "--gpu", 1, "sh", "-c", "echo gpu$CUDA_VISIBLE_DEVICES >> story")
    result = lab.finish(low)
    assert result.stdout == "resumed from ['checkpoint', 'gpu0']\n"
    assert "high evicts low/main/0" in result.stderr
    assert [(one.cause, one.exit_status) for one in lab.ended("low").past] == [("preempted", 0), ("finished", 0)]


def test_what_ignores_sigterm_is_all_gone_before_its_successor_starts(new_lab):
    lab = new_lab(grace=0.3)
    lab.agent("n1", resources="cpu=2,gpu=1")
    lab.agent("n2", resources="cpu=2")
    lab.submit("stubborn", STUBBORN + "wait", gpu=1, priority=10, requeue=False)
    lab.lines("pids", 3)
    lab.submit("next", SURVIVORS, gpu=1)
    assert lab.ended("next").state == "finished" and lab.lines("survivors") == []
    stubborn = lab.ended("stubborn")
    assert (stubborn.state, [one.exit_status for one in stubborn.past]) == ("failed", [137])


def test_children_end_with_the_main_process(lab):
    lab.agent(resources="cpu=1")
    lab.submit("parent", STUBBORN)
    lab.submit("next", SURVIVORS)
    assert lab.ended("next").state == lab.ended("parent").state == "finished"
    assert len(lab.lines("pids")) == 3 and lab.lines("survivors") == []


def test_cancelled_room_is_reissued_only_when_the_agent_confirms(new_lab):
    lab = new_lab(grace=0)
    agent = lab.agent(resources="cpu=1")
    lab.submit("first", STUBBORN + "wait")
    lab.lines("pids", 3)
    agent.kill()
    lab.submit("next", SURVIVORS)
    lab.client.cancel("first")
    assert [lab.client.get_job(job).state for job in ("first", "next")] == ["stopping", "pending"]
    agent.start()
    assert lab.ended("next").state == "finished" and lab.lines("survivors") == []


def test_a_time_limit_ends_a_command_that_would_exit_cleanly(lab):
    lab.agent()
    result = lab.makeway("run", "--time-limit", "1s", "--", "sleep", 600, status=143)
    assert "passed its time limit" in result.stderr
