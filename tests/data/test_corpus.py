"""The public corpora's layouts, served from local repositories."""

import json
import os
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from helpers import COMMAND, SHARED, needs_shared, sales, write_config
from mock_hub import hub_handler, serving

from chronoforge import InputError
from chronoforge.cli import main
from chronoforge.config.loading import load_config
from chronoforge.config.sources import LocalSpec
from chronoforge.data.corpus import integrity, preparing, space
from chronoforge.data.corpus.benchmarks import benchmarks_of
from chronoforge.data.corpus.hub import Repository
from chronoforge.data.corpus.preparing import prepare_sources
from chronoforge.data.opening import open_sampler

CHRONOS, LOTSA = "autogluon/chronos_datasets", "Salesforce/lotsa_data"


def write_lists(repository, name, table, static=(), folder=None, shards=1):
    """The layout of chronos_datasets and fev_datasets: a list for each column, and a card that names the configs."""
    lists = [column for column in table if column not in ("id", *static)]
    rows = pa.Table.from_pandas(table, preserve_index=False).group_by(["id", *static], use_threads=False)
    rows = rows.aggregate([(column, "list") for column in lists]).rename_columns(["id", *static, *lists])
    folder, card = folder or name, Path(repository, "README.md")
    Path(repository, folder).mkdir(parents=True)
    for shard, part in enumerate(np.array_split(np.arange(len(rows)), shards)):
        pq.write_table(rows.take(part), Path(repository, folder, f"train-{shard:05}-of-{shards:05}.parquet"))
    configs = yaml.safe_load(card.read_text().split("---")[1])["configs"] if card.exists() else []
    configs.append({"config_name": name, "data_files": [{"split": "train", "path": f"{folder}/train-*"}]})
    card.write_text(f"---\n{yaml.safe_dump({'configs': configs})}---\n# A card\n")


def write_saved(folder, targets, starts, freq, past=None):
    """The layout of GiftEvalPretrain and lotsa_data, with the stray cache file that some subsets have."""

    def feature(example):
        series = datasets.List(datasets.Value("float32"))
        return series if np.ndim(example) == 1 else datasets.List(series, length=len(example))

    columns = {"item_id": list(map(str, range(len(targets)))), "start": pd.to_datetime(starts), "target": targets}
    columns["freq"] = [freq] * len(targets)
    features = {"item_id": datasets.Value("string"), "start": datasets.Value("timestamp[s]")}
    features |= {"freq": datasets.Value("string"), "target": feature(targets[0])}
    if past is not None:
        columns["past_feat_dynamic_real"], features["past_feat_dynamic_real"] = past, feature(past[0])
    datasets.Dataset.from_dict(columns, datasets.Features(features)).save_to_disk(
        folder, num_shards=min(2, len(targets))
    )
    Path(folder, "cache-1a2b.arrow").write_bytes(b"not data")


def prepare(*sources):
    return prepare_sources(load_config(write_config(data={"sources": list(sources)})))


def prepared(source):
    return prepare(source)[0].open()


def test_list_layout_keeps_values_roles_and_the_shared_clock():
    table = pd.concat([sales(40, "ab", freq="MS"), sales(30, "c", start="2024-04-01", freq="MS")])
    table = table.assign(
        units=np.arange(110), event=np.where(np.arange(110) % 9, "none", "fair"), state=table["id"] == "b"
    )
    write_lists("repo", "shop_1M", table.rename(columns={"target": "PV+Wind x"}), ["state"], folder="shop/1M", shards=2)
    panel = prepared({"path": "repo", "name": "shop_1M", "known": "event", "group_by": "state"})
    assert panel.columns == [("PV+Wind x", "target", False), ("units", "target", False), ("event", "known", True)]
    np.testing.assert_array_equal(panel.series(2)[:2], table.query("id == 'c'")[["target", "units"]].T)
    assert (panel.starts - panel.starts[0]).tolist() == [0, 0, 3]
    assert panel.clusters[0] == panel.clusters[2] != panel.clusters[1]


@pytest.mark.parametrize(
    ("freq", "later", "steps"),
    [
        ("15T", "2020-01-05 01:00", 4),
        ("H", "2020-01-06", 24),
        ("10S", "2020-01-05 00:01", 6),
        ("W-SUN", "2020-01-19", 2),
        ("M", "2020-04-30", 3),
        ("Q-DEC", "2021-01-05", 4),
        ("A-DEC", "2022-01-05", 2),
        ("B", "2020-01-14", 6),
        ("SM-15", "2020-01-05", 0),
    ],
)
def test_saved_layout_aligns_series_under_old_frequency_aliases(freq, later, steps):
    ragged = np.r_[np.nan, np.nan, 1, 2, np.inf, 4, 5, np.nan]
    write_saved("subset", [np.arange(9.0), ragged], [pd.Timestamp("2020-01-05"), pd.Timestamp(later)], freq)
    panel = prepared({"path": "subset"})
    np.testing.assert_array_equal(panel.series(1)[0], [1, 2, np.nan, 4, 5])
    assert panel.starts[1] - panel.starts[0] == steps + 2
    assert panel.clusters[0] == panel.clusters[1]


@pytest.mark.parametrize("past_shape", [(30,), (2, 30)])
def test_two_dimensional_targets_and_past_features_become_columns(past_shape):
    rng = np.random.default_rng(0)
    targets, past = rng.random((4, 3, 30), np.float32), rng.random((4, *past_shape), np.float32)
    write_saved("subset", list(targets), ["2020-01-01"] * 4, "D", list(past))
    panel = prepared({"path": "subset"})
    assert [column.role for column in panel.columns] == ["target"] * 3 + ["past"] * len(past_shape)
    np.testing.assert_array_equal(panel.series(3), np.vstack([targets[3], past[3]]))


def test_a_folder_of_long_tables_is_one_table():
    table = sales(60, "ab").assign(code=lambda frame: pd.Categorical(frame.index % 3))
    Path("months").mkdir()
    for month, part in table.groupby(table["timestamp"].dt.month):
        part.to_parquet(f"months/[{month}].parquet")
    assert prepared({"path": "months"}).values.tolist() == table["target"].tolist()


def test_hub_sets_are_fetched_once_and_then_need_no_hub(tmp_path):
    write_lists(f"hub/{CHRONOS}", "taxi_1h", sales(50, "abc"), shards=2)
    write_lists(f"hub/{CHRONOS}", "unwanted", sales(50))
    write_lists("hub/autogluon/fev_datasets", "redset_15T", sales(50, freq="15min"), folder="redset/15T")
    for repository in (LOTSA, "Salesforce/GiftEvalPretrain"):
        write_saved(f"hub/{repository}/PEMS03", [np.arange(20.0)] * 2, ["2020-01-01"] * 2, "5T")
    sources = [
        {"hub": CHRONOS, "name": "taxi_1h"},
        {"hub": "autogluon/fev_datasets", "name": "redset_15T", "allow_benchmark": True},
        {"hub": LOTSA, "name": "PEMS03"},
        {"hub": "Salesforce/GiftEvalPretrain", "name": "PEMS03"},
    ]
    downloads = []

    def run(endpoint, sources):
        environment = os.environ | {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "hf")}
        command = [*COMMAND, "data", "prepare", write_config(data={"sources": sources, "cache": "cache"})]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    with serving(hub_handler(Path("hub").absolute(), downloads, [429])) as endpoint:
        fetched = run(endpoint, sources)
        misspelt = run(endpoint, [{"hub": CHRONOS, "name": "taxi_1H"}])
        no_repository = run(endpoint, [{"hub": "nobody/nothing", "name": "x"}])
    assert "taxi_1h: 3 series, 150 values" in fetched.stdout, fetched.stderr
    assert fetched.stderr.splitlines() == [f"notice: the hub answered 429 for {CHRONOS}:taxi_1h; trying again in 2 s."]
    assert fetched.stdout.count("PEMS03: 2 series, 40 values") == 2
    assert not [path for path in downloads if "unwanted" in path or "cache-" in path]
    assert run(endpoint, sources).stdout == fetched.stdout
    unreachable = run(endpoint, [{"hub": LOTSA, "name": "PEMS04"}])
    failures = {
        "Did you mean 'taxi_1h'": misspelt,
        "no data set nobody/nothing": no_repository,
        "Cannot fetch": unreachable,
    }
    for message, result in failures.items():
        assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (2, True, False)


@pytest.fixture
def files_read(monkeypatch):
    read, original = [], preparing.corpus_panels
    monkeypatch.setattr(preparing, "corpus_panels", lambda file, spec: read.append(file.name) or original(file, spec))
    write_lists("repo", "set", sales(50, "abcdef"), shards=3)
    return read


def test_an_interrupted_preparation_goes_on_from_its_last_whole_file(files_read, monkeypatch):
    reading = preparing.corpus_panels

    def interrupted(file, spec):
        yield from reading(file, spec)
        if len(files_read) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(preparing, "corpus_panels", interrupted)
    with pytest.raises(KeyboardInterrupt):
        prepare({"path": "repo/set"})
    assert prepared({"path": "repo/set"}).values.tolist() == sales(50, "abcdef")["target"].tolist()
    assert [name[10] for name in files_read] == list("0112")


def test_ranks_that_start_together_prepare_once(files_read):
    config = load_config(write_config(data={"sources": ["repo/set"]}))
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(lambda _: prepare_sources(config)[0], range(4)))
    assert len(files_read) == 3
    assert [len(store.open().values) for store in stores] == [300] * 4


def test_damage_is_named_before_training():
    write_lists("repo", "set", sales(50, "abcd"), shards=2)
    write_saved("subset", [np.arange(500.0)] * 2, ["2020-01-01"] * 2, "D")
    store = prepare({"path": "repo/set"})[0]
    os.truncate(store.folder / "values.bin", 80)
    with pytest.raises(InputError, match="is damaged"):
        store.open()
    for source, file in (("repo/set", "train-00001-of-00002.parquet"), ("subset", "data-00001-of-00002.arrow")):
        os.truncate(Path(source, file), 1000)
        with pytest.raises(InputError, match=file):
            prepare({"path": source})


@pytest.mark.parametrize(
    ("hub", "name", "benchmark"),
    [
        (CHRONOS, "m4_hourly", "GIFT-Eval"),
        (CHRONOS, "training_corpus_tsmixup_10m", "GIFT-Eval"),
        (CHRONOS, "monash_m3_monthly", "Chronos Benchmark II"),
        ("autogluon/fev_datasets", "rossmann_1D", "fev-bench"),
        ("salesforce/GiftEvalPretrain", "gfc14_load", "fev-bench"),
        (LOTSA, "LOOP_SEATTLE", "fev-bench"),
        ("Datadog/BOOM", "ds-1631-T", "fev-bench"),
        ("Salesforce/GiftEvalParquet", "m4_hourly_H_short", "GIFT-Eval"),
    ],
)
def test_a_benchmarks_test_set_is_refused_for_pretraining(hub, name, benchmark):
    with pytest.raises(InputError, match=f"{name} is test data of {benchmark}.*allow_benchmark"):
        prepare({"hub": hub, "name": name})
    assert benchmark in benchmarks_of(LocalSpec(path=f"/clones/{hub}/{name}"))


def test_pretrain_small_is_clean_of_benchmarks():
    sources = load_config("pretrain-small").data.sources
    assert len(sources) >= 20
    assert not [source for source in sources if benchmarks_of(source) or getattr(source, "allow_benchmark", 0)]


def test_data_show_prints_the_mix_and_plots_groups(capsys):
    assert main(["data", "show", "quickstart"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:6]] == [
        "m1",
        "synthetic",
        "synthetic",
        "all",
    ]
    assert Path("samples.png").stat().st_size > 50_000


@needs_shared
@pytest.mark.parametrize("name", ["aus_retail", "chicago_l", "valencia_air_quality"])
def test_real_data_reads_alike_in_all_three_layouts(name):
    spec = json.loads((SHARED / "data/train/datasets.json").read_text())[name]
    path, roles = SHARED / "data/train" / spec["file"], {"targets": spec["targets"], "past": spec["past_covariates"]}
    table = pd.read_parquet(path).sort_values(["id", "timestamp"])
    write_lists("repo", name, table, spec["static"])
    series = [rows for _, rows in table.groupby("id")]
    targets, past = ([rows[columns].to_numpy().T.squeeze() for rows in series] for columns in roles.values())
    write_saved(
        "saved",
        targets,
        [rows["timestamp"].iloc[0] for rows in series],
        spec["freq"].upper(),
        past if roles["past"] else None,
    )
    long = prepared({"path": str(path), **roles})
    for panel in (prepared({"path": "repo", "name": name, **roles}), prepared({"path": "saved"})):
        np.testing.assert_allclose(panel.values, long.values, rtol=1e-6)
        np.testing.assert_array_equal(panel.starts, long.starts)


def test_a_source_is_read_as_a_forecast_would_read_it():
    lines = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=200).repeat(2), "clock": "09:30", "target": 1})
    lines[lines["date"].dt.day_of_week < 6].to_csv("lines.csv", index=False)
    source = {"path": "lines.csv", "time": ["date", "clock"], "repeats": "sum", "resample": "W", "aggregate": "sum"}
    (store,) = prepare(source | {"until": "2024-03-06"})
    assert (store.open().values.tolist(), store.description["last_time"]) == ([12] * 9, "2024-03-03")


def test_keys_for_long_tables_are_refused_on_a_corpus():
    write_lists("repo", "set", sales(50))
    with pytest.raises(InputError, match="`until` is for long tables"):
        prepare({"path": "repo/set", "until": "2024-02-01"})


def test_a_table_prepared_without_calendars_serves_the_runs_that_began_with_it_and_no_others():
    sales(60).to_csv("sales.csv", index=False)
    (old,) = prepare("sales.csv")
    facts = {key: value for key, value in old.description.items() if "grids" not in key} | {"digest": "as it was read"}
    (old.folder / "source.json").write_text(json.dumps(facts))
    config = load_config("run.yaml")
    (new,), (kept,) = prepare_sources(config), prepare_sources(config, begun_with=["as it was read"])
    assert kept.folder == old.folder != new.folder
    assert open_sampler(config, [kept], 16).plan(0)
    assert kept.open().values.tolist() == new.open().values.tolist() == sales(60)["target"].tolist()


def zero(file, offset):
    with file.open("r+b") as content:
        content.seek(offset)
        content.write(bytes(64))


@pytest.mark.parametrize("name", ["values.bin", "index.bin"])
@pytest.mark.parametrize("stored_without_sums", [False, True])
def test_changed_bytes_are_found_when_a_store_is_opened(name, stored_without_sums):
    sales(300, "abcd").to_csv("sales.csv", index=False)
    for sums in prepare("sales.csv")[0].folder.glob("*.sums" if stored_without_sums else "none"):
        sums.unlink()
    (store,) = prepare("sales.csv")
    zero(store.folder / name, 8)
    with pytest.raises(InputError, match=f"damaged .{name} has changed"):
        store.open()


@pytest.mark.parametrize("harm", [lambda file: zero(file, 500_000), lambda file: os.truncate(file, 400_000)])
def test_damage_to_a_large_store_is_found_before_it_is_read_even_in_mid_run(monkeypatch, harm):
    monkeypatch.setattr(integrity, "CHECKED_AT_ONCE", 0)
    sales(20_000, "abcd", freq="h").to_parquet("sales.parquet")
    (store,) = prepare("sales.parquet")
    panel, window = store.open(), (np.array([3]), np.array([2600]), 200, 10)
    assert not np.isnan(panel.cut(*window)).any()
    assert panel.guard.unchecked.sum() == len(panel.guard.unchecked) - 1
    harm(store.folder / "values.bin")
    with pytest.raises(InputError, match="is damaged"):
        panel.cut(*window)


def test_a_worker_that_is_not_forked_gets_a_path_and_not_the_corpus():
    sales(20_000, "abcd", freq="h").to_parquet("sales.parquet")
    config = load_config(write_config(data={"sources": ["sales.parquet"]}))
    sampler = open_sampler(config, prepare_sources(config), 16)
    pickled = pickle.dumps(sampler)
    assert len(pickled) < 20_000
    np.testing.assert_array_equal(*(each.build(each.plan(0)[0]).values for each in (sampler, pickle.loads(pickled))))


def test_the_size_of_a_download_is_stated_and_must_fit_before_it_starts(monkeypatch, caplog):
    monkeypatch.setattr(
        Repository, "fetch", lambda self, patterns: Path("nothing") if patterns == ["README.md"] else 1 / 0
    )
    monkeypatch.setattr(Repository, "sizes", lambda self, patterns: (30 * 10**9, 20 * 10**9))
    monkeypatch.setattr(space.shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 25 * 10**9))
    with pytest.raises(InputError, match=r"need about 30 GB .* has 25 GB free\. Set data\.cache"):
        prepare({"hub": CHRONOS, "name": "taxi_1h"})
    assert "downloading 20 GB" in caplog.text
