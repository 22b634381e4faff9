"""Commands run on through a failover, and their output and exit status still arrive."""

from contextlib import closing

from tests.support.agents import UNTIL_GATE, Lab
from tests.support.daemon import wait_until


def test_a_command_outlives_the_leader(new_site):
    site = new_site({"daemon": {"node_timeout": 20}}).start(2)
    leader, standby = site.daemons
    everywhere = {"MAKEWAY_ADDRESS": site.addresses}
    with closing(Lab(standby)) as lab:
        lab.agent(env=everywhere)
        script = f"echo started >> starts; echo before; {UNTIL_GATE}; echo after; exit 7"
        run = lab.start("run", "--name", "long", "--", "sh", "-c", script, env=everywhere)
        assert run.stdout.readline() == "before\n"
        leader.kill()
        wire = site.leader().connect()
        lab.open_gate()
        assert lab.finish(run, status=7).stdout == "after\n"
        assert lab.lines("starts") == ["started"]
        lab.submit("next", "true")
        wait_until(lambda: wire.call("get_job", job="next")["state"] == "finished")
