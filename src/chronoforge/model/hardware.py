"""Choosing a device, and the precision that is fast on it."""

import ctypes
import platform

import torch

from chronoforge.errors import InputError

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


def keep_freed_memory(every_size: bool = False) -> None:
    """glibc hands each freed tensor back to the kernel, and the next step then faults every page in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD, at its largest
        if every_size:
            libc.mallopt(-4, 0)  # M_MMAP_MAX
        libc.mallopt(-1, 1 << 30)  # M_TRIM_THRESHOLD


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"Device {name!r} is not available here. Use auto, cpu or an existing cuda:N.") from None


def choose_precision(precision: str, device: torch.device) -> str:
    if precision in DTYPES:
        return precision
    if precision != "auto":
        raise InputError(f"Unknown precision {precision!r}. Use auto, bf16 or fp32.")
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    # Without these instructions a CPU emulates bfloat16, which is slower than float32.
    capabilities = torch.cpu.get_capabilities()
    fast = device.type == "cpu" and (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return "bf16" if fast else "fp32"
