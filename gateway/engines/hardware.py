"""What this machine can run a model on."""

import shutil
import subprocess
from functools import cache


@cache
def has_nvidia_gpu() -> bool:
    smi = shutil.which("nvidia-smi")
    return smi is not None and b"GPU" in subprocess.run([smi, "-L"], capture_output=True, check=False).stdout
