"""A training loop that makes way when it is preempted, and goes on when it has room again.

Run it as it is: it starts a daemon of its own, and a colleague who needs the GPU for a moment.
"""

import threading
import time

import makeway
from makeway.throwaway import throwaway_daemon


def train(client: makeway.Client, steps: int, colleague: threading.Thread) -> None:
    step = 0
    with client.job("train", resources={"gpu": 1}, priority=20) as job:
        while step < steps:
            [allocation] = job.wait_placed()
            print(f"training on {allocation.node}, devices {allocation.devices}, from step {step}")
            while step < steps and not job.preempted():
                step += 1
                time.sleep(0.01)
                if step == 10:
                    colleague.start()
                    job.wait_preempted()  # only so that this example always tells the same story
            if notice := job.wait_preempted(timeout=0):
                print(f"preempted by {notice.by} ({notice.reason}); saving a checkpoint at step {step}")
                job.requeue()
    print(f"train is {client.get_job('train').state} after {step} steps")


def need_the_gpu(client: makeway.Client) -> None:
    with client.job("urgent", resources={"gpu": 1}, priority=50) as job:
        job.wait_placed()


if __name__ == "__main__":
    with throwaway_daemon() as daemon, makeway.Client(daemon.address) as client:
        client.put_node("n1", {"gpu": 1})
        train(client, 20, threading.Thread(target=need_the_gpu, args=(client,)))
