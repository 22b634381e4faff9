"""Six trials share two GPUs, each trial in its own asyncio task. The same client works under Trio.

Run it as it is: it starts a daemon of its own.
"""

import asyncio

import makeway
from makeway.throwaway import throwaway_daemon


async def trial(client: makeway.AsyncClient, rate: float) -> None:
    async with client.job(f"rate-{rate}", resources={"gpu": 0.5}) as job:
        [allocation] = await job.wait_placed()
        print(f"{job.name} runs on half of {allocation.devices}")
        await asyncio.sleep(0.05)


async def main(address: str) -> None:
    async with makeway.AsyncClient(address) as client:
        await client.put_node("n1", {"gpu": 2})
        await asyncio.gather(*(trial(client, rate) for rate in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)))
        print(f"{(await client.list_jobs(states=['finished'])).total} trials finished")


if __name__ == "__main__":
    with throwaway_daemon() as daemon:
        asyncio.run(main(daemon.address))
