"""Which files make up a source, fetching them if they are on the hub."""

from collections.abc import Callable
from pathlib import Path

import yaml

from chronoforge.config.sources import HubSpec, LocalSpec
from chronoforge.data.tables.opening.folders import table_files
from chronoforge.errors import InputError, suggestion

Fetch = Callable[[list[str]], Path]  # makes the files that match these patterns local, and gives the repository's root


def source_files(source: LocalSpec | HubSpec) -> list[Path]:
    if isinstance(source, HubSpec):
        return _in_repository(source, lambda patterns: _download(source, patterns))
    path = Path(source.path).expanduser()
    if not path.exists():
        raise InputError(f"No file or folder {path}. Check data.sources; paths start at the working directory.")
    if source.name:
        return _in_repository(source, lambda patterns: path)
    return table_files(path)


def _in_repository(source: LocalSpec | HubSpec, fetch: Fetch) -> list[Path]:
    """A repository declares Parquet configs in its card, or keeps each subset in a folder."""
    name = str(source.name)
    configs = _card_configs(fetch(["README.md"]) / "README.md")
    if name in configs:
        root = fetch(configs[name])
        files = sorted({file for pattern in configs[name] for file in root.glob(pattern)})
    else:
        folder = fetch([f"{name}/*.json", f"{name}/data-*.arrow", f"{name}/*.parquet"]) / name
        files = table_files(folder) if folder.is_dir() else []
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


def _download(source: HubSpec, patterns: list[str]) -> Path:
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    repository = source.hub
    try:
        # Asking first keeps an unreachable hub from passing off a half-filled cache as the data set.
        revision = HfApi().dataset_info(repository, revision=source.revision, timeout=30).sha
        return Path(snapshot_download(repository, repo_type="dataset", revision=revision, allow_patterns=patterns))
    except (RepositoryNotFoundError, RevisionNotFoundError):
        raise InputError(f"The hub has no data set {repository}. Check its name and revision, or log in.") from None
    except Exception as error:  # the hub client passes on whatever its HTTP library raises
        raise InputError(
            f"Cannot fetch {source.label} from the hub ({type(error).__name__}: {error}). Run `chronoforge data "
            "prepare` on a machine that reaches it and shares data.cache with this one."
        ) from None
