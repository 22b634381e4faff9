"""What holds after any sequence of requests. MAKEWAY_SEEDS=FIRST-LAST runs other seeds."""

import os
import pickle
from collections import Counter

import msgspec
import pytest

from makeway_daemon.core.rehearsal import rehearse_ask
from makeway_daemon.core.scheduler import Options
from makeway_protocol.errors import MakewayError
from makeway_protocol.requests import Plan
from makeway_protocol.validation import convert
from tests.core.bench import ADMIN
from tests.core.chaos import Chaos
from tests.core.watcher import Watcher

FIRST, LAST = map(int, os.environ.get("MAKEWAY_SEEDS", "0-39").split("-"))
SEEDS = range(FIRST, LAST + 1)


@pytest.fixture(autouse=True)
def small_pages_and_shards(monkeypatch):
    """So that these small clusters use the code that large ones do."""
    monkeypatch.setattr("makeway_daemon.core.waiting.lines.PAGE_LINES", 2)
    monkeypatch.setattr("makeway_daemon.core.placement.ranking.LARGE_CLUSTER", 16)
    monkeypatch.setattr("makeway_daemon.core.placement.placer.LARGE_CLUSTER", 16)
    monkeypatch.setattr("makeway_daemon.core.preemption.census.SHARD_NODES", 16)


def contents(scheduler):
    """The snapshot as plain data, without what depends on the order of a table or of a sum."""

    def plain(value):
        if isinstance(value, dict):
            return sorted((key, plain(item)) for key, item in value.items() if item)
        if isinstance(value, list):
            return [plain(item) for item in value]
        return round(value, 3) if isinstance(value, float) else value

    records = [record for chunk in scheduler.snapshot() for record in msgspec.msgpack.decode(chunk)]
    for record in records:
        for task in record[10] if record[0] == "job" else ():
            task[-1].sort(key=lambda seat: seat[1])
    return set(map(repr, map(plain, records[1:])))


def assert_nothing_was_missed(bench):
    """Trying every blocked job afresh finds nothing that the sleeping lines overlooked."""
    rounds = bench.scheduler.rounds
    rounds.backlog.reset()
    rounds.placer.reconfigure()
    for job in bench.cluster.jobs.values():
        bench.cluster.stir(job)
    for event in bench.settle():
        if event.type == "preemption" or getattr(event, "placed", None):
            # The search for a gang of mixed shapes is bounded, and may succeed by luck after any change.
            assert event.job and len(bench.cluster.jobs[event.job].tasks) > 1, event
            assert bench.cluster.jobs[event.job].spec.min_available > 1, event
            break


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_overbooked_overlooked_or_miscounted(seed):
    chaos = Chaos(seed, size=12 if seed % 10 == 0 else 1)
    watcher = Watcher(chaos.bench)
    for _ in range(30 if chaos.size > 1 else 60):
        chaos.step()
        watcher.catch_up()
        if chaos.rng.random() < 0.2:
            assert_nothing_was_missed(chaos.bench)
    chaos.bench.wait(3600)
    watcher.catch_up()
    assert chaos.bench.scheduler.next_timer() is None, "it has not settled"


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_journal_and_a_snapshot_each_give_back_the_whole_state(seed):
    chaos = Chaos(seed, options=Options(job_retention=20))
    bench = chaos.bench
    for step in range(1, 61):
        chaos.step()
        if chaos.rng.random() < 0.05:
            jump = chaos.rng.choice((-1000, 1000))
            bench.now += jump
            bench.scheduler.shift_clock(jump, bench.now)
            bench.settle()
        if step % 10 == 0:
            expected = contents(bench.scheduler)
            for recovered in (bench.replayed(), bench.restored()):
                recovered.resume(bench.now)
                recovered.fire_timers(bench.now)
                assert recovered.seq == bench.scheduler.seq and not contents(recovered) ^ expected
            bench.restart(from_snapshot=step % 20 == 0)
    assert [event.seq for event in bench.events] == list(range(1, len(bench.events) + 1))


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_short_slices_of_a_live_daemon_come_to_rest_too(seed):
    chaos = Chaos(seed, size=3, options=Options(live=True, node_timeout=1e6))
    bench, advance = chaos.bench, chaos.bench.scheduler.advance
    watcher = Watcher(bench)

    def in_slices(now):
        for node in list(bench.cluster.nodes):
            bench.send("heartbeat", node=node.name)
        while advance(now, 5):
            if chaos.rng.random() < 0.05 and chaos.jobs:
                bench.send("release", job=chaos.jobs[0])

    bench.scheduler.advance = in_slices
    for _ in range(40):
        chaos.step()
        watcher.catch_up()
        if chaos.rng.random() < 0.2:
            bench.wait(1)
            if not bench.scheduler.rounds.waker.search_is_owed:
                bench.scheduler.advance = advance
                assert_nothing_was_missed(bench)
                bench.scheduler.advance = in_slices


def in_a_fork(function):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            with open(writer, "wb") as pipe:
                pickle.dump(function(), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        result = pickle.load(pipe)
    os.waitpid(child, 0)
    return result


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_dry_run_equals_what_then_happens(seed):
    chaos = Chaos(seed)
    bench, seen = chaos.bench, Counter()
    for _ in range(25):
        chaos.step()
        params = chaos.ask() | {"job": f"tried{bench.scheduler.seq}", "after": []}
        plan = in_a_fork(lambda: rehearse_ask(bench.scheduler, convert(params, Plan), ADMIN, bench.now))  # noqa: B023
        try:
            bench.send("ask", **params)
        except MakewayError:
            continue
        events = [event for event in bench.settle() if getattr(event, "job", None) == params["job"]]
        assert plan.placed == [one for event in events if event.type == "evaluation" for one in event.placed]
        assert plan.victims == [one for event in events if event.type == "preemption" for one in event.victims]
        assert plan.blocked == bench.send("why", job=params["job"]).blocked
        seen.update(placed=bool(plan.placed), blocked=bool(plan.blocked))
    assert seen["placed"] and seen["blocked"]
