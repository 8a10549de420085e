"""One execution: fork, watch the limits, end everything, answer the host and clear up."""

import json
import os
import select
import signal
import stat
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from . import channel, processes, program
from .channel import Request
from .confinement import Confinement
from .folders import INPUT, OUTPUT, SCRIPT, SUBMISSION, Folders
from .libc import PR_SET_DUMPABLE, prctl
from .log import Log
from .owner import Owner
from .processes import LINUX

TICK = 0.05 if LINUX else 0.25
# A longer gap between two looks means that the machine slept or was paused.
LONGEST_PAUSE = 1.0
# With less memory than this share free, programs that hold more than their cores' share are ended.
LOW_MEMORY = 0.04


class Execution:
    """One program's process. Making one forks it, and `finish` waits for it and answers the host."""

    def __init__(
        self, request: Request, slot: Path, folders: Folders, fresh: bool, confinement: Confinement | None
    ) -> None:
        self.request, self.folders, self.confinement = request, folders, confinement
        self.seconds = 0.0
        self.code = 0
        self.result = folders.work / (OUTPUT if request.output else SUBMISSION)
        self.disk = folders.allow(request.disk)
        self.oom_kills = processes.oom_kills()
        self.looked = time.monotonic()
        reader, writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            self._become_program(slot / str(request.serial), writer, fresh)
        os.close(writer)
        self.log = Log(reader)

    def _become_program(self, inputs: Path, output: int, fresh: bool) -> NoReturn:
        try:
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            if LINUX:
                prctl(PR_SET_DUMPABLE, 1)
            if self.confinement:
                self.confinement.enter()
            os.closerange(3, 256)
            os.chdir(self.folders.work)
            script = self.folders.work / SCRIPT
            script.write_bytes(inputs.with_suffix(".py").read_bytes())
            Path(INPUT).symlink_to(inputs)
            os.environ.update(json.loads(inputs.with_suffix(".json").read_bytes()))
            staged = program.STAGE in os.environ
            if fresh:
                stages = inputs.parents[1] / f"{program.STAGES}.py"
                os.execv(sys.executable, [sys.executable, str(stages if staged else script)])
            program.run(script, staged)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def finish(self, owner: Owner, threads: int) -> None:
        try:
            cause = self._watch(owner, threads)
        except SystemExit:  # The host is gone, and may not be able to remove what the program wrote.
            self._end()
            self.folders.clear()
            raise
        except BaseException:
            self._end()
            raise
        if not self._end() and not cause:
            sys.exit("a program could not be confined")
        os.set_blocking(self.log.descriptor, False)
        with suppress(BlockingIOError):
            while self.log.read():
                pass
        self.folders.restore()
        cause = cause or self._exit_cause()
        submission = os.open(self.result, os.O_RDONLY) if cause == "ok" else None
        size = 0 if submission is None else os.fstat(submission).st_size
        channel.send(
            cause=cause,
            code=self.code,
            seconds=self.seconds,
            log=self.log.sizes(),
            submission=size,
            disk=self.disk,
        )
        self.log.send_and_close()
        if submission is not None:
            channel.send_file(submission)
            os.close(submission)
        self.folders.clear()

    def _end(self) -> bool:
        """End all of the program's processes. Return whether it had come as far as to be confined."""
        processes.kill_group(self.pid)
        try:
            return self.confinement.release() if self.confinement else True
        finally:
            processes.end()

    def _watch(self, owner: Owner, threads: int) -> str | None:
        """Wait for the program to end, or return why it has to."""
        # A handler for SIGCHLD would let programs signal this process, so the end is awaited as a file.
        try:
            ended = [os.pidfd_open(self.pid)]
        except (AttributeError, OSError):
            ended = []
        sources, wait, due = [0, self.log.descriptor, *ended], TICK, TICK
        try:
            while True:
                ready = select.select(sources, [], [], wait)[0]
                now = time.monotonic()
                self.seconds += min(now - self.looked, LONGEST_PAUSE)
                self.looked = now
                if self.log.descriptor in ready and not self.log.read():
                    sources.remove(self.log.descriptor)
                    wait = TICK if ended else 0.002
                if self._reap():
                    return None
                if 0 in ready:
                    if channel.receive().serial < 0:
                        sys.exit()
                    return "interrupted"
                if self.seconds > self.request.seconds:
                    return "timeout"
                if self.seconds >= due:
                    if owner.gone():
                        sys.exit()
                    if cause := self._excess(threads):
                        return cause
                    # Measuring takes the program's cores, so the dearer it is, the rarer.
                    due = self.seconds + max(TICK, min(5 * (time.monotonic() - now), 0.25))
        finally:
            for descriptor in ended:
                os.close(descriptor)

    def _reap(self) -> bool:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == self.pid:
                self.code = os.waitstatus_to_exitcode(child[1])
                return True
        return False

    def _excess(self, threads: int) -> str | None:
        """Name the limit on threads, memory or disk that the program has passed, if any."""
        pids = processes.descendants()
        files = self.confinement.shared_memory(pids) if self.confinement else self.folders.memory()
        if processes.threads(pids) > threads:
            return "processes"
        if processes.exceeds(pids, files, self.request.memory):
            return "memory"
        if self.folders.exceed(pids, self.disk):
            return "disk"
        if LINUX:
            machine = processes.numbers("/proc/meminfo")
            if machine["MemAvailable"] < LOW_MEMORY * machine["MemTotal"]:
                share = len(os.sched_getaffinity(0)) / (os.cpu_count() or 1)
                if processes.exceeds(pids, files, int(share * machine["MemTotal"] / 2)):
                    return "machine_memory"
        return None

    def _exit_cause(self) -> str:
        """Classify a program that ended by itself, by its exit code and the file that it left."""
        if self.code == -signal.SIGKILL and processes.oom_kills() > self.oom_kills:
            return "memory"
        if self.code:
            return "failed"
        path = self.result
        try:
            found = path.lstat()
        except FileNotFoundError:
            return "missing"
        if not stat.S_ISREG(found.st_mode):
            return "irregular"
        path.chmod(0o600)
        return "enormous" if found.st_size > self.request.submission else "ok"
