"""Find the speed and precisions of the cores and GPUs that programs get. What cannot be found is left out."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

INSTRUCTIONS = {"avx2": "AVX2", "avx512f": "AVX-512", "amx_tile": "AMX", "asimd": "NEON", "sve": "SVE"}
BFLOAT16 = {"avx512_bf16", "amx_bf16", "bf16"}
SIDE, TRIALS, SECONDS = 320, 6, 5


def cpu(cpuinfo: Path = Path("/proc/cpuinfo")) -> dict[str, object]:
    with suppress(OSError), cpuinfo.open() as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                flags = set(line.split())
                names = [name for flag, name in INSTRUCTIONS.items() if flag in flags]
                return {"instructions": names, "bfloat16": bool(flags & BFLOAT16)}
    return {}


def gpu() -> dict[str, object]:
    """Describe the first GPU. Asking nvidia-smi keeps CUDA out of this process."""
    if first := os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]:
        query = ["--query-gpu=memory.total,compute_cap,name", "--format=csv,noheader,nounits"]
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            answer = subprocess.check_output(
                ["nvidia-smi", f"--id={first}", *query], stdin=subprocess.DEVNULL, text=True, timeout=SECONDS
            )
            memory, capability, name = answer.strip().split(", ", 2)
            return {"gpu": name, "gpu_memory": int(memory) << 20, "gpu_capability": float(capability)}
    return {}


def gflops() -> float | None:
    """Time float32 matrix products on one core, in a fork, since they may start OpenMP."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.alarm(SECONDS)
            os.write(writing, f"{_multiply():.1g}".encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return float(answer) if answer else None


def _multiply() -> float:
    import numpy
    from threadpoolctl import threadpool_limits

    matrix, product = numpy.ones((2, SIDE, SIDE), numpy.float32)
    seconds = []
    with threadpool_limits(1):
        for _ in range(TRIALS):
            began = time.perf_counter()
            numpy.matmul(matrix, matrix, out=product)
            seconds.append(time.perf_counter() - began)
    return 2 * SIDE**3 / min(seconds) / 1e9
