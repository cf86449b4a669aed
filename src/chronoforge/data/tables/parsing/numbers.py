"""Cells as numbers or as categories. Nothing ambiguous is guessed."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chronoforge.config.tables import TableSpec
from chronoforge.data.pieces import Spool, joined, mapped, slices
from chronoforge.data.tables.opening.cells import Cells, is_text, plain
from chronoforge.errors import InputError, notice

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-"]
_FLAGS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}


class Values(NamedTuple):
    numbers: np.ndarray  # float64; codes into `categories` if there are any
    categories: list[str] | None = None


def distinct(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each cell's index into the distinct values, among which null may be."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    codes, found = Spool(), pa.array([], kind)
    for part in slices(len(column)):
        encoded = pc.dictionary_encode(column[part].cast(kind), null_encoding="encode").combine_chunks()
        merged = pc.dictionary_encode(pa.concat_arrays([found, encoded.dictionary]), null_encoding="encode")
        codes.add(merged.indices.to_numpy()[len(found) :].take(encoded.indices.to_numpy()))
        found = merged.dictionary
    return codes.array(), found


def distinct_pairs(left: np.ndarray, right: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of two columns of codes. A pair is `left * count + right`."""
    pairs = mapped(lambda left, right: left.astype(np.int64) * count + right, left, right)
    codes, found = distinct(pa.chunked_array([pairs]))
    return codes, found.to_numpy()


def distinct_texts(column: pa.ChunkedArray) -> tuple[np.ndarray, pd.Series]:
    codes, values = distinct(column)
    return codes, pd.Series(pc.utf8_trim_whitespace(values.cast(pa.string()).fill_null("")), dtype="string[pyarrow]")


def as_categories(column: pa.ChunkedArray) -> Values:
    """An empty cell is a category of its own: it is how people write "no event"."""
    codes, texts = distinct_texts(column)
    renumbered = pd.factorize(np.array([plain(text) for text in texts.tolist()], object), sort=True)[0]
    spellings = texts.iloc[np.unique(renumbered, return_index=True)[1]]
    return Values(mapped(renumbered.astype(np.float64).take, codes), list(spellings))


def labelled(numbers: np.ndarray, categories: list[str] | None) -> np.ndarray | pd.Categorical:
    """Values as a user would write them."""
    return pd.Categorical.from_codes(np.nan_to_num(numbers, nan=-1).astype(int), categories) if categories else numbers


def read_values(cells: Cells, name: str, spec: TableSpec, remedy: str, categorical: bool = False) -> Values:
    column = cells.require(name, remedy)
    if categorical or name in spec.categorical:
        return as_categories(column)
    values = _as_values(cells, name, spec.decimal, covariate=name not in spec.target_names)
    if infinite := sum(np.isinf(values.numbers[part]).sum() for part in slices(len(column))):
        notice(f"{cells.where(name)} holds {infinite:,} infinite value(s), which count as missing.")
        return Values(mapped(lambda numbers: np.where(np.isinf(numbers), np.nan, numbers), values.numbers))
    return values


def _as_values(cells: Cells, name: str, decimal: str | None, covariate: bool) -> Values:
    """Numbers; or categories, if the column is a covariate and holds no number at all."""
    column, where, separator = cells.columns[name], cells.where(name), cells.separator
    if pa.types.is_dictionary(column.type) and covariate:
        return as_categories(column)
    if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
        raise InputError(f"{where} holds {column.type}, not numbers. Name another column.")
    pieces = (column[part] for part in slices(len(column)))
    if not is_text(column) and not pa.types.is_dictionary(column.type):
        return Values(joined(piece.cast(pa.float64(), safe=False).to_numpy() for piece in pieces))
    if is_text(column) and decimal != "," and separator != ";":
        try:
            stated = (pc.if_else(pc.equal(piece, ""), None, piece) for piece in pieces)
            return Values(joined(piece.cast(pa.float64()).to_numpy() for piece in stated))
        except pa.ArrowInvalid:
            pass

    codes, texts = distinct_texts(column)
    bare = texts.str.lower().str.replace("\N{MINUS SIGN}", "-")
    bare = bare.str.replace("(\\d)[ \u00a0\u202f'](\\d{3})", r"\1\2", regex=True)
    present = ~bare.isin(MISSING).to_numpy()
    if covariate and bare[present].isin(_FLAGS).all():
        bare = bare.replace(_FLAGS)
    readings = {mark: _read(bare, mark) for mark in decimal or ".,"}
    unread = {mark: present & np.isnan(numbers) for mark, numbers in readings.items()}
    best = min(unread, key=lambda mark: unread[mark].sum())
    if covariate and present.any() and unread[best][present].all() and not _decorated(bare[present]):
        return as_categories(column)
    if unread[best].any():
        row = int(unread[best][codes].argmax())
        remedy = ", or, if the column holds labels, name it in --categorical" if covariate else ""
        raise InputError(
            f"{where} holds {texts[codes[row]]!r} in {cells.row(row)}, which is not a number. "
            f"Correct or empty that cell{remedy}."
        )
    if len(readings) == 2 and not unread["."].any() and not unread[","].any():
        differs = present & (readings["."] != readings[","])
        if differs.any() and (separator == ";" or bare.str.contains(",").any()):
            raise InputError(
                f"{where}: {texts[differs.argmax()]!r} could have a decimal mark or a thousands mark. "
                "Say which sign is the decimal one with --decimal (a source's `decimal`)."
            )
    return Values(mapped(readings[best].take, codes))


def _read(texts: pd.Series, mark: str) -> np.ndarray:
    thousands = "," if mark == "." else "."
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}|\d+)"
    pattern = rf"[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf|infinity)"
    valid = texts.where(texts.str.fullmatch(f"(?:{pattern})"))
    return pa.array(valid.str.replace(thousands, "").str.replace(mark, ".")).cast(pa.float64()).to_numpy(False)


def _decorated(texts: pd.Series) -> bool:
    """Amounts such as `$2.50` or `15%`, which must not pass for labels."""
    sign = r"\s?(?:[$€£¥₹%]|usd|eur|gbp|chf|kr)\s?"
    return bool(texts.str.fullmatch(rf"(?:-?{sign}-?[\d.,]+|-?[\d.,]+{sign})").any())
