"""Detect that the host process has died, so that the sandbox can end."""

import fcntl
import os
from pathlib import Path


class Owner:
    """Watches the lock that the host holds on the shared folder.

    The host's death also closes the channel, but not through a Docker engine that has itself been killed.
    """

    def __init__(self, shared: Path) -> None:
        self._shared = shared
        # Locks do not reach into a virtual machine, whose containers end with their engine anyway.
        self._lock_shows = self._locked()

    def gone(self) -> bool:
        return self._lock_shows and not self._locked()

    def _locked(self) -> bool:
        try:
            descriptor = os.open(self._shared, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            finally:
                os.close(descriptor)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False
