"""Saying how much disk space preparing will take, and refusing to start without it."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from chronoforge.config.sources import RealSpec
from chronoforge.data.corpus.finding import source_bytes
from chronoforge.errors import InputError, notice

WORTH_SAYING = 10**8


def check_space(sources: Sequence[RealSpec], cache: Path) -> None:
    """Prepared data is taken to be as large as its files, as the public corpora hardly compress."""
    sizes = {source.label: source_bytes(source) for source in sources}
    prepared, download = (sum(size[part] for size in sizes.values()) for part in (0, 1))
    needs = {cache: prepared}
    if download:
        from huggingface_hub.constants import HF_HUB_CACHE

        needs[Path(HF_HUB_CACHE)] = download
        largest = sorted(sizes, key=lambda label: -sizes[label][1])[:3]
        if download >= WORTH_SAYING:
            notice(
                f"downloading {_gigabytes(download)} to {HF_HUB_CACHE}, and preparing about {_gigabytes(prepared)} in "
                f"{cache}. The largest: {', '.join(f'{label} ({_gigabytes(sizes[label][1])})' for label in largest)}."
            )
    by_disk: Counter[int] = Counter()
    for folder, needed in needs.items():
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        by_disk[existing.stat().st_dev] += needed
        if (needed := by_disk[existing.stat().st_dev]) > (free := shutil.disk_usage(existing).free):
            raise InputError(
                f"The sources need about {_gigabytes(needed)} on the disk of {folder}, which has {_gigabytes(free)} "
                "free. Set data.cache, and HF_HOME for downloads, to a larger one, or leave sources out."
            )


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.3g} GB"
