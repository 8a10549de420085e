"""Seccomp filters for the system calls that namespaces, Landlock and file modes do not contain.

`restrict` is for every confined backend. `notify` adds what a program needs that has no namespaces.
"""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Mapping

from .libc import PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS, call, prctl

# The audit number of each architecture, and its column in the tables below.
ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

# These hold data that would outlast the program or escape the memory count, or they open up the kernel.
ABSENT = {
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "unshare": (272, 97),
    "clone3": (435, 435),  # A filter cannot see its flags; the C library falls back on clone.
    "io_uring_setup": (425, 425),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
}
# Attributes would stay on the writable folders themselves. Copying tools expect this refusal.
UNSUPPORTED = {"setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463)}
# These would take a program off its cores or slow the warm parent. They succeed and do nothing.
IGNORED = {
    "sched_setaffinity": (203, 122),
    "sched_setscheduler": (144, 119),
    "sched_setparam": (142, 118),
    "sched_setattr": (314, 274),
    "setpriority": (141, 140),
    "ioprio_set": (251, 30),
}
CLONE, IOCTL, PRLIMIT, SOCKET = (56, 220), (16, 29), (302, 261), (41, 198)
# These set an inode's flags, generation (two ways), project or encryption, which would stay on a folder too.
INODE_REQUESTS = (0x40086602, 0x40087602, 0x40086604, 0x401C5820, 0x800C6613)
# The families that a network namespace confines.
FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, 16)  # The last is netlink.

# The tables from here on are for `notify`. None stands for a call that an architecture lacks.
# Without namespaces, these would reach other processes' objects or files, or get round the broker.
ALSO_ABSENT = {
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "semctl": (66, 191),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "mq_unlink": (241, 181),
    "ptrace": (101, 117),
    "setns": (308, 268),
    "pidfd_send_signal": (424, 424),
    "pidfd_getfd": (438, 438),
    "inotify_add_watch": (254, 27),
    "fanotify_init": (300, 262),
    "open_by_handle_at": (304, 265),
    "openat2": (437, 437),
    "fchmodat2": (452, 452),
}
FIRST_UNKNOWN = 463
"""Later calls are absent too. Several of them change a file's attributes."""
ALSO_UNSUPPORTED = {
    "getxattr": (191, 8),
    "lgetxattr": (192, 9),
    "fgetxattr": (193, 10),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
}
REFUSED = {
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
}
BROKERED = {
    "open": (2, None),
    "openat": (257, 56),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "link": (86, None),
    "linkat": (265, 37),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "utimensat": (280, 88),
    "truncate": (76, 45),
    "connect": (42, 203),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "setsid": (112, 157),
    "setpgid": (109, 154),
}
FCNTL, PRCTL, SECCOMP, SOCKETPAIR = (72, 25), (157, 167), (317, 277), (53, 199)
# F_SETOWN and F_SETOWN_EX have the kernel signal any process. F_SETLEASE holds up those who open a file.
FCNTL_COMMANDS = (8, 15, 1024)
# File systems' own requests (ext4, Btrfs, XFS, F2FS) need no file open for writing. The last is sockets'.
IOCTL_TYPES = (0x6600, 0x9400, 0x5800, 0xF500, 0x8900)
# A datagram could be sent to any address, with no `connect`.
SOCKET_TYPES = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)

LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
NUMBER, ARCHITECTURE, ARGUMENTS = 0, 4, 16
FAIL = 0x00050000
X32_CALLS, CLONE_NEWUSER = 0x40000000, 0x10000000
SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE = 1, 8, 32


def _step(code: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_so, skip_if_not, value)


ALLOW, NOTIFY = _step(RETURN, 0x7FFF0000), _step(RETURN, 0x7FC00000)
IGNORE, REFUSE, NO_SUCH_CALL, NO_SUPPORT, NO_SUCH_REQUEST = (
    _step(RETURN, FAIL | error) for error in (0, errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.ENOTTY)
)


def column() -> int:
    machine = os.uname().machine
    if machine not in ARCHITECTURES:
        raise OSError(f"there is no seccomp filter for {machine}")
    return ARCHITECTURES[machine][1]


def _argument(index: int) -> bytes:
    return _step(LOAD, ARGUMENTS + 8 * index)


def _when(value: int | None, *steps: bytes) -> list[bytes]:
    return [] if value is None else [_step(IF_EQUAL, value, 0, len(steps)), *steps]


def _any_of(values: tuple[int | None, ...], verdict: bytes) -> list[bytes]:
    return [step for value in values for step in _when(value, verdict)]


def _calls(table: Mapping[str, tuple[int | None, ...]], verdict: bytes) -> list[bytes]:
    return _any_of(tuple(numbers[column()] for numbers in table.values()), verdict)


def _start(first_absent: int) -> list[bytes]:
    """Turn away other architectures' calls and those numbered too high, and load the call's number."""
    audit = ARCHITECTURES[os.uname().machine][0]
    steps = [_step(LOAD, ARCHITECTURE), _step(IF_EQUAL, audit, 1), NO_SUCH_CALL]
    return [*steps, _step(LOAD, NUMBER), _step(IF_AT_LEAST, first_absent, 0, 1), NO_SUCH_CALL]


def _install(steps: list[bytes], flags: int = 0) -> int:
    code = ctypes.create_string_buffer(b"".join(steps))
    header = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    return call("syscall", SECCOMP[column()], SET_MODE_FILTER, flags, header)


def restrict() -> None:
    """Filter this thread and all that it starts, for good."""
    at = column()
    steps = _start(X32_CALLS)
    steps += [*_calls(ABSENT, NO_SUCH_CALL), *_calls(UNSUPPORTED, NO_SUPPORT), *_calls(IGNORED, IGNORE)]
    steps += _when(CLONE[at], _argument(0), _step(IF_ANY_BIT, CLONE_NEWUSER, 0, 1), REFUSE, ALLOW)
    steps += _when(PRLIMIT[at], _argument(0), _step(IF_EQUAL, 0, 1), REFUSE, ALLOW)
    steps += _when(IOCTL[at], _argument(1), *_any_of(INODE_REQUESTS, REFUSE), ALLOW)
    steps += _when(SOCKET[at], _argument(0), *_any_of(FAMILIES, ALLOW), REFUSE)
    _install([*steps, ALLOW])


def notify() -> int:
    """Add the second filter, and return the descriptor on which the `BROKERED` calls wait for an answer."""
    at = column()
    steps = _start(FIRST_UNKNOWN)
    steps += [
        *_calls(ALSO_ABSENT, NO_SUCH_CALL),
        *_calls(ALSO_UNSUPPORTED, NO_SUPPORT),
        *_calls(REFUSED, REFUSE),
    ]
    # Landlock asks for no right to write with these flags, and before ABI 3 it lets them truncate.
    unchecked = _any_of((os.O_TRUNC, os.O_ACCMODE, os.O_ACCMODE | os.O_TRUNC), REFUSE)
    for name, flags in (("open", 1), ("openat", 2)):
        mask = _step(AND, os.O_ACCMODE | os.O_TRUNC)
        steps += _when(BROKERED[name][at], _argument(flags), mask, *unchecked, NOTIFY)
    steps += _calls(BROKERED, NOTIFY)
    kinds = [_argument(1), _step(AND, 0xF), *_any_of(SOCKET_TYPES, ALLOW)]
    for number in (SOCKET[at], SOCKETPAIR[at]):
        steps += _when(number, _argument(0), *_when(socket.AF_UNIX, *kinds), REFUSE)
    steps += _when(FCNTL[at], _argument(1), *_any_of(FCNTL_COMMANDS, REFUSE), ALLOW)
    steps += _when(IOCTL[at], _argument(1), _step(AND, 0xFF00), *_any_of(IOCTL_TYPES, NO_SUCH_REQUEST), ALLOW)
    # The broker must be able to read the program's memory, and a later listener would answer in its place.
    steps += _when(PRCTL[at], _argument(0), *_when(PR_SET_DUMPABLE, IGNORE), ALLOW)
    steps += _when(SECCOMP[at], _argument(1), _step(IF_ANY_BIT, NEW_LISTENER, 0, 1), REFUSE, ALLOW)
    steps.append(ALLOW)
    try:
        return _install(steps, NEW_LISTENER | WAIT_KILLABLE)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise OSError("the container's manager holds the one seccomp listener that is allowed") from error
        return _install(steps, NEW_LISTENER)  # Before Linux 5.19, a signal can interrupt any brokered call.
