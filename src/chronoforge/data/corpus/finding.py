"""Which files make up a source, fetching them if they are on the hub."""

from collections.abc import Callable
from pathlib import Path

import yaml

from chronoforge.config.sources import HubSpec, LocalSpec, RealSpec
from chronoforge.data.corpus.hub import Repository
from chronoforge.data.tables.opening.folders import table_files
from chronoforge.errors import InputError, suggestion

Fetch = Callable[[list[str]], Path]  # makes the files that match these patterns local, and gives the repository's root


def source_files(source: LocalSpec | HubSpec) -> list[Path]:
    if isinstance(source, HubSpec):
        return _in_repository(source, Repository(source).fetch)
    path = Path(source.path).expanduser()
    if not path.exists():
        raise InputError(f"No file or folder {path}. Check data.sources; paths start at the working directory.")
    if source.name:
        return _in_repository(source, lambda patterns: path)
    return table_files(path)


def source_bytes(source: RealSpec) -> tuple[int, int]:
    """The size of a source's files, and of those that are still to be downloaded."""
    if isinstance(source, HubSpec):
        repository = Repository(source)
        return repository.sizes(_patterns(source.name, _card_configs(repository.fetch(["README.md"]) / "README.md")))
    return sum(file.stat().st_size for file in source_files(source)) if isinstance(source, LocalSpec) else 0, 0


def _patterns(name: str, configs: dict[str, list[str]]) -> list[str]:
    return configs.get(name) or [f"{name}/*.json", f"{name}/data-*.arrow", f"{name}/*.parquet"]


def _in_repository(source: LocalSpec | HubSpec, fetch: Fetch) -> list[Path]:
    """A repository declares Parquet configs in its card, or keeps each subset in a folder."""
    name = str(source.name)
    configs = _card_configs(fetch(["README.md"]) / "README.md")
    root = fetch(_patterns(name, configs))
    if name in configs:
        files = sorted({file for pattern in configs[name] for file in root.glob(pattern)})
    else:
        files = table_files(root / name) if (root / name).is_dir() else []
    if not files:
        raise InputError(
            f"{source.label.removesuffix(f':{name}')} has no data set {name!r}.{suggestion(name, configs)}"
        )
    return files


def _card_configs(card: Path) -> dict[str, list[str]]:
    text = card.read_text(encoding="utf-8") if card.is_file() else ""
    if not text.startswith("---"):
        return {}
    configs = {}
    for config in (yaml.safe_load(text.split("\n---")[0]) or {}).get("configs", []):
        entries = _as_list(config.get("data_files", []))
        paths = [
            entry.get("split") == "train" and entry["path"] if isinstance(entry, dict) else entry for entry in entries
        ]
        configs[config["config_name"]] = [pattern for path in paths if path for pattern in _as_list(path)]
    return configs


def _as_list(value: object) -> list:
    return value if isinstance(value, list) else [value]
