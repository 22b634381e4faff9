"""Compares every counter, index and cache of a scheduler with a recount from its seats."""

from collections import Counter

import numpy as np

from makeway_daemon.core.waiting.readiness import gate


def check_everything(scheduler):
    cluster = scheduler.cluster
    seats = [seat for node in cluster.nodes for seat in (*node.allocations.values(), *node.holds)]
    assert {seat.id: seat for seat in seats if seat.id} == cluster.allocations
    assert cluster.leaving == sum(bool(seat.departure) for seat in seats)
    assert set(cluster.holders) == {seat.task.job for seat in seats if not seat.id}
    assert cluster.held_shapes == Counter(seat.task.shape for seat in seats if not seat.id)
    assert +Counter(cluster.nodes.capacity) == sum((Counter(node.capacity) for node in cluster.nodes), Counter())
    for node in cluster.nodes:
        _check_node(node)
    for job in cluster.jobs.values():
        _check_job(job)
    _check_meters(cluster, seats)
    _check_tiers(cluster, seats)
    _check_columns(cluster)
    _check_census(scheduler)
    _check_backlog(scheduler)


def held_by(seats):
    total = Counter()
    for seat in seats:
        total.update(seat.task.shape.needs)
    return total


def _check_node(node):
    assert node.leaving == sum(bool(seat.departure) for seat in node.allocations.values())
    for room, seats in ((node.now, list(node.allocations.values())), (node.later, node.staying())):
        ports = [port for seat in seats for port in (seat.ports or {}).values()]
        tokens = {seat.task.shape.token for seat in seats} - {None}
        assert len(set(ports)) == len(ports) and room.taken == {*ports, *tokens}
        low, high = node.spec.dynamic_ports
        assert room.dynamic_free == high - low + 1 - sum(low <= p <= high for p in {*ports, *node.spec.reserved_ports})
        used = held_by(seats)
        for name, amount in node.capacity.items():
            if not node.spec.unhealthy.get(name):
                assert room.free[name] == amount - used[name]
        for name, shares in room.shares.items():
            for number, share in enumerate(shares):
                on_it = [seat for seat in seats if number in (seat.devices or {}).get(name, ())]
                left = 1000 - sum(min(seat.task.shape.needs[name], 1000) for seat in on_it)
                assert left >= 0 and share == (0 if number in node.spec.unhealthy.get(name, ()) else left)
    for name in node.capacity:
        assert node.usable.free[name] == min(node.now.free[name], node.later.free[name])
    assert node.reservation or node.open is node.usable


def _check_job(job):
    waiting = 0
    for task in job.tasks.values():
        places = [index for index, _ in task.queued()] + [*task.running, *(task.holds or ()), *(task.resting or ())]
        assert len(set(places)) == len(places) and task.pending == len(list(task.queued()))
        assert task.ready == task.finished + sum(not seat.departure for seat in task.running.values())
        waiting += task.waiting
    assert job.ready == sum(task.ready for task in job.tasks.values())
    assert (job.allocated, job.held, job.waiting) == (len(job.allocations()), len(job.holds()), waiting)
    assert (job.ended is None) == bool(job.unfinished)
    assert not job.held or job.held >= job.missing


def _check_meters(cluster, seats):
    accounts = [account for queue in cluster.queues.values() for account in queue.accounts.values()]
    for meter in {meter for account in accounts for meter in account.meters}:
        inside = [
            seat
            for seat in seats
            if cluster.queues[meter.path].contains(seat.task.job.queue)
            and meter.user in (None, seat.task.job.account.user)
            and (meter not in accounts or seat.task.job.queue.path == meter.path)
        ]
        assert +Counter(meter.used) == held_by(seat for seat in inside if seat.id)
        assert Counter(meter.leaving) == held_by(seat for seat in inside if seat.departure)
        assert Counter(meter.held) == held_by(seat for seat in inside if not seat.id)
        if meter.max_jobs is not None:
            assert meter.active_jobs == len({seat.task.job for seat in inside})


def _check_tiers(cluster, seats):
    staying = [seat for seat in seats if not seat.departure]
    assert set(filter(None, cluster.tiers)) == {seat.task.tier for seat in staying}
    counts = Counter((seat.task.tier, bool(seat.id)) for seat in staying)
    for seat in staying:
        tier, job = seat.task.tier, seat.task.job
        assert (tier.leaf, tier.job_priority, tier.task_priority) == (job.queue, job.priority, seat.task.spec.priority)
        assert (tier.running, tier.held) == (counts[tier, True], counts[tier, False])
        assert all(tier.biggest[name] >= amount for name, amount in seat.task.shape.items)


def _check_columns(cluster):
    for name in cluster.nodes.capacity:
        most, later, capacity = cluster.columns.most(name), cluster.columns.later(name), cluster.columns.capacity(name)
        for node in cluster.nodes:
            expected = node.usable.most.get(name, 0), node.later.free.get(name, 0), node.capacity.get(name, 0)
            assert (most[node.index], later[node.index], capacity[node.index]) == expected


def _check_census(scheduler):
    census, cluster = scheduler.rounds.planner.census, scheduler.cluster
    counted = Counter()
    for shard in map(census.shard, range(census.shard_count)):
        for name, amounts in shard.amounts.items():
            for row in np.flatnonzero(amounts):
                counted[shard.first + shard.node[row], shard.tier[row], name] += amounts[row]
    expected = Counter()
    for node in cluster.nodes:
        for seat in node.staying():
            expected.update({(node.index, seat.task.tier.number, name): need for name, need in seat.task.shape.items})
    assert counted == expected


def _check_backlog(scheduler):
    """Whatever waits has been explained, and stands in the line that it belongs in."""
    backlog = scheduler.rounds.backlog
    in_lines = set()
    for group in (group for groups in backlog.sleeping.values() for group in groups):
        assert not group.pages_waking
        for line in group.lines.values():
            assert line.members and not line.awake and line.page.lines[line.row] is line and line.page in group.pages
            in_lines.update(task for _, _, task in line.members)
    expected = set()
    for job in scheduler.cluster.jobs.values():
        assert {report.task: report.pending for report in job.reported} == {
            name: task.waiting for name, task in job.tasks.items() if task.waiting
        }
        if job.waiting and not gate(job):
            expected.update(job.pending_tasks()[:1] if job.missing else job.pending_tasks())
    assert in_lines == expected
    assert set(scheduler.rounds.reporter.blocked) == {job for job in scheduler.cluster.jobs.values() if job.waiting}
    waiting = Counter()
    for job in scheduler.cluster.jobs.values():
        waiting[job.queue.path] += job.waiting
    assert scheduler.rounds.reporter.pending_by_leaf == +waiting
    assert sum(scheduler.rounds.reporter.pending_by_reason.values()) == waiting.total()
    assert {one.job for one in scheduler.rounds.reservations.by_leaf.values()} == set(scheduler.cluster.starving)
