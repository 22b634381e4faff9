"""Whose rights a command has, and who sees its output."""

import grp
import os
import pwd
import subprocess
import sys

import pytest

import makeway
from makeway_protocol.control import ReadOutput, ServeOutput
from makeway_protocol.output import Output

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


def over_tcp(lab, *token_flags):
    return {"MAKEWAY_ADDRESS": lab.daemon.listening("tcp"), "MAKEWAY_TOKEN": lab.daemon.token(*token_flags)}


def client_for(settings):
    return makeway.Client(settings["MAKEWAY_ADDRESS"], token=settings["MAKEWAY_TOKEN"])


def an_ordinary_account():
    """One with a supplementary group, if the machine has one."""
    members = {name for group in grp.getgrall() for name in group.gr_mem}
    return max((one for one in pwd.getpwall() if one.pw_uid), key=lambda one: one.pw_name in members)


def test_over_tcp_only_the_owner_and_administrators_read_output(new_lab):
    lab = new_lab(listen=["tcp:127.0.0.1:0"])
    node, stranger = over_tcp(lab, "--node", "n1"), over_tcp(lab, "--user", "stranger")
    owner = over_tcp(lab, "--user", pwd.getpwuid(os.geteuid()).pw_name)
    lab.agent(env=node)
    script = 'echo "$WORLD_SIZE $LOCAL_RANK ${MAKEWAY_TOKEN-no token}"'
    ran = lab.makeway("run", "--name", "mine", "--count", 2, "--gang", "--gpu", 1, "sh", "-c", script, env=owner)
    assert ran.stdout == lab.makeway("logs", "mine").stdout == "2 0 no token\n" * 2

    refused = lab.makeway("logs", "mine", env=stranger, status=1)
    assert refused.stdout == "" and "only to its owner and administrators" in refused.stderr
    with client_for(node) as client, pytest.raises(makeway.Forbidden):
        client.call(ReadOutput(node="n1", job="mine", allocation=1), Output)
    with client_for(stranger) as client, pytest.raises(makeway.Forbidden):
        client.call(ServeOutput(node="n1", agent="mine"), object)
    assert "own token" in lab.makeway(*lab.agent("n2", start=False).arguments, env=node, status=1).stderr


@needs_root
def test_a_root_agent_becomes_the_owner_before_it_touches_anything_of_theirs(lab):
    agent, account = lab.agent(), an_ordinary_account()

    def run(script, user=account.pw_name, **options):
        return lab.makeway("run", "--user", user, "--", *script, env={"PATH": os.defpath}, **options)

    ids = run(["sh", "-c", "grep -E '^(Uid|Gid|Groups|CapEff)' /proc/self/status > /dev/stdout"]).stdout
    uids, gids, groups, capabilities = [line.split()[1:] for line in ids.splitlines()]
    assert (uids, gids) == ([str(account.pw_uid)] * 4, [str(account.pw_gid)] * 4)
    assert set(map(int, groups)) == set(os.getgrouplist(account.pw_name, account.pw_gid))
    assert int(capabilities[0], 16) == 0

    (closed := lab.shared / "closed" / "open").mkdir(parents=True)
    closed.parent.chmod(0o700)
    assert "Permission denied" in run(["true"], cwd=closed, status=126).stderr
    assert "Permission denied" in run(["ls", agent.work_dir], status=2).stderr
    assert "its owner has no account" in run(["touch", "trace"], user="no-such-account", status=126).stderr
    assert not (lab.shared / "trace").exists()


@pytest.mark.skipif(os.geteuid() == 0, reason="an agent that is root takes everyone's commands")
def test_an_ordinary_agent_is_offered_only_its_own_users_commands(lab):
    lab.agent()
    assert "agent of another user" in lab.makeway("run", "--dry-run", "--user", "other", "true", status=4).stdout


def test_an_ordinary_supervisor_refuses_another_user_whatever_the_daemon_says():
    code = """if True:
        import os
        from makeway.agent.spawn import account_to_become, own_user
        if os.geteuid() == 0:
            os.setuid(54321)
        print(account_to_become(own_user()))
        account_to_become("root")
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "None\n" and "runs only its own user's commands" in result.stderr


def test_a_work_directory_that_others_can_write_is_refused(lab):
    arguments = lab.agent(start=False).arguments
    assert "open to other users" in lab.makeway(*arguments, "--work-dir", lab.shared, status=1).stderr
