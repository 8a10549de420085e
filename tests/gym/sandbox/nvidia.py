"""Stand-ins for NVIDIA's driver and for torch, for machines with no GPU."""

import shutil
import site
import subprocess
import sys

from tests.gym.sandbox.boxes import require

DRIVER = """
#include <unistd.h>
int cuInit(unsigned flags) { return unlink(LOST) ? 0 : 100; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuGetErrorName(int code, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
"""
TORCH = """
from types import SimpleNamespace

__version__, version = "2.13.0", SimpleNamespace(cuda={!r})
default_generator = SimpleNamespace(seed=int)

def ones(*size, device):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\\nand more")
"""


def install_driver(folder, monkeypatch, version=13000):
    """Give sandboxes a driver with one GPU. It fails once each time that the returned file is made."""
    require(shutil.which("cc"), "a C compiler")
    lost = folder / "lost"
    command = ["cc", "-shared", "-fPIC", f"-DVERSION={version}", f'-DLOST="{lost}"', "-xc", "-"]
    subprocess.run([*command, "-o", folder / "libcuda.so.1"], input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    return lost


def python_with_torch(folder, cuda=None, libraries=False):
    """Make an environment whose torch is built for this CUDA. With `libraries`, it also has this Python's."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    packages = next(folder.glob("venv/lib/*/site-packages"))
    (packages / "torch.py").write_text(TORCH.format(cuda))
    (packages / "others.pth").write_text("\n".join(site.getsitepackages() * libraries))
    return folder / "venv/bin/python"
