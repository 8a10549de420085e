"""The `Sandbox` interface, with its settings, limits and results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Protocol

from openmle_gym.record import Record

Status = Literal["ok", "error", "timeout", "out_of_memory", "no_submission", "invalid_submission"]
DISK = 64 << 30


class SandboxSettings(Record):
    """Which backend to use, and what programs get in it. `weights` names pretrained models."""

    backend: Literal["auto", "docker", "local", "landlock", "none"] = "auto"
    image: str | None = None
    python: Path | None = None
    gpus_per_run: int | None = 0
    """None asks `prepare` for one, if the backend can pass it and has a library for it."""
    weights: tuple[str, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Paths that stay out of reach even if they lie inside the Python installation."""


class Limits(Record):
    """What one execution may use. Sizes are bytes."""

    seconds: float
    memory: int
    submission: int = 256 << 20
    disk: int = DISK
    """For the files that it writes. It also gets no more than half of what the disk has free."""
    fit_seconds: float | None = None
    """How long fitting should take, which a program is told. None: a quarter of `seconds`."""
    prepare_seconds: float | None = None
    """The time limit of a `prepare_NAME`. None: `seconds`."""

    @property
    def aim(self) -> float:
        """`fit_seconds`, with the default worked out."""
        return self.fit_seconds or self.seconds / 4

    def allowing(self, fit_seconds: float) -> "Limits":
        """Give a fit these seconds, and move the time limit so that it leaves at least as much to spare."""
        most = max(self.seconds, 1.5 * fit_seconds + self.seconds - self.aim)
        return self.model_copy(update={"fit_seconds": round(fit_seconds, 1), "seconds": round(most)})


class Hardware(Record):
    """The speed and precisions of a sandbox's cores and first GPU, as far as they are known."""

    gflops: float | None = None
    """How fast one core multiplies float32 matrices, to one digit. It is measured, so it may vary."""
    instructions: tuple[str, ...] = ()
    bfloat16: bool | None = None
    """Whether the CPU has instructions for it."""
    gpu: str = ""
    gpu_memory: int = 0
    gpu_capability: float = 0
    """CUDA's compute capability."""


class Environment(Record):
    """What a program finds in the sandbox. `libraries` maps distribution names to versions."""

    python: str
    libraries: dict[str, str]
    cores: int
    gpus: int = 0
    weights: tuple[str, ...] = ()
    confined: bool = True
    model_cards: tuple[str, ...] = ()
    """For each of `weights`, what it is and how to load it."""
    hardware: Hardware = Hardware()

    def unmeasured(self) -> "Environment":
        """Leave out the measured speed, for prompts that must be the same each time."""
        return self.model_copy(update={"hardware": self.hardware.model_copy(update={"gflops": None})})


class Execution(Record):
    """The result of running a program once. `submission` is submission.csv, set only if the status is ok."""

    status: Status
    log: str
    seconds: float
    submission: bytes | None = None


class Sandbox(Protocol):
    """Runs one program at a time. Its own failures raise `SandboxError`, after which it is of no use."""

    environment: Environment
    scratch: Path
    """A private folder, removed with the sandbox, in which the caller makes the folders given to `run`."""

    def run(
        self,
        program: str,
        inputs: Path,
        limits: Limits,
        variables: Mapping[str, str] | None = None,
        output: Path | None = None,
    ) -> Execution:
        """Run the program with `inputs` as its read-only `input/`, and these environment variables added.

        With `output`, the program leaves the file `output` in place of submission.csv. It is saved there.
        """

    def interrupt(self) -> None:
        """From another thread: end the program that is running, if any, so that `run` returns soon."""

    def close(self) -> None: ...


def last_line(status: Status, log: str) -> str:
    """Summarise a failure by its status and the log's last line, which most often names the cause."""
    line = log.strip().rpartition("\n")[2][:300]
    return f"{line} ({status})" if line else status
