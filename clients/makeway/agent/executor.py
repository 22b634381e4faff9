"""Makes what runs on the node agree with what the daemon has placed there. Every step is safe to repeat."""

import contextlib
from pathlib import Path

import trio
from loguru import logger

from makeway.agent.environment import environment
from makeway.agent.folder import Order, Outcome
from makeway.agent.gpus import Gpus
from makeway.agent.runs import MARK, Lease, Run
from makeway.agent.spawn import CANNOT_RUN
from makeway.agent.work_dir import WorkDir
from makeway.operations import Operations
from makeway_protocol.errors import Forbidden, NotFound
from makeway_protocol.requests import Release
from makeway_protocol.results import AllocationInfo, Done, LaunchInfo


class Executor:
    nursery: trio.Nursery

    def __init__(
        self, client: Operations, work_dir: WorkDir, gpus: Gpus, cgroups: Path | None, output_limit: int
    ) -> None:
        self.changed = trio.Event()
        self._client = client
        self._work_dir = work_dir
        self._gpus = gpus
        self._cgroups = cgroups
        self._output_limit = output_limit
        self._lease: Lease = (0, 0)

    def adopt(self, nursery: trio.Nursery) -> None:
        """Takes over what an earlier agent left."""
        self.nursery = nursery
        for run in self._work_dir.open.values():
            nursery.start_soon(self._watch, run)

    def renew(self, lease: Lease) -> None:
        self._lease = lease
        for run in self._work_dir.open.values():
            run.renew(lease)

    def clear_all_but(self, allocations: list[AllocationInfo]) -> bool:
        """Kills other work at once, since it may be starting elsewhere. True when none of it is left."""
        placed, clear = {one.allocation: one for one in allocations}, True
        for number, run in list(self._work_dir.open.items()):
            if number in placed and run.stands_for(placed[number]):
                continue
            if run.outcome:
                self._work_dir.close(run)
            else:
                run.give_notice(0)
                clear = False
        return clear

    async def follow(self, allocations: list[AllocationInfo]) -> None:
        may_start, new = self.clear_all_but(allocations), []
        for one in allocations:
            run = self._work_dir.find(one.allocation)
            with contextlib.suppress(NotFound, Forbidden):  # it has been taken off the node meanwhile
                if run is None or not run.stands_for(one):
                    new += [await self._client.get_launch(one.allocation)] if may_start else []
                elif run.outcome or run.record.closed is not None:
                    await self._report(run, run.outcome or Outcome("lost"))
                elif one.deadline is not None and not run.told:
                    # The whole grace from now, not the deadline: that is on the clock of another machine.
                    run.give_notice((await self._client.get_launch(one.allocation)).grace)
                    logger.info(f"{run} must leave: {one.reason}")
        # Only now, so that no member of a gang has ended before its neighbours have learnt of it.
        for info in new:
            await self._start(info)

    async def _start(self, info: LaunchInfo) -> None:
        run = self._work_dir.add(info.allocation, info.user, self._cgroups)
        try:
            await trio.to_thread.run_sync(self._work_dir.store, run)
            if info.allocation.deadline is None:
                await run.start(self._order(run, info), self._lease)
                logger.info(f"{run} starts for {info.user!r}")
            else:
                run.outcome = Outcome("told")
        except OSError as error:
            run.outcome = Outcome("exited", CANNOT_RUN, f"the node cannot start it: {error.strerror}")
        self.nursery.start_soon(self._watch, run)

    def _order(self, run: Run, info: LaunchInfo) -> Order:
        launch, resources = info.launch, info.allocation.resources
        return Order(
            user=info.user,
            command=launch.command,
            directory=launch.directory,
            environment=environment(info, self._gpus.names_for_cuda) | {MARK: run.folder.path.name},
            umask=launch.umask,
            cpu=resources.get("cpu"),
            memory=resources.get("memory"),
            cgroup=run.record.cgroup,
            grace=info.grace,
            output_limit=self._output_limit,
        )

    async def _watch(self, run: Run) -> None:
        await run.wait()
        self.changed.set()

    async def _report(self, run: Run, outcome: Outcome) -> None:
        one, message = run.record.allocation, outcome.message
        release = Release(
            one.job, allocation=one.allocation, confirmed=True, exit_status=outcome.status, message=message
        )
        if outcome.ending == "exited":
            release.finished, release.failed = outcome.status == 0, outcome.status != 0
        else:
            # Under notice the daemon goes by the notice, whatever is said here.
            release.requeue = outcome.ending == "told" or (await self._client.get_launch(one.allocation)).requeue
            release.failed = not release.requeue
        await self._client.call(release, Done)
        status = "" if outcome.status is None else f" with status {outcome.status}"
        logger.info(f"{run} is gone{status}{f': {message}' if message else ''}")
        if run.record.closed is None:
            self._work_dir.close(run)
