"""CSV text and spreadsheets, where the header may stand below a title."""

import csv
import io
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from chronoforge.data.tables.opening.cells import Cells, as_one, match_names, plain
from chronoforge.errors import InputError, listing

SEPARATORS = ",;\t|"
HEADER_LINES = 50


def from_csv(opened: Callable[[], pa.NativeFile], wanted: Sequence[str], origin: str) -> Cells:
    with opened() as stream:
        head = stream.read(1 << 20)
    lines = head.splitlines(keepends=True)[: 2 * HEADER_LINES]
    texts, candidates = [line.decode("utf-8-sig") for line in lines], []
    for number in (number for number, text in enumerate(texts[:HEADER_LINES]) if text.strip()):
        for separator in SEPARATORS:
            reader = csv.reader(texts[number:], delimiter=separator, skipinitialspace=True)
            header = next(reader)
            candidates.append((header, separator, number + reader.line_num))  # a quoted cell may span lines
    if not candidates:
        raise InputError(f"{origin} is empty. Export it again.")
    # The header is the first line that names the most wanted columns; what stands above it is a title.
    header, separator, skipped = max(candidates, key=lambda line: (_named(line[0], wanted), len(line[0])))
    matches = match_names(header, wanted, origin)
    above, no_rows = sum(map(len, lines[:skipped])), pa.table({name: pa.array([], pa.string()) for name in matches})
    if not matches or not head[above:].strip():
        return Cells(origin, no_rows, header)

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(separator, "").strip() else "skip"

    with opened() as stream:
        stream.read(above)
        batches = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=[str(index) for index in range(len(header))]),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank),
            pyarrow.csv.ConvertOptions(
                include_columns=[str(index) for index in matches.values()],
                column_types={str(index): pa.string() for index in matches.values()},
            ),
        )
        trimmed = (pa.table(list(map(pc.utf8_trim_whitespace, batch.columns)), list(matches)) for batch in batches)
        return Cells(origin, as_one(chain([no_rows], trimmed)), header, separator)


def from_workbook(path: Path, wanted: Sequence[str]) -> Cells:
    """The sheet that names the most wanted columns, read as its CSV export would be."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again as .xlsx or as CSV.") from None
    named = {name: max([0, *(_named(row, wanted) for row in rows[:HEADER_LINES])]) for name, rows in sheets.items()}
    best = [name for name in sheets if named[name] == max(named.values())]
    if len(best) > 1 and named[best[0]]:
        raise InputError(f"{path}: the sheets {listing(best)} all have these columns. Save the right one on its own.")
    text = io.StringIO()
    # A sheet keeps every number as a float, the id 7 too.
    csv.writer(text).writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in sheets[best[0]]
    )
    return from_csv(partial(pa.BufferReader, text.getvalue().encode()), wanted, str(path))


def _named(cells: Sequence[object], wanted: Sequence[str]) -> int:
    return len({plain(name) for name in wanted} & {plain(str(cell)) for cell in cells})
