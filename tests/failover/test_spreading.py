"""The plan of who leads what, followed to its end."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from makeway_daemon.service.shared.spreading import plan_leaders
from makeway_daemon.store.etcd_roster import Member, Seat, View


def view_of(ready, leaders):
    members = {lease: Member("host", "unix:socket", 1, tuple(names)) for lease, names in ready.items()}
    return View(1, 1, members, {name: Seat(lease, 1) for name, lease in leaders.items()})


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([None, 1, 2, 3]), max_size=12))
def test_it_settles_evenly(start):
    names = [f"p{number}" for number in range(len(start))]
    leaders = {name: lease for name, lease in zip(names, start, strict=True) if lease}
    for _ in range(len(names) + 1):
        before, leaders = leaders, plan_leaders(view_of(dict.fromkeys((1, 2, 3), names), leaders), names)
        assert sum(leaders[name] != lease for name, lease in before.items()) <= 1
    loads = [Counter(leaders.values())[lease] for lease in (1, 2, 3)]
    assert (leaders, sum(loads)) == (before, len(names))
    assert max(loads) - min(loads) <= 1


def test_only_a_daemon_that_is_ready_is_given_a_partition():
    assert plan_leaders(view_of({1: "abc", 2: ""}, {"a": 1, "b": 1}), "abcd") == {"a": 1, "b": 1, "c": 1}
