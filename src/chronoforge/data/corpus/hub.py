"""Fetching from the data set hub, and knowing the size beforehand."""

import time
from functools import cached_property
from pathlib import Path
from typing import Any

from chronoforge.config.sources import HubSpec
from chronoforge.errors import InputError, notice
from chronoforge.progress import Bar

WAITS = (2, 10, 60, 300)  # seconds; the hub counts requests over five minutes
_PASSING = (408, 429, 500, 502, 503, 504)


class Repository:
    def __init__(self, source: HubSpec) -> None:
        self.source = source

    def fetch(self, patterns: list[str]) -> Path:
        """Make the matching files local, and give the repository's root."""
        return Path(self._snapshot(patterns, dry_run=False))

    def sizes(self, patterns: list[str]) -> tuple[int, int]:
        """The bytes of the matching files, and of those among them that are still to be downloaded."""
        files = self._snapshot(patterns, dry_run=True)
        return sum(file.file_size or 0 for file in files), sum(
            file.file_size or 0 for file in files if file.will_download
        )

    @cached_property
    def _revision(self) -> str | None:
        """Asking first keeps an unreachable hub from passing off a half-filled cache as the data set."""
        from huggingface_hub import HfApi

        return HfApi().dataset_info(self.source.hub, revision=self.source.revision, timeout=30).sha

    def _snapshot(self, patterns: list[str], dry_run: bool) -> Any:
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

        source, waits = self.source, list(WAITS)
        while True:
            try:
                options: dict[str, Any] = {"revision": self._revision, "allow_patterns": patterns, "dry_run": dry_run}
                return snapshot_download(source.hub, repo_type="dataset", tqdm_class=Bar, **options)
            except (RepositoryNotFoundError, RevisionNotFoundError):
                raise InputError(
                    f"The hub has no data set {source.hub}. Check its name and revision, or log in."
                ) from None
            except Exception as error:  # the hub client passes on whatever its HTTP library raises
                if not waits or (status := _status(error)) not in _PASSING:
                    raise InputError(
                        f"Cannot fetch {source.label} from the hub ({type(error).__name__}: {error}). Run `chronoforge "
                        "data prepare` on a machine that reaches it and shares data.cache with this one."
                    ) from None
                notice(f"the hub answered {status} for {source.label}; trying again in {waits[0]} s.")
                time.sleep(waits.pop(0))


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, which the hub client may have wrapped in its own."""
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or _status(error.__cause__)
