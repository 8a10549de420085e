"""A seccomp filter for the system calls that namespaces and file modes alone do not contain."""

import ctypes
import errno
import os
import socket
import struct

from .libc import PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, prctl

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

LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
NUMBER, ARCHITECTURE, FIRST_ARGUMENT, SECOND_ARGUMENT = 0, 4, 16, 24
ALLOW, FAIL = 0x7FFF0000, 0x00050000
X32_CALLS, CLONE_NEWUSER = 0x40000000, 0x10000000


def _step(code: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_so, skip_if_not, value)


def _when(number: int, *steps: bytes) -> list[bytes]:
    return [_step(IF_EQUAL, number, 0, len(steps)), *steps]


def restrict() -> None:
    """Filter this thread and all that it starts, for good."""
    audit, column = ARCHITECTURES[os.uname().machine]
    allow, absent, refuse = (_step(RETURN, v) for v in (ALLOW, FAIL | errno.ENOSYS, FAIL | errno.EPERM))
    argument = _step(LOAD, FIRST_ARGUMENT)
    steps = [_step(LOAD, ARCHITECTURE), _step(IF_EQUAL, audit, 1), absent]
    steps += [_step(LOAD, NUMBER), _step(IF_AT_LEAST, X32_CALLS, 0, 1), absent]
    for calls, error in ((ABSENT, errno.ENOSYS), (UNSUPPORTED, errno.ENOTSUP), (IGNORED, 0)):
        for numbers in calls.values():
            steps += _when(numbers[column], _step(RETURN, FAIL | error))
    steps += _when(CLONE[column], argument, _step(IF_ANY_BIT, CLONE_NEWUSER, 0, 1), refuse, allow)
    steps += _when(PRLIMIT[column], argument, _step(IF_EQUAL, 0, 1), refuse, allow)
    requests = [step for request in INODE_REQUESTS for step in _when(request, refuse)]
    steps += _when(IOCTL[column], _step(LOAD, SECOND_ARGUMENT), *requests, allow)
    families = [step for family in FAMILIES for step in _when(family, allow)]
    steps += [*_when(SOCKET[column], argument, *families, refuse), allow]

    code = ctypes.create_string_buffer(b"".join(steps))
    header = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    prctl(PR_SET_SECCOMP, 2, ctypes.addressof(header))
