"""Landlock, the kernel's access control for unprivileged processes. See landlock(7)."""

import errno
import os
import stat
import struct
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from .libc import call

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
VERSION, PATH_BENEATH = 1, 1

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
MAKE_CHAR, MAKE_BLOCK, TRUNCATE, IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV
READ = EXECUTE | READ_FILE | READ_DIR
USE_DEVICE = READ_FILE | READ_DIR | WRITE_FILE | TRUNCATE | IOCTL_DEV
WRITE = ~(MAKE_CHAR | MAKE_BLOCK | IOCTL_DEV)

RIGHTS_KNOWN = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16, 6: 16}
"""How many rights to files each version of the ABI has."""
TCP_ABI, SCOPES_ABI = 4, 6
BIND_AND_CONNECT = SOCKETS_AND_SIGNALS = 3
OBSTACLES = {
    errno.ENOSYS: "the kernel has no Landlock, or the container hides it",
    errno.EOPNOTSUPP: "Landlock was turned off at boot",
    errno.EPERM: "the container's seccomp profile forbids Landlock",
}


class Ruleset:
    """Denies all that the kernel can deny, up to the ABI `highest`, except for what is allowed."""

    def __init__(self, highest: int) -> None:
        try:
            abi = min(call("syscall", CREATE_RULESET, None, 0, VERSION), highest)
        except OSError as error:
            raise OSError(OBSTACLES.get(error.errno or 0, error)) from error
        self._handled = (1 << RIGHTS_KNOWN[abi]) - 1
        network = BIND_AND_CONNECT if abi >= TCP_ABI else 0
        scopes = SOCKETS_AND_SIGNALS if abi >= SCOPES_ABI else 0
        attributes = struct.pack("QQQ", self._handled, network, scopes)
        self.descriptor = call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
        self.split: set[Path] = set()
        """The folders that have no rule of their own, because something in them is hidden."""

    def allow(self, path: Path, rights: int, hidden: Collection[Path] = ()) -> None:
        """Allow a file or a tree, if it exists, but for the hidden paths inside it. All must be resolved.

        No rule can take a right away, so a folder that holds a hidden path gets a rule for each other entry.
        """
        inside = [secret for secret in hidden if str(secret).startswith(f"{path}/")]
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if not inside:
                self._add(path, rights)
                return
            for entry in path.iterdir():
                if entry not in inside and not entry.is_symlink():
                    self.allow(entry, rights, inside)
            self.split.add(path)

    def _add(self, path: Path, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= FILE_RIGHTS
        rule = struct.pack("=Qi", rights & self._handled, descriptor)
        call("syscall", ADD_RULE, self.descriptor, PATH_BENEATH, rule, 0)
        # A rule belongs to an inode, and /proc makes a new one for a file that nobody holds open.
        if not str(path).startswith("/proc/"):
            os.close(descriptor)


def restrict(ruleset: int) -> None:
    """Confine this thread and all that it starts, for good. They can then trace only each other."""
    call("syscall", RESTRICT_SELF, ruleset, 0)
