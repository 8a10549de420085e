"""The system calls that the standard library does not wrap."""

import ctypes
import os

LIBC = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECUREBITS = 28
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
PR_CAP_AMBIENT = 47


def call(name: str, *arguments: int | str | bytes | None) -> int:
    words = [os.fsencode(a) if isinstance(a, str | bytes) else ctypes.c_ulong(a or 0) for a in arguments]
    result: int = getattr(LIBC, name)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}{arguments}: {os.strerror(number)}")
    return result


def prctl(option: int, first: int, second: int = 0) -> None:
    call("prctl", option, first, second, 0, 0)
