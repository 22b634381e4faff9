import anyio
import pytest

import makeway

GPU = {"gpu": 1}


@pytest.fixture(params=["trio", "asyncio"])
def play(request, address):
    """Runs `story(client, name)` on each event loop."""

    async def main(story):
        with anyio.fail_after(60):
            async with makeway.AsyncClient(address) as client:
                await client.put_node("n1", GPU)
                await story(client, request.node.name)

    return lambda story: anyio.run(main, story, backend=request.param)


def test_preemption_reaches_a_waiting_task(play):
    async def urgent(client, name):
        async with client.job(name, resources=GPU) as job:
            await job.wait_placed()

    async def story(client, name):
        async with client.job(name, resources=GPU, priority=1) as job, anyio.create_task_group() as group:
            await job.wait_placed()
            group.start_soon(urgent, client, f"urgent {name}")
            assert (await job.wait_preempted()).by == f"urgent {name}"
            await job.requeue()
            await job.wait_placed()
        assert (await client.get_job(name)).state == "finished"

    play(story)


def test_an_exception_leaves_the_block_as_itself(play):
    async def story(client, name):
        with pytest.raises(KeyError):
            async with client.job(name):
                raise KeyError
        assert (await client.get_job(name)).state == "failed"

    play(story)


def test_cancellation_still_ends_the_job(play):
    async def story(client, name):
        with anyio.CancelScope() as scope:
            async with client.job(name, resources={"gpu": 2}) as job:
                scope.cancel()
                await job.wait_placed()
        assert scope.cancelled_caught
        assert (await client.get_job(name)).state == "failed"

    play(story)


def test_the_lease_is_renewed(play):
    async def story(client, name):
        async with client.job(name, lease=1.5):
            await client.ask(f"unattended {name}", lease=2)
            async with client.watch(f"unattended {name}") as unattended:
                await unattended.wait_ended()
            assert (await client.get_job(name)).state == "running"

    play(story)


def test_a_long_pipeline_and_a_cancelled_one_leave_the_client_usable(play):
    async def story(client, name):
        refused = [makeway.Ask("x" * 250, [makeway.Task()], queue="q" * 250)] * 3000
        assert len(await client.pipeline(refused)) == 3000
        with anyio.move_on_after(0.02):
            await client.pipeline(refused)
        assert (await client.get_node("n1")).node == "n1"

    play(story)


def test_closing_a_stream_ends_the_task_that_iterates_over_it(play):
    async def story(client, name):
        seen, first = [], anyio.Event()

        async def collect(stream):
            async for event in stream:
                seen.append(event.job)
                first.set()

        async with anyio.create_task_group() as group, client.events(types=["submitted"]) as stream:
            group.start_soon(collect, stream)
            await client.ask(name)
            await first.wait()
            await anyio.wait_all_tasks_blocked()
        assert seen == [name]

    play(story)
