"""Starts a command as its owner. Nothing that the owner chose is used before the rights are theirs."""

import ctypes
import os
import pwd
import signal
import warnings  # noqa: F401  os.execvpe imports it, and by then the owner may be unable to read Python's library
from typing import NoReturn

from makeway.agent.cgroups import Cgroup
from makeway.agent.folder import Order

CANNOT_RUN = 126
_NOT_FOUND = 127
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}

_libc = ctypes.CDLL(None, use_errno=True)


class Refused(Exception):
    """The command may not run on this node."""


def adopt_orphans() -> None:
    """From now on every descendant stays one, however it detaches itself."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def own_user() -> str:
    """As the daemon names a local user."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return f"uid:{os.geteuid()}"


def account_to_become(user: str) -> pwd.struct_passwd | None:
    """None if this process is the user's already."""
    if user == own_user():
        return None
    if os.geteuid() != 0:
        raise Refused("the node's agent runs only its own user's commands")
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise Refused("its owner has no account on the node") from None


def spawn(order: Order, cgroup: Cgroup | None, stdout: int, stderr: int, complaints: int) -> int:
    """Returns the id of a new process and its group. If it cannot start, it says why on `complaints` and exits."""
    account = account_to_become(order.user)
    if account:
        for pipe in (stdout, stderr):
            os.fchown(pipe, account.pw_uid, account.pw_gid)  # or opening /dev/stdout would fail
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE)
    try:
        if not (pid := os.fork()):
            try:
                for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (stdout, 1), (stderr, 2)):
                    os.dup2(source, target)
                _become_command(order, account, cgroup, complaints)
            finally:
                os._exit(CANNOT_RUN)
        return pid
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _become_command(order: Order, account: pwd.struct_passwd | None, cgroup: Cgroup | None, complaints: int) -> None:
    def give_up(what: str, subject: str, error: OSError, status: int = CANNOT_RUN) -> NoReturn:
        os.write(complaints, f"{what}: {error.strerror}".encode())
        os.write(2, f"makeway: {what}: {subject!r}: {error.strerror}\n".encode())
        os._exit(status)

    try:
        os.setsid()
        if cgroup:
            cgroup.join()
        if account:
            os.initgroups(account.pw_name, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # after setuid, which clears it
    except OSError as error:
        give_up("the node cannot start a process for its owner", order.user, error)
    for number in _CATCHABLE:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.umask(order.umask)
    try:
        os.chdir(order.directory)
    except OSError as error:
        give_up("its directory cannot be entered on the node", order.directory, error)
    try:
        os.execvpe(order.command[0], order.command, order.environment)
    except OSError as error:
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
        give_up("its command cannot be run on the node", order.command[0], error, status)


def _prctl(option: int, value: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
