"""A program that tries CUDA. It runs in a sandbox, whose Python may be 3.10, and imports nothing of ours.

It leaves its findings in submission.csv, as JSON: a `problem` and a `hint`, or a `note`, or nothing.
"""

import ctypes
import json
import os
from importlib.util import find_spec
from pathlib import Path


def check(compute: bool) -> dict[str, str]:
    """Open the driver and count the GPUs. With `compute`, also have torch multiply matrices on each."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        hint = "install it, or add its folder to LD_LIBRARY_PATH"
        return {"problem": f"NVIDIA's driver was not found ({error})", "hint": hint}
    version, count, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_char_p()
    if code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        driver.cuGetErrorName(code, ctypes.byref(name))
        return {"problem": f"the driver answers {(name.value or b'an error').decode()} ({code})"}
    wanted = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    if count.value < len(wanted):
        return {"problem": f"the driver finds only {count.value} of the GPUs {', '.join(wanted)}"}
    driver.cuDriverGetVersion(ctypes.byref(version))
    return _try_torch(version.value, len(wanted)) if compute and find_spec("torch") else {}


def _try_torch(driver: int, gpus: int) -> dict[str, str]:
    import torch

    if not torch.version.cuda:
        return {"note": f"The sandbox's torch {torch.__version__} is built without CUDA, so it uses no GPU."}
    # A driver runs what is built for its own major version of CUDA, or for an earlier one.
    major, minor = divmod(driver // 10, 100)
    if major < int(torch.version.cuda.partition(".")[0]):
        return {
            "problem": f"the driver is for CUDA {major}.{minor}, "
            f"and torch {torch.__version__} needs CUDA {torch.version.cuda}",
            "hint": f"install a newer driver, or give the sandbox a torch that is built for CUDA {major}",
        }
    for gpu in range(gpus):
        try:
            ones = torch.ones(8, 8, device=f"cuda:{gpu}")
            (ones @ ones).sum().item()  # Errors show only once a result is fetched.
        except RuntimeError as error:
            said = str(error).partition("\n")[0]
            return {"problem": f"torch {torch.__version__} cannot compute on the GPU: {said}"}
    return {}


if __name__ == "__main__":
    Path("submission.csv").write_text(json.dumps(check(compute=bool(os.environ["OPENMLE_COMPUTE"]))))
