"""A worker's start and end. The front runs this with its pid, the link's descriptor and what to open."""

import contextlib
import gc
import os
import signal
import socket
import sys
import traceback
from typing import cast

import msgspec

from makeway_daemon.service import link
from makeway_daemon.service.worker.forks import die_with_parent
from makeway_daemon.service.worker.runner import Runner
from makeway_daemon.service.worker.standby import StandbyRunner
from makeway_daemon.store import open_store
from makeway_daemon.store.etcd_settings import EtcdSettings
from makeway_daemon.store.interface import SharedJournal
from makeway_protocol.errors import MakewayError


def main(parent: str, descriptor: str, state_dir: str, store: str, partition: str) -> int:
    # A terminal or systemd signals the whole group, but the front decides when its workers stop.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    die_with_parent(int(parent))
    # Deeper than any message that the front lets through.
    sys.setrecursionlimit(4_000)
    gc.disable()
    front = socket.socket(fileno=int(descriptor))
    try:
        etcd = msgspec.json.decode(store, type=EtcdSettings | None)
        with contextlib.closing(open_store(state_dir, etcd).open_journal(partition)) as journal:
            if etcd is None:
                Runner(partition, journal, front).run()
            else:
                StandbyRunner(partition, cast(SharedJournal, journal), front).run()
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
