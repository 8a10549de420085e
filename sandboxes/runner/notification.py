"""A system call that waits for another process's answer. See seccomp_unotify(2)."""

import fcntl
import os
import struct
from contextlib import suppress

from .seccomp import BROKERED, column

RECEIVE, SEND, ADD_DESCRIPTOR, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
REQUEST, RESPONSE, DESCRIPTOR = struct.Struct("QIIiIQ6q"), struct.Struct("QqiI"), struct.Struct("QIIII")
CONTINUE = AT_NUMBER = WAKE_ON_THIS_CORE = 1
LONGEST_PATH = 4096
NAMES = {numbers[column()]: name for name, numbers in BROKERED.items()}


def hasten(listener: int) -> None:
    """Have the kernel switch straight between the caller and its broker, as it can from Linux 6.6."""
    with suppress(OSError):
        fcntl.ioctl(listener, SET_FLAGS, WAKE_ON_THIS_CORE)


def integer(argument: int) -> int:
    """Read an argument as the kernel reads an `int`, whose register's upper half may hold anything."""
    return (argument + (1 << 31)) % (1 << 32) - (1 << 31)


class Notification:
    """The next waiting call. Making one raises `FileNotFoundError` if a signal has cancelled it."""

    def __init__(self, listener: int) -> None:
        self._listener = listener
        request = fcntl.ioctl(listener, RECEIVE, bytes(REQUEST.size))
        self._id, self.thread, _, number, _, _, *self.arguments = REQUEST.unpack(request)
        self.name = NAMES[number]

    def read(self, address: int, size: int) -> bytes:
        """Copy from the caller's memory, which its other threads may change at any time."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def path(self, address: int) -> str:
        return os.fsdecode(self.read(address, LONGEST_PATH).partition(b"\0")[0])

    def give(self, descriptor: int, flags: int, number: int | None = None) -> int:
        """Move a descriptor to the caller, in place of `number` if that is given. Return its number there."""
        try:
            where = (0, descriptor, 0) if number is None else (AT_NUMBER, descriptor, number)
            request = bytearray(DESCRIPTOR.pack(self._id, *where, flags & os.O_CLOEXEC))
            return int(fcntl.ioctl(self._listener, ADD_DESCRIPTOR, request))
        finally:
            os.close(descriptor)

    def answer(self, result: int | None, error: int = 0) -> None:
        """With neither a result nor an error, the kernel goes on to make the call."""
        flags = CONTINUE if result is None and not error else 0
        with suppress(OSError):  # The caller has been killed or interrupted.
            fcntl.ioctl(self._listener, SEND, RESPONSE.pack(self._id, result or 0, -error, flags))
