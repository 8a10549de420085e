"""The protocol with the host: fixed-size requests come in; a line of JSON and then raw bytes go out.

A program's output is only ever held in memory mappings of its own, which are gone before the next fork. On
the heap, the next program could find it.
"""

import json
import mmap
import os
import struct
from typing import NamedTuple

FORMAT = struct.Struct("!qdqqq?")
BUFFER = 1 << 20


class Request(NamedTuple):
    """Run slot/`serial`.py on slot/`serial`, with the variables in slot/`serial`.json.

    Serial 0 ends the running program, and -1 the runner. `output` asks for that file, not the submission.
    """

    serial: int
    seconds: float = 0
    memory: int = 0
    submission: int = 0
    disk: int = 0
    output: bool = False


def receive() -> Request:
    data = b""
    while len(data) < FORMAT.size:
        if not (more := os.read(0, FORMAT.size - len(data))):
            return Request(-1)
        data += more
    return Request(*FORMAT.unpack(data))


def write(data: memoryview) -> None:
    sent = 0
    while sent < len(data):
        sent += os.write(1, data[sent:])


def send(**fields: object) -> None:
    write(memoryview(json.dumps(fields).encode() + b"\n"))


def send_file(descriptor: int) -> None:
    with mmap.mmap(-1, BUFFER) as buffer, memoryview(buffer) as view:
        while size := os.readv(descriptor, [view]):
            write(view[:size])
