"""Which files in a folder make up a table, and the columns that their paths hold."""

import json
from pathlib import Path
from urllib.parse import unquote

from chronoforge.errors import InputError, listing, notice

PARQUET_SUFFIXES = (".parquet", ".pq")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_TEXT_SUFFIXES = tuple(f".{kind}{packing}" for kind in ("csv", "tsv") for packing in ("", ".gz", ".bz2", ".zst"))
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def table_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"No file or folder {path}. Check the path, which starts at the working directory.")
    if not path.is_dir():
        return [path]
    if (path / "state.json").is_file():
        return _saved_data_set(path / "state.json")
    visible = [file for file in sorted(path.rglob("*")) if file.is_file() and _is_visible(file.relative_to(path))]
    kinds = [
        files
        for suffixes in (PARQUET_SUFFIXES, _TEXT_SUFFIXES + SHEET_SUFFIXES)
        if (files := [file for file in visible if file.name.lower().endswith(suffixes)])
    ]
    if not kinds:
        raise InputError(f"{path} holds no Parquet, CSV or spreadsheet file. For a repository, add a source's `name`.")
    if len(kinds) > 1:
        notice(f"{path} holds Parquet files, so {listing([file.name for file in kinds[1]])} beside them is not read.")
    return kinds[0]


def partition_values(file: Path, folder: Path) -> dict[str, str]:
    """What folders such as `id=007` say, as spelled."""
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part)
    return {unquote(name): "" if value == _NO_VALUE else unquote(value) for name, value in pairs}


def _is_visible(path: Path) -> bool:
    """Spark and Hive leave `_temporary`, desktops `.trash`, and Excel `~$` lock files."""
    return not any(part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part) for part in path.parts)


def _saved_data_set(state: Path) -> list[Path]:
    """Written by `save_to_disk`; other Arrow files beside those that it lists are stray caches."""
    try:
        files = [state.parent / entry["filename"] for entry in json.loads(state.read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{state} is damaged. Download or save the data set again.") from None
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"{missing[0]} is missing. Download or save the data set again.")
    return files
