"""Choosing a device, and the precision that is fast on it."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from chronoforge.errors import InputError

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
# glibc's settings cannot be read back. The first is where its own tuning ends up once large arrays have been freed.
_TUNINGS = [(65_536, 64 << 20)]


@contextmanager
def keeping_freed_memory(every_size: bool = False) -> Iterator[None]:
    """glibc hands each freed tensor back to the kernel, and the next step then faults every page in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)

    def tune(mappings: int, spare_bytes: int) -> None:
        libc.mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD, at its largest
        libc.mallopt(-4, mappings)  # M_MMAP_MAX
        libc.mallopt(-1, spare_bytes)  # M_TRIM_THRESHOLD

    _TUNINGS.append((0 if every_size else _TUNINGS[-1][0], 1 << 30))
    tune(*_TUNINGS[-1])
    began = time.monotonic()
    try:
        yield
    finally:
        _TUNINGS.pop()
        tune(*_TUNINGS[-1])
        # A short call has little to give back, and is often followed by another that would fault it in again.
        if len(_TUNINGS) == 1 and (every_size or time.monotonic() - began > 1):
            libc.malloc_trim(0)


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"Device {name!r} is not available here. Use auto, all, cpu or an existing cuda:N.") from None


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_devices(names: str) -> list[torch.device]:
    """`all` is every GPU, or else the CPU. Others may be listed with commas."""
    if names == "all":
        return [torch.device("cuda", index) for index in range(gpu_count())] or [torch.device("cpu")]
    return [choose_device(name.strip()) for name in names.split(",")]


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
