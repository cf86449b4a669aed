"""Other libraries' frames, other shapes of table, plain arrays, and other processes."""

import io
import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import sales
from pandas.testing import assert_frame_equal

from chronoforge import Forecaster, InputError, backtest

FULL = sales(67, "ab").assign(sky=lambda frame: np.where(frame.index % 3, "sun", "rain"))
HISTORY = FULL.query("timestamp < '2024-03-01'")
KINDS = {
    "polars": (pl.from_pandas, pl.DataFrame.to_pandas),
    "lazy": (lambda frame: pl.from_pandas(frame).lazy(), lambda frame: frame.collect().to_pandas()),
    "categorical": (
        lambda frame: pl.from_pandas(frame).cast({"sky": pl.Categorical, "id": pl.Categorical, "timestamp": pl.Date}),
        pl.DataFrame.to_pandas,
    ),
    "arrow": (pa.Table.from_pandas, pa.Table.to_pandas),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_gives_the_same_kind_back_and_an_empty_one_the_same_columns(toy, kind):
    there, back = KINDS[kind]
    expected = toy.predict(HISTORY, 7, known="sky", future=FULL, explain=True)
    for rows, history in ((14, HISTORY), (0, HISTORY[:0])):
        found = toy.predict(there(history), 7, known="sky", future=there(FULL), explain=True)
        assert type(found) is type(there(history))
        assert_frame_equal(back(found).astype({"id": str}), expected[:rows])


@pytest.mark.parametrize("names", [{"id": "unique_id", "timestamp": "ds", "target": "y"}, {"id": "item_id"}])
def test_other_libraries_column_names_are_recognised_and_kept(toy, names):
    expected = toy.predict(HISTORY, 7, known="sky", future=FULL).assign(target_name=names.get("target", "target"))
    found = toy.predict(HISTORY.rename(columns=names), 7, known="sky", future=FULL.rename(columns=names))
    assert_frame_equal(found, expected.rename(columns=names))


def test_our_names_and_named_roles_come_before_the_others(toy):
    assert_frame_equal(toy.predict(HISTORY.assign(item_id=1, y=2.0, ds=3), 7), toy.predict(HISTORY, 7))
    with pytest.raises(InputError, match="no column 'target'"):
        toy.predict(HISTORY.rename(columns={"target": "y"}), 7, past="y")


def test_a_series_or_an_unnamed_index_gives_the_time(toy):
    one = HISTORY.query("id == 'a'")[["timestamp", "target"]]
    values, expected = pd.Series(one["target"].to_numpy(), one["timestamp"].to_numpy()), toy.predict(one, 7)
    for given in (values, values.rename("units").rename_axis("day"), values.to_frame("target"), values.to_period()):
        assert_frame_equal(toy.predict(given, 7), expected)
    assert toy.predict(values.reset_index(drop=True), 2)["timestamp"].tolist() == [60, 61]
    assert_frame_equal(toy.predict(HISTORY.set_index(["id", "timestamp"])["target"], 7), toy.predict(HISTORY, 7))


def test_wide_tables_read_as_the_long_one(toy, monkeypatch):
    expected, by_series = toy.predict(HISTORY, 7), HISTORY.pivot(index="timestamp", columns="id", values="target")
    by_date = by_series.T.rename(columns=lambda day: f"{day:%d/%m/%Y}").assign(note="x")
    by_date.to_csv("by_date.csv", sep=";", decimal=",")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(by_series.to_csv().encode())))
    for given in (by_series, by_series.rename_axis(None), by_series.T, "by_date.csv", "-"):
        assert_frame_equal(toy.predict(given, 7), expected)
    assert backtest({"toy": toy}, by_series, 1, horizon=7).overall()["forecasts"].tolist() == [2] * 3
    with pytest.raises(InputError, match="'ask' in data row 2 of column 'b'"):
        toy.predict(by_series.astype(str).assign(b=["1", "ask", *["1"] * 58]), 7)
    with pytest.raises(InputError, match="no column 'target'"):
        toy.predict(HISTORY.rename(columns={"id": "sku", "target": "units"}), 7)
    with pytest.raises(InputError, match="day or the month first"):
        toy.predict(by_date.iloc[:, :10], 7)


def test_arrays_are_forecast_as_a_table_would_be(toy):
    table = pd.concat([sales(60, "a"), sales(31, "b", start="2024-01-30")])
    arrays = [part["target"].tolist() for _, part in table.groupby("id")]
    for options in ({}, {"together": True, "context": 40}, {"total": True, "season": 7}):
        expected = toy.predict(table, 5, quantiles=[0.2, 0.8], **options)[["0.2", "0.8"]].to_numpy().reshape(2, -1, 2)
        np.testing.assert_allclose(toy.predict_array(arrays, 5, quantiles=[0.2, 0.8], **options), expected)
    assert (toy.predict_array(np.ones((3, 9)), 5).shape, toy.predict_array([], 5).shape) == ((3, 5, 3), (0, 5, 3))
    for series, options, message in ((arrays[0], {}, "one-dimensional"), (arrays, {"known": "x"}, "no option known")):
        with pytest.raises(InputError, match=message):
            toy.predict_array(series, 5, **options)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_pickled_forecaster_needs_no_folder_and_forecasts_exactly_alike(toy_model, precision):
    model = Forecaster.load(shutil.copytree(toy_model, "copy"), precision)
    shutil.rmtree("copy")
    other = pickle.loads(pickle.dumps(model))
    for options in ({}, {"past": "sky"}):
        assert_frame_equal(other.predict(HISTORY, 7, **options), model.predict(HISTORY, 7, **options), check_exact=True)
