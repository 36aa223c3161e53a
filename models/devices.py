"""Chooses the device and the precision, and refuses to overlook a GPU that torch cannot use."""

import os
import re
import shutil
import subprocess
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ratchet.common.errors import RatchetError
from ratchet.config.model import ModelSettings


def pick_device(name: str) -> torch.device:
    if name.startswith(("auto", "cuda")) and not torch.cuda.is_available() and _has_visible_nvidia_gpu():
        raise RatchetError(
            f"model.device is {name}, and this machine has an NVIDIA GPU that torch {torch.__version__} cannot use: "
            f"{_why_cuda_fails()} Install a driver and a build of torch that suit each other. To use the CPU, set "
            "model.device to cpu, or CUDA_VISIBLE_DEVICES to an empty string."
        )
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise RatchetError(f"model.device is {name}, and torch finds {torch.cuda.device_count()} CUDA devices.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise RatchetError("model.device is mps, and torch finds no such device.")
    return device


def uses_bfloat16(settings: ModelSettings) -> bool:
    if settings.precision == "auto":
        return pick_device(settings.device).type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return settings.precision == "bfloat16"


def uploaded(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Make a tensor on the device. `torch.tensor` would first wait for the device to finish all its work."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")


def _has_visible_nvidia_gpu() -> bool:
    """CUDA reads its variable up to the first entry that names no GPU, so such a first entry hides them all."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    index = int(first) if first.isdecimal() else 0 if first.startswith(("GPU-", "MIG-")) else None
    if index is None:
        return False
    # torch counts GPUs through NVML, which also works with a driver that is too old for CUDA.
    program = shutil.which("nvidia-smi")
    return torch.cuda.device_count() > 0 or (program is not None and index < _gpus_listed_by(program))


@cache
def _gpus_listed_by(nvidia_smi: str) -> int:
    """Count the GPUs that this container or job has been given, whichever build of torch is installed."""
    listing = subprocess.run([nvidia_smi, "-L"], capture_output=True, text=True, check=False).stdout
    # A driver that was upgraded with no restart lists nothing, and reports a mismatch.
    return len(re.findall(r"^GPU \d+:|version mismatch", listing, re.MULTILINE))


def _why_cuda_fails() -> str:
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        return f"{' '.join(str(error).split()).rstrip('.')}."
    return "it reports that CUDA is not available."
