"""The config.yaml of a run folder, which an earlier release may have written."""

from pathlib import Path
from typing import Any

from chronoforge.config.safe_yaml import read_yaml
from chronoforge.config.sources import origin_of, stray_keys

RECORD, CONFIG = "run.json", "config.yaml"


def read_settings(path: Path) -> dict[str, Any]:
    settings = read_yaml(path)
    if path.name == CONFIG and path.with_name(RECORD).exists():
        data = settings.get("data")
        sources = data.get("sources") if isinstance(data, dict) else None
        for source in sources if isinstance(sources, list) else []:
            _drop_ignored_keys(source)
    return settings


def _drop_ignored_keys(source: Any) -> None:
    """Every source once took every key, and ignored those that did not apply."""
    if not isinstance(source, dict):
        return
    if origin_of(source) == "package" and source.get("group_by"):  # the one such key that had an effect
        source["together"] = True
    for key in stray_keys(source):
        del source[key]
