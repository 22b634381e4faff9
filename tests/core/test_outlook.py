import pytest

from makeway_protocol.results import Deadline
from tests.core.bench import Bench


def test_why_has_each_deadline_ahead_of_a_job():
    bench = Bench(grace=30)
    bench.nodes(3, gpu=1)
    bench.ask("gang", gpu=1, count=3, min_available=3, time_limit=1000)
    bench.call("remove_node", node="n0")
    bench.call("drain_node", node="n1", deadline=60)
    assert bench.send("why", job="gang").deadlines == [
        Deadline("drain", 60, 1, noticed=False),
        Deadline("gang_timeout", 300, 2, noticed=False),
        Deadline("time_limit", 1000, 2, noticed=False),
    ]
    bench.wait(70)
    assert bench.send("why", job="gang").deadlines == [Deadline("drain", 90, 2, noticed=True)]


def test_why_has_the_shares_that_past_usage_leaves():
    bench = Bench(usage_half_life=100, queues={"night": {}, "day": {}})
    bench.node("n", gpu=4)
    bench.ask("long", gpu=4, queue="night", user="owl")
    bench.wait(100)
    bench.call("release", job="long")
    bench.ask("first", gpu=4, queue="day")
    bench.ask("again", gpu=4, queue="night", user="lark")
    shares = bench.send("why", job="again").shares
    assert (shares.queue, shares.user) == (pytest.approx(0.5), 0)
    assert bench.send("why", job="first").shares is None
