"""Checks an ask whole, and only then lets it change anything."""

from typing import Any

from msgspec.structs import replace

from makeway_daemon.core.access import Caller
from makeway_daemon.core.adoption import Place, plan_adoption
from makeway_daemon.core.lifecycle import Lifecycle
from makeway_daemon.core.private import StoredLaunch
from makeway_daemon.core.state.books import new_job, put_task
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Seat
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.state.timers import Timer
from makeway_protocol import limits, requests
from makeway_protocol.durations import Duration, parse_duration
from makeway_protocol.errors import Conflict, Invalid, LimitExceeded, NotFound, shown, suggestion
from makeway_protocol.events import Submitted
from makeway_protocol.records import JobSpec, TaskSpec
from makeway_protocol.requests import Ask

DEFAULT_PRIORITY = 50
_PLAIN_JOB = JobSpec()
_NONE_GIVEN = (None,) * len(JobSpec.__struct_fields__)
_TASK_OPTIONS = ("resources", "priority", "min_available", "ports", "constraints", "prefer", "tolerations")

_Addition = tuple[requests.Task, TaskSpec, Shape]


def admit(life: Lifecycle, ask: Ask, caller: Caller) -> Job:
    cluster, ledger = life.cluster, life.ledger
    job = cluster.jobs.get(ask.job)
    if job is None:
        leaf, user, priority, spec = _check_new(cluster, ask, caller)
    else:
        _check_repeat(job, ask, caller)
        leaf, user, priority, spec = job.queue, job.account.user, job.priority, job.spec
    additions = _additions(cluster, job, ask, user, ask.job if spec.one_per_node else None)
    if job is not None:
        if not additions:
            return job
        _check_growth(cluster, job, caller)
    adopted = None
    for task, _, _ in additions:
        if task.running_on and not (job and task.name in job.tasks):
            caller.require_admin("adopt running work with running_on")
            adopted = plan_adoption(cluster, ask, job, additions)
            break

    head = ledger.head()
    job = job or new_job(cluster, ask.job, leaf, user, priority, spec)
    for task, task_spec, shape in additions:
        added = put_task(cluster, job, task_spec, shape)
        if task.launch and not added.launch:
            added.launch = task.launch
            ledger.private.append(StoredLaunch(job.name, task.name, task.launch))
    specs = [addition[1] for addition in additions]
    ledger.events.append(Submitted(*head, job.name, leaf.path, job.state, user, priority, specs, spec))
    if adopted:
        _adopt(life, job, adopted)
    for name in spec.after:
        if job.awaited and (before := cluster.jobs.get(name)) and before.state in ("failed", "cancelled"):
            life.fail_dependents(before, [job])
    return job


def find_leaf(cluster: Cluster, path: str) -> Queue:
    leaf = cluster.queues.get(path)
    if leaf is None or leaf.children:
        leaves = [name for name, queue in cluster.queues.items() if not queue.children]
        if leaf:
            inside = next(name for name in leaves if name.startswith(f"{path}."))
            raise Invalid(f"queue is {path!r}: expected a leaf, such as {inside!r}", {"field": "queue"})
        hint = suggestion(path, leaves) or f"; expected one of {', '.join(leaves[:10])}"
        raise NotFound(f"there is no queue {path!r}{hint}", {"field": "queue"})
    return leaf


def _check_new(cluster: Cluster, ask: Ask, caller: Caller) -> tuple[Queue, str, int, JobSpec]:
    leaf, user, spec = find_leaf(cluster, ask.queue or "default"), ask.user or caller.user, _PLAIN_JOB
    given = _given_options(ask)
    if "min_available" not in given:
        for task in ask.tasks:
            if task.min_available:
                given["min_available"] = given.get("min_available", 0) + task.min_available
    if given:
        spec = JobSpec(**given)
        if spec.min_available > limits.GANG_MINIMUM:
            raise LimitExceeded(f"min_available is {spec.min_available}: the limit is {limits.GANG_MINIMUM}")
        if spec.same and spec.prefer_same:
            raise Invalid("same and prefer_same are both given: expected one of them", {"field": "prefer_same"})
        for name in spec.after:
            if name not in cluster.jobs:
                raise NotFound(f"after names {name!r}, and there is no such job", {"field": "after"})
    priority = DEFAULT_PRIORITY if ask.priority is None else ask.priority
    if not caller.admin:
        if ask.priority is None:
            priority = min(priority, leaf.policy.max_priority)
        if user != caller.user:
            caller.require_admin("submit in another user's name")
        caller.require_entry(leaf, priority, spec.preemptible)
    if cluster.unfinished_by_user.get(user, 0) >= limits.UNFINISHED_JOBS_PER_USER:
        raise LimitExceeded(f"{user} has {limits.UNFINISHED_JOBS_PER_USER} unfinished jobs, which is the limit")
    return leaf, user, priority, spec


def _given_options(ask: Ask) -> dict[str, Any]:
    values = (
        *(ask.min_available, ask.preemptible, ask.may_preempt, ask.after, ask.time_limit, ask.retries),
        *(ask.requeue, ask.lease, ask.same, ask.prefer_same, ask.spread, ask.one_per_node),
    )
    if values == _NONE_GIVEN:
        return {}
    given: dict[str, Any] = {
        key: value for key in JobSpec.__struct_fields__ if (value := getattr(ask, key)) is not None
    }
    for key in ("time_limit", "lease"):
        if key in given:
            given[key] = _positive_duration(given[key], key)
    if "after" in given:
        given["after"] = tuple(dict.fromkeys(given["after"]))
    return given


def _positive_duration(value: Duration, field: str) -> float:
    if seconds := parse_duration(value, field):
        return seconds
    raise Invalid(f"{field} is {shown(value)}: expected a duration above 0", {"field": field})


def _check_repeat(job: Job, ask: Ask, caller: Caller) -> None:
    if ask.must_be_new:
        raise Conflict(f"the name {job.name!r} is in use, by a job whose state is {job.state}", {"field": "job"})
    caller.require_owner(job)
    priority = job.asked_priority if ask.priority == job.asked_priority else job.priority
    had = {"queue": job.queue.path, "user": job.account.user, "priority": priority}
    for key, value in ({key: getattr(ask, key) for key in had} | _given_options(ask)).items():
        _require_same(job, key, value, had[key] if key in had else getattr(job.spec, key))


def _require_same(job: Job, field: str, value: object, had: object) -> None:
    if value is not None and value != had and (value or had):
        raise Conflict(f"{field} is {shown(value)}, but job {job.name!r} has {shown(had)}", {"field": field})


def _check_growth(cluster: Cluster, job: Job, caller: Caller) -> None:
    if job.outcome and (job.state != "finished" or job.awaited):
        raise Conflict(f"job {job.name!r} is {job.state}, and cannot grow")
    leaf = find_leaf(cluster, job.queue.path)
    caller.require_entry(leaf, job.priority, job.spec.preemptible)


def _additions(cluster: Cluster, job: Job | None, ask: Ask, user: str, token: str | None) -> list[_Addition]:
    """The tasks that are new or larger."""
    additions = []
    for position, task in enumerate(ask.tasks):
        shape = cluster.shapes.of(task, user if task.launch else None, token, position)
        if job and (known := job.tasks.get(task.name)):
            _check_same_task(job, task, shape, position)
            if task.count > known.spec.count:
                additions.append((task, replace(known.spec, count=task.count), known.shape))
            continue
        if task.launch:
            _check_launch(task.launch, position)
        spec = TaskSpec(
            task.name,
            task.count,
            shape.public,
            task.priority or 0,
            task.min_available or 0,
            task.ports or None,
            task.constraints or (),
            task.prefer or (),
            task.tolerations or (),
            task.required_node,
            task.launch is not None,
        )
        additions.append((task, spec, shape))
    if job or len(ask.tasks) > 1:
        _check_size(job, ask)
    return additions


def _check_same_task(job: Job, task: requests.Task, shape: Shape, position: int) -> None:
    known = job.tasks[task.name]
    for key in (*_TASK_OPTIONS, "required_node"):
        value = shape.public if key == "resources" and task.resources is not None else getattr(task, key)
        _require_same(job, f"tasks[{position}].{key}", value, getattr(known.spec, key))
    if task.launch and task.launch != known.launch:
        raise Conflict(f"tasks[{position}].launch is not the one that job {job.name!r} has")


def _check_launch(launch: requests.Launch, position: int) -> None:
    texts = [*launch.command, launch.directory, *launch.environment, *launch.environment.values()]
    field = f"tasks[{position}].launch"
    if sum(map(len, texts)) + len(texts) > limits.LAUNCH_BYTES:
        raise LimitExceeded(f"{field} is larger than the limit, {limits.LAUNCH_BYTES} bytes", {"field": field})
    if any("\0" in text for text in texts) or any("=" in name or not name for name in launch.environment):
        raise Invalid(f"{field} has a NUL character, or a variable that cannot be named so", {"field": field})


def _check_size(job: Job | None, ask: Ask) -> None:
    counts = {name: task.spec.count for name, task in job.tasks.items()} if job else {}
    named: set[str] = set()
    for task in ask.tasks:
        if task.name in named:
            raise Invalid(f"tasks has {task.name!r} twice: expected a name for each", {"field": "tasks"})
        named.add(task.name)
        counts[task.name] = max(task.count, counts.get(task.name, 0))
    tasks: list[requests.Task | TaskSpec] = [*ask.tasks, *(task.spec for task in (job.tasks.values() if job else ()))]
    selectors = {task.name: len(task.constraints or ()) + len(task.prefer or ()) for task in tasks}
    if sum(selectors.values()) > limits.SELECTORS_PER_JOB:
        raise LimitExceeded(f"job {ask.job!r} would have more than {limits.SELECTORS_PER_JOB} constraints in all")
    if len(counts) > limits.TASKS_PER_JOB or sum(counts.values()) > limits.INSTANCES_PER_JOB:
        raise LimitExceeded(
            f"job {ask.job!r} would have {len(counts)} tasks and {sum(counts.values())} instances: "
            f"the limits are {limits.TASKS_PER_JOB} and {limits.INSTANCES_PER_JOB}"
        )


def _adopt(life: Lifecycle, job: Job, adopted: dict[str, list[Place]]) -> None:
    cluster, nodes = life.cluster, dict[Node, None]()
    for name, places in adopted.items():
        seats = [Seat(job.tasks[name], *place) for place in places]
        for seat in seats:
            seat.node.occupy(seat)
            cluster.nodes.touch(seat.node)
            nodes[seat.node] = None
        life.ledger.start(job.tasks[name], seats)
    job.reported = ()
    life.ledger.evaluate(job, {}, adopted=True)
    cluster.suspects.update(dict.fromkeys(job.queue.chain))
    for node in nodes:
        life.check_node_holds(node)
        if node.drain_deadline is not None:
            cluster.timers.set(Timer.DRAIN, node, node.drain_deadline)
    if job.account.limits:
        life.check_quota_holds()
