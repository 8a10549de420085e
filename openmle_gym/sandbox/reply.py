"""Turn the runner's reply into an `Execution`, with the status and message that a Debug prompt needs."""

import re
import signal

from openmle_gym.record import Record
from openmle_gym.sandbox.base import Execution, Limits, Status

CAUSES: dict[str, tuple[Status, str]] = {
    "ok": ("ok", ""),
    "failed": ("error", ""),
    "interrupted": ("error", "The program was interrupted."),
    "processes": ("error", "The program was stopped: it started too many processes or threads."),
    "timeout": ("timeout", "Timeout: the program was stopped at its time limit of {seconds:g} s."),
    "memory": (
        "out_of_memory",
        "Out of memory: the limit is {memory:,} MB, for all the program's processes and /dev/shm.",
    ),
    "disk": ("error", "Out of disk: the limit is {disk:,} MB, for all the files that the program writes."),
    "machine_memory": ("out_of_memory", "Out of memory: the machine had no more to give the program."),
    "gpu_memory": ("out_of_memory", "Out of memory on the GPU: use smaller batches or a smaller model."),
    "missing": ("no_submission", "The program ended without writing submission.csv in its working folder."),
    "irregular": ("invalid_submission", "submission.csv must be a regular file, not a link, pipe or folder."),
    "enormous": ("invalid_submission", "submission.csv is larger than the limit of {submission:,} bytes."),
}
# An allocation that is refused ends in an exception, before any limit is seen to be passed.
REFUSALS = {
    "gpu_memory": re.compile(
        r"CUDA out of memory|CUDA error: out of memory|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY"
        r"|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|cupy\.cuda\.memory\.OutOfMemoryError|ResourceExhaustedError"
    ),
    "memory": re.compile(r"^[\w.]*MemoryError\b|std::bad_alloc|can't allocate memory|\[Errno 12\]", re.M),
    "disk": re.compile(r"\[Errno 28\]"),
}


class RunnerReply(Record):
    """The line of JSON that the runner sends after each execution.

    `log` is the sizes of the log's head, of what was left out, and of its tail. `submission` is a size too,
    and `disk` the limit that applied.
    """

    cause: str
    code: int
    seconds: float
    log: tuple[int, int, int]
    submission: int
    disk: int

    def execution(self, head: bytes, tail: bytes, submission: bytes, limits: Limits) -> Execution:
        gap = f"\n[... {self.log[1]:,} bytes left out ...]\n".encode() if self.log[1] else b""
        log = (head + gap + tail).decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")
        cause = self.cause
        if cause == "failed":
            traceback = log.rpartition("Traceback (most recent call last):")[2]
            last_error = re.sub(r"(?m)^  .*", "", traceback)  # Indented lines only quote the source.
            cause = next((name for name, sign in REFUSALS.items() if sign.search(last_error)), cause)
        status, remark = CAUSES[cause]
        if cause == "failed" and self.code < 0:
            remark = f"The program was killed by signal {-self.code} ({signal.strsignal(-self.code)})."
        elif cause == "failed" and "Error" not in log:
            remark = f"The program exited with code {self.code}."
        if remark:
            log += "\n" if log and not log.endswith("\n") else ""
            log += remark.format(
                seconds=limits.seconds,
                memory=limits.memory >> 20,
                submission=limits.submission,
                disk=self.disk >> 20,
            )
        kept = submission if status == "ok" else None
        return Execution(status=status, log=log, seconds=self.seconds, submission=kept)
