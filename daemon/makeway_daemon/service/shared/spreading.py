"""Who should lead what. Every daemon works it out from the same view, and does its own part."""

from collections import Counter
from collections.abc import Iterable

from makeway_daemon.store.etcd_roster import View


def plan_leaders(view: View, partitions: Iterable[str]) -> dict[str, int]:
    """By lease. A partition stays where it is, unless its leader has two more than a daemon that is ready for it."""
    ready = {lease: set(member.ready) for lease, member in view.members.items()}
    names = sorted(partitions)
    leaders = {name: view.leaders[name].lease for name in names if name in view.leaders}
    load = Counter(leaders.values())

    def idlest(name: str) -> int | None:
        able = (lease for lease in ready if name in ready[lease])
        return min(able, key=lambda lease: (load[lease], lease), default=None)

    if vacant := [name for name in names if name not in leaders]:
        for name in vacant:
            if (chosen := idlest(name)) is not None:
                leaders[name] = chosen
                load[chosen] += 1
        return leaders
    # One at a time, so that only one partition is between leaders.
    for name in sorted(names, key=lambda name: -load[leaders[name]]):
        if (chosen := idlest(name)) is not None and load[leaders[name]] - load[chosen] >= 2:
            return leaders | {name: chosen}
    return leaders
