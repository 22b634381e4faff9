"""Durability, for the daemon's store and the agent's work directory alike."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    """Flushes a file, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
