"""Tells systemd, if it started the daemon, that it is ready, reloading, alive or stopping. See sd_notify(3)."""

import contextlib
import os
import socket


def notify(state: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        # A notice that is lost is systemd's to act on; it is no reason to stop scheduling.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto(state.encode(), "\0" + path[1:] if path.startswith("@") else path)
