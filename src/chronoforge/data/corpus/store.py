"""The prepared form of a source: one flat file of values, an index, and a description written last."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from filelock import FileLock

from chronoforge.data.corpus.integrity import Guard, damaged, sums_path, write_sums
from chronoforge.data.panel import Column, Panel
from chronoforge.data.tables.steps.grid import Grid
from chronoforge.data.tables.steps.timeline import Clock, Timeline
from chronoforge.errors import InputError
from chronoforge.files import atomically, write_text

FORMAT = 1
MIN_STEPS = 4  # two of history, one to train on and one to validate on
VALUES, INDEX, DESCRIPTION, PROGRESS = "values.bin", "index.bin", "source.json", "progress.json"


@dataclass(frozen=True)
class Store:
    folder: Path

    @property
    def is_complete(self) -> bool:
        return (self.folder / DESCRIPTION).is_file()

    @cached_property
    def description(self) -> dict[str, Any]:
        description = json.loads((self.folder / DESCRIPTION).read_bytes())
        if description["format"] > FORMAT:
            raise InputError(f"{self.folder} was prepared by a newer chronoforge. Upgrade to open it.")
        return description

    def open(self) -> Panel:
        try:
            description = self.description
            # Mapping the recorded sizes fails if a file has been cut short.
            values = np.memmap(self.folder / VALUES, description["dtype"], "r", shape=description["values"])
            index = np.memmap(self.folder / INDEX, "<i8", "r", shape=(description["series"], 3))
            Guard(self.folder / INDEX).check(np.array([0]), np.array([index.nbytes]))
            guard = Guard(self.folder / VALUES)
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise damaged(self.folder, error) from None
        lengths, starts, clusters = np.array(index.T)
        columns = [Column(*column) for column in description["columns"]]
        return _StoredPanel(columns, np.asarray(values), lengths, starts, clusters, guard)

    def add_missing_sums(self) -> None:
        """To a store that was prepared without them, unless it is read-only."""
        if not sums_path(self.folder / VALUES).exists():
            with suppress(OSError), FileLock(f"{self.folder}.lock"):
                for file in (self.folder / INDEX, self.folder / VALUES):
                    if not sums_path(file).exists():  # another rank may have come first
                        write_sums(file)

    def timeline(self, panel: Panel) -> Timeline | None:
        """For a long table: what times the steps of its `panel` are."""
        if "grids" not in self.description:
            return None
        grids = [
            Grid(**grid | {key: tuple(grid[key]) for key in ("open", "days")}) for grid in self.description["grids"]
        ]
        return Timeline(Clock(), grids, np.array(self.description["cluster_grids"])[panel.clusters], panel.starts)


@dataclass(frozen=True)
class _StoredPanel(Panel):
    guard: Guard

    def cut(
        self,
        series: np.ndarray,
        origins: np.ndarray,
        history: int,
        horizon: int,
        columns: np.ndarray | None = None,
        ends: np.ndarray | None = None,
    ) -> np.ndarray:
        every = np.arange(len(self.columns)) if columns is None else columns
        edges = ((origins + reach).clip(0, self.lengths[series])[:, None] for reach in (-history, horizon))
        self.guard.check(*(self.address(series[:, None], every, edge).ravel() * self.values.itemsize for edge in edges))
        return super().cut(series, origins, history, horizon, columns, ends)

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader worker that is not forked maps the files again, instead of getting a copy."""
        return Store.open, (Store(self.guard.file.parent.absolute()),)


class StoreWriter:
    """Appends part after part, and picks up after the last whole one if it was interrupted."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.state: dict[str, Any] = {"format": FORMAT, "parts": [], "series": 0, "values": 0, "digest": ""}
        self.state |= {"empty": 0, "short": 0, "columns": None, "dtype": "<f8"}
        if (folder / PROGRESS).is_file():
            self.state = json.loads((folder / PROGRESS).read_bytes())
        sizes = {
            VALUES: self.state["values"] * np.dtype(self.state["dtype"]).itemsize,
            INDEX: self.state["series"] * 24,
        }
        for name, size in sizes.items():
            (folder / name).touch()
            os.truncate(folder / name, size)

    def has(self, part: str) -> bool:
        return part in self.state["parts"]

    def add(self, part: str, panels: Iterable[Panel]) -> None:
        state, digest = self.state, xxhash.xxh3_128(self.state["digest"].encode())
        with (self.folder / VALUES).open("ab") as values, (self.folder / INDEX).open("ab") as index:
            for panel in panels:
                columns = [list(column) for column in panel.columns]
                if state["columns"] is None:
                    state["columns"], state["dtype"] = columns, panel.values.dtype.str
                if columns != state["columns"] or panel.values.dtype > np.dtype(state["dtype"]):
                    raise InputError(f"{part} differs in its columns from the files before it. Make it its own source.")
                for block, entry in self._trimmed(panel):
                    stored = np.ascontiguousarray(block, state["dtype"])
                    for file, content in ((values, stored.data), (index, entry.data)):
                        file.write(content)
                        digest.update(content)
                    state["series"] += 1
                    state["values"] += block.size
            for file in (values, index):
                file.flush()
                os.fsync(file.fileno())
        state["parts"].append(part)
        state["digest"] = digest.hexdigest()
        write_text(self.folder / PROGRESS, json.dumps(state))

    def _trimmed(self, panel: Panel) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """Each usable series from its first observed target to its last, with its index entry."""
        targets = len(panel.with_role("target"))
        for series in range(len(panel.lengths)):
            block = panel.series(series)
            observed = ~np.isnan(block[:targets]).all(axis=0)
            if (count := observed.sum()) < MIN_STEPS:
                self.state["short" if count else "empty"] += 1
                continue
            start, stop = observed.argmax(), len(observed) - observed[::-1].argmax()
            yield (
                block[:, start:stop],
                np.array([stop - start, panel.starts[series] + start, panel.clusters[series]], "<i8"),
            )

    def finish(self, **facts: Any) -> None:
        for name in (INDEX, VALUES):
            write_sums(self.folder / name)
        with atomically(self.folder / DESCRIPTION) as staged:
            staged.write_text(json.dumps(self.state | facts, indent=1))
        (self.folder / PROGRESS).unlink()
