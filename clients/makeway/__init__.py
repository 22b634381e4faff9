"""The makeway SDK.

with makeway.Client() as client, client.job("train", resources={"gpu": 1}) as job:
    [allocation] = job.wait_placed()
    while not job.preempted():
        ...
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from makeway.asynchronous import AsyncClient as AsyncClient
    from makeway.exports import *  # noqa: F403
else:
    # Loaded on first use, so that neither the command line nor a blocking program pays for what it does not need.
    def __getattr__(name: str) -> Any:
        if name == "AsyncClient":
            return import_module("makeway.asynchronous").AsyncClient
        if name == "__all__":
            return [*import_module("makeway.exports").__all__, "AsyncClient"]
        if name in ("describe", "events", "explain") or name[:1].isupper():
            return getattr(import_module("makeway.exports"), name)
        raise AttributeError(f"module 'makeway' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
