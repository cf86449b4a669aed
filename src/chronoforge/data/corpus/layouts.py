"""Corpora that hold one series a row: lists of timestamps and values, or a start, a frequency and a target."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from chronoforge.config.tables import TableSpec
from chronoforge.data.panel import Column, Panel, Role, Runs, roles_of
from chronoforge.data.tables.parsing.numbers import distinct_texts
from chronoforge.data.tables.steps.grid import DAY, DAYS_OF_MONTH, FIXED, MONTH, Frequency, ordinals, parse_frequency
from chronoforge.errors import InputError, listing

PAST_FEATURES = "past_feat_dynamic_real"
_OWN_CLOCK = -1  # in place of a unit: only series with the same start and spacing can be aligned


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def holds_series(schema: pa.Schema) -> bool:
    return any(is_list(field.type) for field in schema)


def corpus_panel(rows: pa.Table, spec: TableSpec, origin: str) -> Panel:
    roles = _roles(rows.schema, spec, origin)
    columns, variates = [], []
    for name, role in roles.items():
        parts = _variates(rows[name].combine_chunks(), f"{origin}: column {name!r}")
        categorical = name in spec.categorical or not _is_numeric(parts[0].type.value_type)
        if categorical and role == "target":
            raise InputError(f"{origin}: target {name!r} does not hold numbers. Check the source's `targets`.")
        columns += [Column(name if len(parts) == 1 else f"{name}[{i}]", role, categorical) for i in range(len(parts))]
        variates += parts

    lengths = _lengths(variates[0])
    narrow = all(part.type.value_type == pa.float32() for part in variates)
    starts, clocks = _clocks(rows, spec, lengths)
    values = np.empty(lengths.sum() * len(columns), np.float32 if narrow else np.float64)
    panel = Panel(columns, values, lengths, starts, _clusters(rows, spec.group_by, clocks))
    runs = Runs(lengths)
    for index, (column, part) in enumerate(zip(columns, variates, strict=True)):
        if not np.array_equal(_lengths(part), lengths):
            raise InputError(f"{origin}: {column.name!r} and {columns[0].name!r} differ in length within a series.")
        numbers = _codes(part.flatten()) if column.categorical else part.flatten().to_numpy(zero_copy_only=False)
        if len(columns) == 1:
            values[:] = numbers
        else:
            shift = panel.address(np.arange(len(lengths)), index, -runs.first)
            values[np.arange(len(numbers)) + runs.spread(shift)] = numbers
    values[np.isinf(values)] = np.nan
    return panel


def _is_numeric(kind: pa.DataType) -> bool:
    while is_list(kind):
        kind = kind.value_type
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _roles(schema: pa.Schema, spec: TableSpec, origin: str) -> dict[str, Role]:
    series = [field.name for field in schema if is_list(field.type) and field.name not in spec.time_names]
    past = spec.past or [name for name in series if name == PAST_FEATURES and name not in spec.known]
    spare = [name for name in series if name not in spec.known + past and _is_numeric(schema.field(name).type)]
    targets = spec.targets or (["target"] if "target" in spare or not spare else spare)
    for name in targets + spec.known + past:
        if name not in series:
            raise InputError(f"{origin} has no series column {name!r}; it has {listing(series, 20)}.")
    if missing := [name for name in spec.group_by if name not in schema.names or name in series]:
        raise InputError(f"{origin} has no static column {missing[0]!r}. Check the source's `group_by`.")
    return roles_of(spec.but(targets=targets, past=past))


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def _variates(column: pa.Array, where: str) -> list[pa.Array]:
    """A 2-D column is (variate, time) in each row."""
    if not is_list(column.type.value_type):
        return [column]
    counts = np.unique(_lengths(column))
    if len(counts) != 1 or not counts[0]:
        raise InputError(f"{where} has {listing(list(counts))} variates in different rows. Split it into sources.")
    return [pc.list_element(column, index) for index in range(counts[0])]


def _codes(labels: pa.Array) -> np.ndarray:
    # Categories are encoded within a series, so the codes of different batches need not agree.
    return pc.dictionary_encode(labels, null_encoding="encode").indices.to_numpy()


def _ticks(times: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if not pa.types.is_integer(times.type):
        times = times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False)
    return times.cast(pa.int64()).fill_null(0).to_numpy().copy()


def _clocks(rows: pa.Table, spec: TableSpec, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each series' first step on its clock, and (series, 3) numbers that name the clock."""
    count = len(lengths)
    first, unit, step = np.zeros(count, np.int64), np.full(count, _OWN_CLOCK), lengths.copy()
    if spec.time_names[0] in rows.column_names and is_list(rows[spec.time_names[0]].type):
        times = rows[spec.time_names[0]].combine_chunks()
        usable = (_lengths(times) == lengths) & (lengths > 1)
        runs, flat = Runs(_lengths(times)), times.flatten()
        first[usable], second, last = (_ticks(flat.take(at[usable])) for at in (runs.first, runs.first + 1, runs.last))
        gaps, months = lengths[usable] - 1, ordinals(last, MONTH) - ordinals(first[usable], MONTH)
        spacing, span = second - first[usable], last - first[usable]
        fixed = (spacing > 0) & (spacing * gaps == span)
        monthly = (spacing >= 28 * DAY) & (months % gaps == 0) & (months > 0) & (~fixed | (gaps < 4))
        unit[usable] = np.select([monthly, fixed], [MONTH, FIXED], _OWN_CLOCK)
        step[usable] = np.select([monthly, fixed], [months // gaps, spacing], span ^ gaps)
    elif {"start", "freq"} <= set(rows.column_names):
        first = _ticks(rows["start"])
        codes, texts = distinct_texts(rows["freq"])
        known = [_frequency(spec.freq or text) or (_OWN_CLOCK, _hash(text)) for text in texts]
        unit, step = np.array(known, np.int64)[codes].T
    starts, phase = np.divmod(ordinals(first, unit), np.where(unit == _OWN_CLOCK, 1, step))
    own = unit == _OWN_CLOCK
    return np.where(own, 0, starts), np.stack([unit, step, np.where(own, first, phase)], axis=1)


def _frequency(text: str) -> Frequency | None:
    frequency = parse_frequency(text)
    return frequency if frequency and frequency.unit != DAYS_OF_MONTH else None


def _hash(key: object) -> int:
    return xxhash.xxh3_64_intdigest(repr(key).encode()) >> 1


def _clusters(rows: pa.Table, group_by: Sequence[str], clocks: np.ndarray) -> np.ndarray:
    """Hashes, so that a cluster has the same number in every file."""
    keys = zip(clocks.tolist(), *(rows[name].to_pylist() for name in group_by), strict=True)
    return np.array([_hash(key) for key in keys], np.int64)
