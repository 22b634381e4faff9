"""Answers requests for output. The agent fetches them from the daemon, and so needs no open port."""

from makeway.agent.spool import read_spool
from makeway.agent.work_dir import WorkDir
from makeway.operations import Operations
from makeway_protocol.control import ServeOutput
from makeway_protocol.output import Output, Query


class OutputServer:
    def __init__(self, client: Operations, work_dir: WorkDir) -> None:
        self._client = client
        self._work_dir = work_dir
        self._queries: list[Query] = []

    async def exchange(self, wait: bool = True) -> None:
        """Hands in the answers so far, and takes new queries. Raises Conflict if the node has another agent."""
        identity, queries, self._queries = self._work_dir.identity, self._queries, []
        answers = {query.ticket: self._answer(query) for query in queries}
        request = ServeOutput(node=identity.node, agent=identity.id, answers=answers, wait=wait)
        self._queries = await self._client.call(request, list[Query])

    def _answer(self, query: Query) -> Output:
        run = self._work_dir.find(query.allocation)
        if run is None or run.record.allocation.job != query.job:
            return Output("unknown")
        if run.record.closed is not None and query.started not in (None, run.record.allocation.started):
            return Output("unknown")  # one from an earlier store, whose namesake is about to start
        if query.user not in (None, run.record.user):
            return Output("forbidden")
        start, pieces, end, written = read_spool(run.folder.path, query.offset)
        if not pieces and (run.outcome or run.record.closed is not None):
            return Output("complete", [], end, run.outcome.unwritten if run.outcome else 0, written)
        return Output("open", pieces, end, start - query.offset, written)
