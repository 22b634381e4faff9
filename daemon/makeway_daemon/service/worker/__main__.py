"""A worker's start and end. The front runs this with: its pid, the link's descriptor, the store, the partition."""

import contextlib
import gc
import os
import signal
import socket
import sys
import traceback

from makeway_daemon.service import link
from makeway_daemon.service.worker.forks import die_with_parent
from makeway_daemon.service.worker.runner import Runner
from makeway_daemon.store import open_store
from makeway_protocol.errors import MakewayError


def main(parent: str, descriptor: str, state_dir: str, partition: str) -> int:
    # A terminal or systemd signals the whole group, but the front decides when its workers stop.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    die_with_parent(int(parent))
    # Deeper than any message that the front lets through.
    sys.setrecursionlimit(4_000)
    gc.disable()
    front = socket.socket(fileno=int(descriptor))
    try:
        with contextlib.closing(open_store(state_dir).open_journal(partition)) as journal:
            Runner(partition, journal, front).run()
    except ConnectionError:
        return 1
    except MakewayError as error:
        failure = link.Failed(error.to_wire())
    except Exception as error:
        failure = link.Failed(MakewayError(f"a bug in makeway: {error!r}").to_wire(), traceback.format_exc())
    else:
        return 0
    with contextlib.suppress(ConnectionError):
        front.sendall(link.frame(failure))
    return 1


if __name__ == "__main__":
    # Everything is on disk, and freeing millions of objects one by one would only delay the exit.
    os._exit(main(*sys.argv[1:]))
