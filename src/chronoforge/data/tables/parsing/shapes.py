"""Tables in other tools' shapes: under their column names, or wide."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from chronoforge.config.tables import TableSpec
from chronoforge.data.panel import roles_of
from chronoforge.data.pieces import SCATTERED, used
from chronoforge.data.tables.opening.cells import Cells, as_one, is_text, plain, repeated
from chronoforge.data.tables.parsing.dates import reads_as_times
from chronoforge.errors import listing, notice

# Ours, then Nixtla's and AutoGluon's.
IDS, TIMES, TARGETS = ("id", "unique_id", "item_id"), ("timestamp", "ds"), ("target", "y")


def long_cells(read: Callable[[list[str]], Cells], specs: Sequence[TableSpec], more: Sequence[str] = ()) -> Cells:
    """All columns that the `specs` name and `more`, as a long table. `read` gives those that are asked of it."""
    named = [name for spec in specs for name in (*(spec.id or []), *spec.time_names, *roles_of(spec), *spec.group_by)]
    named += more
    spellings = {plain(name) for name in named}
    wanted = list(dict.fromkeys([*named, *(name for name in IDS + TIMES + TARGETS if name not in spellings)]))
    cells = read(wanted)
    spec = settled(specs[0], cells)
    if len(roles_of(spec)) > 1 or spec.target_names[0] in cells or not cells.columns.num_columns:
        return cells
    kept = {plain(name) for name in cells.columns.column_names}
    others = [name for name in cells.header if name.strip() and plain(name) not in kept]
    if spec.time_names[0] in cells:
        times = cells.without_empty_rows(spec.time_names[0]).columns[spec.time_names[0]]
        if spec.id or specs[0].targets or len(others) < 2 or len(times.unique()) < len(times):
            return cells
        notice(f"{cells.origin} has no id and no target, so each of {listing(others)} is taken for a series.")
        return _melted(read(wanted + others), others, IDS[0], spec.target_names[0])
    dated = [name for name in others if any(sign.isdigit() for sign in name)]
    if len(dated) < 2 or not reads_as_times(dated, spec):
        return cells
    return _melted(read(wanted + dated), dated, spec.time_names[0], spec.target_names[0])


def settled(spec: TableSpec, cells: Cells) -> TableSpec:
    """With the id, time and target that were not named found among the columns that have no other role."""

    def found(names: Sequence[str], taken: Sequence[str]) -> list[str]:
        return [name for name in names if name in cells and name not in taken][:1]

    covariates = [*spec.known, *spec.past]
    if spec.time == TIMES[0]:
        spec = spec.but(time=[*found(TIMES, [*covariates, *spec.target_names, *(spec.id or [])]), TIMES[0]][0])
    if spec.targets is None and TARGETS[0] not in cells:
        spec = spec.but(targets=found(TARGETS, [*covariates, *(spec.id or [])]) or None)
    return spec if spec.id is not None else spec.but(id=found(IDS, [*spec.time_names, *roles_of(spec)]))


def _melted(cells: Cells, names: Sequence[str], name_as: str, value_as: str) -> Cells:
    table, kept = cells.columns, cells.columns.drop_columns(names).combine_chunks()
    kind = pa.large_string() if any(is_text(table[name]) for name in names) else pa.float64()

    def values(name: str) -> pa.Array:
        used(SCATTERED * table[name].num_chunks + len(table))
        return table[name].cast(kind, safe=False).combine_chunks()

    long = as_one(
        kept.append_column(name_as, repeated(name.strip(), len(table))).append_column(value_as, values(name))
        for name in names
    )
    ends = [(f"column {name!r}", (place + 1) * len(table)) for place, name in enumerate(names)]
    return replace(cells, columns=long, files=ends)
