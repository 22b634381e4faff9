"""A made-up GPU cluster that stays busy, for `makeway demo --dashboard`."""

import itertools
import random
from typing import NamedTuple

from makeway.blocking import Client
from makeway.options import AskOptions

CONFIG = """
http = "127.0.0.1:0"
job_retention = "15m"
event_retention = "1h"

[partitions.default]
grace = "4s"
reserve_after = "45s"

[partitions.default.queues]
production = { guaranteed = { gpu = 32 }, max = { gpu = 48 }, preemptible = false }
research = { guaranteed = { gpu = 160 }, max = { gpu = 192 } }
"research.language" = { guaranteed = { gpu = 96 }, max = { gpu = 144 } }
"research.vision" = { guaranteed = { gpu = 40 }, max = { gpu = 80 } }
"research.speech" = { guaranteed = { gpu = 24 }, max = { gpu = 40 } }
notebooks = { guaranteed = { gpu = 8 }, max = { gpu = 12 } }
batch = { max = { gpu = 40 } }
"""
STEP_SECONDS = 1
_DRAIN_STEPS = 40


class _Kind(NamedTuple):
    name: str
    queue: str
    priority: int
    instances: int
    gpu: float
    steps: int
    """How long one runs, on average."""
    at_once: int
    """How many are asked for at a time, on average."""
    model: str | None = None
    gang: bool = False


# Borrowers come first, so that the others have room to take back.
_KINDS = [
    _Kind("embed", "batch", 10, 6, 2, 90, 4, "h100"),
    _Kind("etl", "batch", 20, 3, 0, 25, 3),
    _Kind("sweep", "research.vision", 20, 8, 1, 60, 4),
    _Kind("transcribe", "research.speech", 30, 3, 2, 40, 3),
    _Kind("serve", "production", 80, 3, 2, 120, 4),
    _Kind("notebook", "notebooks", 50, 1, 0.5, 45, 9, "l4"),
    _Kind("segment", "research.vision", 60, 2, 4, 20, 2, gang=True),
    _Kind("finetune", "research.language", 40, 2, 4, 30, 3, "h100", gang=True),
    _Kind("pretrain", "research.language", 70, 4, 8, 35, 2, "h100", gang=True),
    _Kind("evaluate", "research.language", 90, 1, 4, 8, 1),
]


class DemoCluster:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._random = random.Random(1)
        self._numbers = itertools.count(101)
        self._steps = itertools.count()
        self._steps_left: dict[str, float] = {}
        self._add_nodes()
        client.ask("needs-b200", queue="research.vision", resources={"gpu": 8}, constraints=["model=b200"], user="demo")
        for kind in _KINDS:
            for _ in range(kind.at_once):
                self._submit(kind)
            client.list_queues()  # a read waits for the scheduling that is owed

    def step(self) -> None:
        """Jobs arrive and end, and now and then a node goes for repair."""
        unfinished = self._client.list_jobs(states=("pending", "running", "stopping")).jobs
        self._steps_left = {job.job: self._steps_left[job.job] for job in unfinished if job.job in self._steps_left}
        for job in unfinished:
            if job.state == "running" and job.job in self._steps_left:
                self._steps_left[job.job] -= 1
                if self._steps_left[job.job] <= 0:
                    self._client.finish(job.job, failed=self._random.random() < 0.05)
        for kind in _KINDS:
            present = sum(name.startswith(f"{kind.name}-") for name in self._steps_left)
            if present <= kind.at_once and self._random.random() < 2 * kind.at_once / kind.steps:
                self._submit(kind)
        repairs, phase = divmod(next(self._steps), _DRAIN_STEPS)
        if phase in (0, _DRAIN_STEPS - 1):
            self._client.drain_node(f"l4-{repairs % 8 + 1:02}", None if phase else "20s", undo=phase > 0)

    def _add_nodes(self) -> None:
        put = self._client.put_node
        for number in range(24):
            labels = {"model": "h100", "rack": f"r{number // 8 + 1}"}
            unhealthy = {"gpu": [5]} if number == 13 else {}
            put(f"h100-{number + 1:02}", {"cpu": 96, "memory": "1Ti", "gpu": 8}, labels=labels, unhealthy=unhealthy)
        for number in range(8):
            put(f"l4-{number + 1:02}", {"cpu": 48, "memory": "384Gi", "gpu": 4}, labels={"model": "l4", "rack": "r4"})
        for number in range(4):
            put(f"cpu-{number + 1:02}", {"cpu": 128, "memory": "512Gi"}, labels={"rack": "r5"})

    def _submit(self, kind: _Kind) -> None:
        name = f"{kind.name}-{next(self._numbers)}"
        options: AskOptions = {
            "queue": kind.queue,
            "user": f"{kind.queue.rpartition('.')[2]}-team",
            "priority": kind.priority,
            "count": kind.instances,
            "resources": {"gpu": kind.gpu, "cpu": 8 * kind.gpu or 32, "memory": f"{64 * kind.gpu or 96:g}Gi"},
            "constraints": [f"model={kind.model}"] if kind.model else [],
            "min_available": kind.instances if kind.gang else 0,
        }
        self._client.ask(name, **options)
        self._steps_left[name] = kind.steps * self._random.uniform(0.3, 1.7)
