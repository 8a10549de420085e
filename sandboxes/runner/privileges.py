"""Give up root's powers, and where it is possible root's user id, without a namespace."""

import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .libc import PR_CAP_AMBIENT, PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS, PR_SET_SECUREBITS, call, prctl

CAP_DAC_OVERRIDE, CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SETPCAP = 1, 5, 6, 7, 8
NEEDED = sum(1 << bit for bit in (CAP_DAC_OVERRIDE, CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SETPCAP))
"""To change the user, and for the host still to end that user's processes and remove their files."""
CAPABILITIES_VERSION, NO_SETUID_FIXUP, AMBIENT_RAISE = 0x20080522, 4, 2
FIRST_UNUSED_ID = 0x70000000


def drop(used: Sequence[Path]) -> bool:
    """Drop privileges for good. Return whether this process now has a user id that no other has.

    That user must reach the `used` paths, which often lie in root's home. So it keeps CAP_DAC_OVERRIDE, and
    Landlock alone decides which files it opens, as it does for a user who owns them.
    """
    changed = os.geteuid() == 0 and _capabilities() & NEEDED == NEEDED and _change_user(used)
    kept = changed << CAP_DAC_OVERRIDE
    call("capset", struct.pack("Ii", CAPABILITIES_VERSION, 0), struct.pack("6I", kept, kept, kept, 0, 0, 0))
    if changed:
        prctl(PR_CAP_AMBIENT, AMBIENT_RAISE, CAP_DAC_OVERRIDE)
        prctl(PR_SET_DUMPABLE, 1)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    return changed


def _capabilities() -> int:
    return int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16)


def _change_user(used: Sequence[Path]) -> bool:
    """A container may map no other id, and a network file system may not let one in."""
    user = FIRST_UNUSED_ID + int.from_bytes(os.urandom(3), "big")
    with suppress(OSError):
        prctl(PR_SET_SECUREBITS, NO_SETUID_FIXUP)
        os.setresuid(user, user, user)
        if all(os.access(path, os.R_OK) for path in used):
            with suppress(OSError):
                os.setgroups([])
                os.setresgid(user, user, user)
            return True
        os.setresuid(0, 0, 0)
    return os.geteuid() != 0
