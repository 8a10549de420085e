"""The conversation with the host: fixed-size requests in; a line of JSON and the bytes it announces out.

A program's output is only ever held in mappings of its own, which are gone before the next fork. Had it been
on the heap, the next program could find it there.
"""

import json
import mmap
import os
import struct
from typing import NamedTuple

FORMAT = struct.Struct("!qdqq")
HEAD, TAIL = 2048, 6144
BUFFER = 1 << 20


class Request(NamedTuple):
    """Run slot/`serial`.py on slot/`serial`. Serial 0 ends the running program, and -1 the runner."""

    serial: int
    seconds: float = 0
    memory: int = 0
    submission: int = 0


def receive() -> Request:
    data = b""
    while len(data) < FORMAT.size:
        if not (more := os.read(0, FORMAT.size - len(data))):
            return Request(-1)
        data += more
    return Request(*FORMAT.unpack(data))


def _write(data: memoryview) -> None:
    sent = 0
    while sent < len(data):
        sent += os.write(1, data[sent:])


def send(**fields: object) -> None:
    _write(memoryview(json.dumps(fields).encode() + b"\n"))


def send_file(descriptor: int) -> None:
    with mmap.mmap(-1, BUFFER) as buffer, memoryview(buffer) as view:
        while size := os.readv(descriptor, [view]):
            _write(view[:size])


class Log:
    """The head of a stream, and a ring that holds its end."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.total = 0
        self._buffer = mmap.mmap(-1, HEAD + BUFFER)
        self._view = memoryview(self._buffer)

    def _place(self, position: int) -> int:
        return position if position < HEAD else HEAD + (position - HEAD) % BUFFER

    def read(self) -> int:
        size = os.readv(self.descriptor, [self._view[self._place(self.total) :]])
        self.total += size
        return size

    def sizes(self) -> tuple[int, int, int]:
        """The bytes in the head, left out, and in the tail."""
        head = min(self.total, HEAD)
        tail = min(self.total - head, TAIL)
        return head, self.total - head - tail, tail

    def send_and_close(self) -> None:
        head, _, tail = self.sizes()
        start = self._place(self.total - tail)
        unwrapped = min(tail, len(self._view) - start)
        for offset, size in ((0, head), (start, unwrapped), (HEAD, tail - unwrapped)):
            _write(self._view[offset : offset + size])
        self._view.release()
        self._buffer.close()
        os.close(self.descriptor)
