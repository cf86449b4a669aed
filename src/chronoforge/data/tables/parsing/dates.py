"""Cells as times: dates in the common spellings, date-times with or without a zone, or step numbers."""

import datetime
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from chronoforge.config.tables import TableSpec
from chronoforge.data.tables.opening.cells import Cells
from chronoforge.data.tables.parsing.numbers import distinct, distinct_pairs, distinct_texts
from chronoforge.data.tables.steps.grid import DAY
from chronoforge.data.tables.steps.timeline import Clock
from chronoforge.errors import InputError

_OFFSET = r"(:\d\d(?:\.\d+)?)\s?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"
_CLOCK = r"(?i)[ T,]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))?\s?([ap]m)?$"
_MONTHS = ("%m", "%b", "%B")
_LAYOUTS = [
    *(f"%Y {month}{day}" for month in _MONTHS for day in (" %d", "")),
    *(
        layout
        for year in ("%Y", "%y")
        for month in _MONTHS
        for layout in (f"%d {month} {year}", f"{month} %d {year}", f"{month} {year}")
    ),
]
_SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050
_REMEDY = "Write dates like 2024-01-31, or give --date-format (a source's `date_format`), such as %d/%m/%Y."


class _AmbiguousError(InputError):
    pass


@dataclass(frozen=True)
class Times:
    """Distinct times, in microseconds since 1970 or in steps, and each row's index into them."""

    codes: np.ndarray
    wall: np.ndarray  # as the local clock showed
    utc: np.ndarray | None = None  # if the cells say how to get there
    zone: datetime.tzinfo | None = None
    is_steps: bool = False
    layout: str | None = None  # the order of day, month and year that fitted


def read_times(cells: Cells, spec: TableSpec, like: Times | None = None) -> Times:
    """Read the time column, or the two. A future table is read `like` its history, where that settles a doubt."""
    date, *clock = spec.time_names
    times = _as_times(cells, date, spec.date_format, like)
    if not clock or (like and clock[0] not in cells):
        return times
    if times.is_steps or (times.wall % DAY).any():
        raise InputError(f"{cells.where(date)} must hold plain dates, as {clock[0]!r} is to hold the time of day.")
    codes, times_of_day = _times_of_day(cells, clock[0])
    codes, pairs = distinct_pairs(times.codes, codes, len(times_of_day))
    days, nth = np.divmod(pairs, len(times_of_day))
    return Times(codes, times.wall[days] + times_of_day[nth], layout=times.layout)


def reads_as_times(texts: list[str], spec: TableSpec) -> bool:
    """Whether a header's cells are times. Those that could be read in two ways are, and are refused later."""
    try:
        _as_times(Cells("", pa.table({"time": texts}), []), "time", spec.date_format, None)
    except InputError as error:
        return isinstance(error, _AmbiguousError)
    return True


def end_of(spec: TableSpec, like: Times, clock: Clock) -> int:
    """The first tick after `spec.until`. A date stands for its whole day, and a month for the whole month."""
    text = str(spec.until).strip()
    if not like.is_steps and re.fullmatch(r"[12]\d{3}(-(0\d|1[0-2])|-?[Qq][1-4])?", text):
        text = str(pd.Period(text).end_time.date())
    iso = bool(re.match(r"\d{4}-\d", text))
    cells = Cells("--as-of (a source's `until`)", pa.table({"time": [text]}), ["time"])
    try:
        time = _as_times(
            cells, "time", None if iso else spec.date_format, like if like.layout or like.is_steps else None
        )
    except InputError:
        time = None
    if time is None or time.is_steps != like.is_steps:
        example = (
            "a step number, as the table's times are"
            if like.is_steps
            else "a time like 2024-01-31 or '2024-01-31 17:00'"
        )
        raise InputError(f"{cells.origin} is {text!r}. Give {example}.")
    end = int(time.wall[0]) + (1 if like.is_steps or ":" in text or time.wall[0] % DAY else DAY)
    if like.utc is None:
        return end
    offsets = like.wall - like.utc
    if time.utc is not None:  # as the table's own clock would show it
        end = int(time.utc[0] + 1 + offsets[np.abs(like.utc - time.utc[0]).argmin()])
    return end - int(offsets[np.abs(like.wall - end).argmin()]) * clock.in_utc


def _times_of_day(cells: Cells, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's index into the distinct ticks since midnight: `7:30 pm`, whole hours, or `1930`."""
    column = cells.require(name, "Check the second --time (a source's `time`).")
    if pa.types.is_duration(column.type):
        column = column.cast(pa.duration("us")).cast(pa.int64()).cast(pa.timestamp("us"))
    codes, texts = distinct_texts(column)
    spelled = texts.str.replace(r"(?i)^(\d\d?) ?([ap]m)$", r"\1:00 \2", regex=True)
    if texts.str.fullmatch(r"\d{1,4}").all():
        numbers = texts.astype("int64")
        numbers = numbers if numbers.max() >= 100 else 100 * numbers
        spelled = (numbers // 100).astype(str) + ":" + (numbers % 100).astype(str).str.zfill(2)
    found = _clock_of(" " + spelled.astype(object), np.nan)
    if found.isna().any():
        row = int(found.isna().to_numpy()[codes].argmax())
        raise InputError(
            f"{cells.where(name)} holds {texts[codes[row]]!r} in {cells.row(row)}. Write times of day like 17:30."
        )
    return codes, pd.TimedeltaIndex(found).as_unit("us").asi8


def _clock_of(texts: pd.Series, without: float) -> pd.Series:
    """The time of day that ends each text; the hour `without` where there is none."""
    clock = texts.astype(object).str.extract(_CLOCK)
    hour, minute, second = (pd.to_numeric(clock[part]).fillna(0 if part else without) for part in range(3))
    half = clock[3].fillna("").astype(str).str.lower()
    hour = hour.where(half == "", hour % 12 + 12 * (half == "pm"))
    return pd.to_timedelta(((hour * 60 + minute) * 60 + second).where((hour <= 24) & (minute < 60)), unit="s")


def _as_times(cells: Cells, name: str, date_format: str | None, like: Times | None) -> Times:
    column, where = cells.columns[name], cells.where(name)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        codes, values = distinct(column)
        if values.null_count:
            raise InputError(f"{where} is empty in {cells.row(column.is_null().index(True).as_py())}. Fill it in.")
        stamps = pd.DatetimeIndex(values.to_pandas(date_as_object=False))
        return Times(codes, _ticks(stamps.tz_localize(None)), None if stamps.tz is None else _ticks(stamps), stamps.tz)

    codes, texts = distinct_texts(column)

    def checked(parsed: pd.Series) -> np.ndarray:
        if parsed.isna().any():
            row = int(parsed.isna().to_numpy()[codes].argmax())
            raise InputError(
                f"{where} holds {texts[codes[row]]!r} in {cells.row(row)}, which does not read as a date like the "
                f"others. Correct or remove that row. {_REMEDY}"
            )
        return _ticks(parsed)

    if date_format == "spreadsheet":
        days = pd.to_numeric(texts, errors="coerce").astype(float).where(lambda days: days.between(1, 100_000))
        return Times(codes, checked(pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("s")))
    if date_format and date_format != "steps":
        try:
            parsed = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
        except ValueError as error:
            raise InputError(f"--date-format {date_format!r} cannot be used: {error}.") from None
        return Times(codes, checked(parsed), checked(parsed) if "%z" in date_format else None)

    if texts.str.fullmatch(r"-?\d{1,18}(?:\.0+)?").all():
        numbers = texts.str.replace(r"\.0+$", "", regex=True)
        layout = None if date_format else like.layout if like else _compact_layout(numbers.astype("int64").to_numpy())
        if not (date_format or like) and numbers.astype("int64").between(*_SPREADSHEET_DAYS).all():
            raise _AmbiguousError(
                f"{where}: {texts[0]!r} could be a spreadsheet's serial date or a step number. Say which with "
                "--date-format spreadsheet or --date-format steps (a source's `date_format`)."
            )
        if layout is None:
            return Times(codes, numbers.astype("int64").to_numpy(), is_steps=True)
        monday = "1" if "%V" in layout else ""
        return Times(codes, checked(pd.to_datetime(numbers + monday, format=layout, errors="coerce")), layout=layout)

    if texts.str.match(r"\d{4}-\d\d?-\d").mean() >= 0.5 and not texts.str.contains("[AaPp][Mm]$").any():
        local = texts.str.replace(_OFFSET, r"\1", regex=True)
        zoned = (local != texts).to_numpy(bool)
        if zoned.any() and not zoned.all():
            raise InputError(f"{where}: {texts[zoned.argmin()]!r} has no UTC offset, and other rows do. Add it.")
        wall = checked(pd.to_datetime(local.where(local.str.match(r"\d")), format="ISO8601", errors="coerce", utc=True))
        utc = pd.to_datetime(
            texts.str.replace(r"\s?UTC$", "Z", regex=True), format="ISO8601", errors="coerce", utc=True
        )
        return Times(codes, wall, checked(utc) if zoned.any() else None)

    readings = _spelled_out(texts)
    whole = {layout: parsed for layout, parsed in readings.items() if parsed.notna().all()}
    layout = min(readings, key=lambda layout: readings[layout].isna().sum())
    if like and like.layout in whole:
        layout = like.layout
    elif rivals := [parsed for parsed in whole.values() if not parsed.equals(readings[layout])]:
        example = texts[(rivals[0] != readings[layout]).argmax()]
        raise _AmbiguousError(f"{where}: {example!r} could have the day or the month first. {_REMEDY}")
    return Times(codes, checked(readings[layout]), layout=layout)


def _ticks(stamps: pd.Series | pd.DatetimeIndex) -> np.ndarray:
    return pd.DatetimeIndex(stamps).as_unit("us").asi8


def _compact_layout(numbers: np.ndarray) -> str | None:
    """20240131, 202401 and 202453 are calendar labels: as step numbers they would jump at each month or year."""
    for digits, layout in ((10, "%Y%m%d%H"), (8, "%Y%m%d"), (6, "%Y%m")):
        year, month = numbers // 10 ** (digits - 4), numbers // 10 ** (digits - 6) % 100
        if ((year >= 1900) & (year <= 2199) & (month >= 1) & (month <= (53 if digits == 6 else 12))).all():
            if digits == 6:
                return layout if month.max() <= 12 else "%G%V%u"
            day = numbers // 10 ** (digits - 8) % 100
            if ((day >= 1) & (day <= 31)).all() and (digits == 8 or (numbers % 100 < 24).all()):
                return layout
    return None


def _spelled_out(texts: pd.Series) -> dict[str, pd.Series]:
    """Each plausible reading of the texts, NaT where it fails."""
    time_of_day = _clock_of(texts, 0)
    dates = texts.astype(object).str.replace(_CLOCK, "", regex=True).str.replace(r"[-/., ]+", " ", regex=True)
    for quarter in range(1, 5):
        dates = dates.str.replace(
            rf"(?i)^(?:(\d{{4}}) ?q{quarter}|q{quarter} (\d{{4}}))$", rf"\1\2 {3 * quarter - 2}", regex=True
        )
    dates = dates.str.replace(r"^(\d{4}) ?[Ww](\d\d?)$", r"\1 W\2 1", regex=True)
    dates = dates.where(dates.str.contains(r"\d"))  # pandas would read "today" and "now"
    codes, days = pd.factorize(dates, use_na_sentinel=False)
    return {
        layout: pd.to_datetime(days, format=layout, errors="coerce").as_unit("us")[codes] + time_of_day
        for layout in [*_LAYOUTS, "%G W%V %u"]
    }
