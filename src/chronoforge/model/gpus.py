"""Why this torch cannot use a GPU, and what to do about it."""

import torch

from chronoforge.errors import InputError

REMEDY = (
    "Install a build that suits the GPUs and their driver, as with `TORCH_BUILD=cu130 bash scripts/setup.sh`; "
    "a driver older than 580, or a V100, needs cu126."
)


def is_cpu_build() -> bool:
    return not (torch.version.cuda or torch.version.hip)


def require_working_gpu(device: torch.device, context: str) -> None:
    """Only running a kernel tells: a GPU that the build has no code for still counts as available."""
    if is_cpu_build():
        raise InputError(f"{context}, but torch {torch.__version__} is a CPU build, with no CUDA. {REMEDY}")
    try:
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{context}, but torch {torch.__version__} cannot use {device}: {str(error).strip().splitlines()[0]} "
            f"Check that `nvidia-smi` works there, and that CUDA_VISIBLE_DEVICES does not hide it. {REMEDY}"
        ) from None
