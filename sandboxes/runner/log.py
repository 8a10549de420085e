"""Capture a program's output as a terminal would show it: redrawn lines in their last state, no colours.

The text is searched and moved inside one mapping, and never copied to the heap: `channel.py` says why.
"""

import mmap
import os
import re

from . import channel

HEAD, TAIL = 2048, 6144
REACH = 32 << 10
"""However much is printed, the cursor can go back at least so many bytes."""
CHUNK = 64 << 10
INBOX = HEAD + REACH + 2 * CHUNK
"""Where the text ends at the latest, and what has just been read begins."""

CONTROL = re.compile(rb"[\r\x08\x1b]")
COMMAND = re.compile(
    rb"(?P<restart>\x08*\r+)|(?P<backspaces>\x08+)"
    rb"|\x1b\[(?P<number>[0-?]{0,32})[ -/]?(?P<letter>[@-~])"
    rb"|\x1b\][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)"  # A window's title, or a link.
    rb"|(?P<unfinished>\x1b(?:\[[ -?]{0,33}|\][^\x07\x1b\n]{0,512}\x1b?|\()?\Z)"
    rb"|\x1b\(?[0-~]?"
)
NEWLINE = ord("\n")


class Log:
    """Keeps the head and the tail of a program's output.

    The cursor is at the end of a line or at its start, where new text replaces the whole line.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._buffer = mmap.mmap(-1, INBOX + CHUNK)
        self._view = memoryview(self._buffer)
        self._size = self._left_out = 0
        self._line_end, self._at_start = 0, True
        self._unfinished = 0
        """The bytes of an escape sequence whose end has not come yet."""

    def read(self) -> int:
        size = os.readv(self.descriptor, [self._view[INBOX + self._unfinished :]])
        at, end, self._unfinished = INBOX, INBOX + self._unfinished + size, 0
        self._make_room()
        while control := CONTROL.search(self._buffer, at, end):
            self._print(at, control.start())
            command = COMMAND.match(self._buffer, control.start(), end)
            assert command
            self._obey(command)
            at = command.end()
        self._print(at, end)
        return size

    def sizes(self) -> tuple[int, int, int]:
        """The bytes in the head, left out, and in the tail."""
        head = min(self._size, HEAD)
        tail = min(self._size - head, TAIL)
        return head, self._left_out + self._size - head - tail, tail

    def send_and_close(self) -> None:
        head, _, tail = self.sizes()
        channel.write(self._view[:head])
        channel.write(self._view[self._size - tail : self._size])
        self._view.release()
        self._buffer.close()
        os.close(self.descriptor)

    def _make_room(self) -> None:
        if self._size + CHUNK > INBOX:
            excess = self._size - HEAD - REACH
            self._buffer.move(HEAD, HEAD + excess, REACH)
            self._left_out += excess
            self._size -= excess
            self._line_end = self._line_end - excess if self._line_end >= HEAD + excess else self._size

    def _print(self, at: int, end: int) -> None:
        while at < end:
            if self._view[at] == NEWLINE and self._line_end < self._size:
                self._down()
                self._at_start, at = True, at + 1
                continue
            if self._at_start and self._view[at] != NEWLINE:
                self._erase(self._line_start())
            # With no lines below the cursor, all the text goes in at once.
            stop = self._find_newline(at, end) if self._line_end < self._size else end
            self._buffer.move(self._line_end + stop - at, self._line_end, self._size - self._line_end)
            self._buffer.move(self._line_end, at, stop - at)
            self._line_end += stop - at
            self._size += stop - at
            self._at_start, at = self._view[stop - 1] == NEWLINE, stop

    def _obey(self, command: re.Match[bytes]) -> None:
        start, end = command.span()
        if command.lastgroup == "restart":
            self._at_start = True
        elif command.lastgroup == "backspaces" and not self._at_start:
            self._backspace(end - start)
        elif command.lastgroup == "letter":
            number = 0
            for digit in self._view[slice(*command.span("number"))]:
                number = min(10 * number + digit - ord("0"), 255)
            self._control(chr(self._view[end - 1]), number)
        elif command.lastgroup == "unfinished":
            self._unfinished = end - start
            self._buffer.move(INBOX, start, self._unfinished)

    def _control(self, letter: str, number: int) -> None:
        """Apply an ANSI control sequence that moves the cursor or erases, and ignore any other."""
        if letter in "AF":
            for _ in range(number or 1):
                if (start := self._line_start()) > self._top():
                    self._line_end = start - 1
        elif letter in "BE":
            for _ in range(number or 1):
                self._down()
        elif letter == "D" and not self._at_start:
            self._backspace(number or 1)
        elif letter in "JK" and (number or self._at_start):
            self._erase(self._line_start())
        if letter == "J" and not number:
            self._size = self._line_end
        if letter in "EF" or (letter == "G" and number <= 1):
            self._at_start = True

    def _down(self) -> None:
        if self._line_end < self._size:
            self._line_end = self._find_newline(self._line_end + 1, self._size)

    def _backspace(self, characters: int) -> None:
        start, at = self._line_start(), self._line_end
        while characters and at > start:
            at -= 1
            characters -= self._view[at] & 0xC0 != 0x80  # The later bytes of a character in UTF-8.
        self._erase(at)

    def _erase(self, start: int) -> None:
        """From `start` to the end of the cursor's line."""
        self._buffer.move(start, self._line_end, self._size - self._line_end)
        self._size -= self._line_end - start
        self._line_end = start

    def _top(self) -> int:
        return HEAD if self._left_out else 0

    def _line_start(self) -> int:
        return max(self._top(), self._buffer.rfind(b"\n", self._top(), self._line_end) + 1)

    def _find_newline(self, start: int, end: int) -> int:
        found = self._buffer.find(b"\n", start, end)
        return end if found < 0 else found
