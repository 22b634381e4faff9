"""Keeps a copy of every job's state: list once, then follow the events from that point. Asks in bulk meanwhile.

Run it as it is: it starts a daemon of its own.
"""

from collections import Counter

import makeway
from makeway.throwaway import throwaway_daemon

with throwaway_daemon() as daemon, makeway.Client(daemon.address) as client:
    client.put_node("n1", {"cpu": 600})
    client.ask("early", resources={"cpu": 100})

    listing = client.list_jobs()
    states = {job.job: job.state for job in listing.jobs}

    one_core = [makeway.Task(resources={"cpu": 1})]
    client.ask_many(makeway.Ask(f"job-{number}", one_core) for number in range(1000))

    with client.events(after=listing.seq) as stream:
        for event in stream:
            if isinstance(event, makeway.events.JobEvent):
                states[event.job] = event.state
            if len(states) == 1001 and Counter(states.values())["running"] == 501:
                break
    print(dict(Counter(states.values())))
