from pathlib import Path

import pytest
from helpers import ROOT, write_config

from chronoforge import InputError
from chronoforge.config.loading import dump_config, flattened, load_config, parse_overrides
from chronoforge.config.sources import ORIGINS


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_built_in_configs_load_by_name_and_survive_a_round_trip(path):
    config = load_config(path.stem, {"data.sources": ["sales.csv"]} if path.stem == "finetune" else {})
    assert config.run.dir == f"runs/{path.stem}"
    Path("again.yaml").write_text(dump_config(config))
    assert load_config("again.yaml") == config


def test_base_is_inherited_and_overrides_win():
    Path("mine.yaml").write_text("base: quickstart\ntrain:\n  lr: 1e-4\n  steps: 5\n")
    config = load_config("mine.yaml", parse_overrides(["train.steps=7", "data.sources.0.weight=3", "wandb.name=007"]))
    assert (config.train.lr, config.train.steps, config.model.size) == (1e-4, 7, "tiny")
    assert (config.data.sources[0].weight, config.wandb.name) == (3, "007")


def test_model_init_brings_the_fine_tuning_defaults():
    Path("mine.yaml").write_text("model: {init: some/model}\ndata: {sources: [{path: a.csv, targets: units}]}")
    config = load_config("mine.yaml")
    assert (config.train.optimizer, config.data.augment, config.model.init) == ("adamw", False, "some/model")
    assert config.data.sources[0].targets == ["units"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.step=5", r"unknown key train\.step\. Did you mean 'train\.steps'"),
        ("trian.steps=5", "unknown key trian. Did you mean 'train'"),
        ("data.sources.0.knwon=[a]", r"Did you mean 'data\.sources\.known'"),
        ("train.steps=0", "train.steps=0"),
        ("train.lr=fast", "train.lr='fast'"),
        ("train.strategy=zero2", "train.optimizer=adamw"),
        ("train.lora={rank: 4}", "model.init"),
        ("data.sources.7.weight=1", "no such section"),
        ("data.sources=[{path: a.csv, known: [target]}]", "two roles"),
        ("train.steps", "key=value"),
    ],
)
def test_a_bad_key_or_value_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_config(write_config(), parse_overrides([override]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run: !!python/object/apply:os.mkdir [made]", "not valid YAML"),
        ("train: {steps: 1}\ntrain: {lr: 1}", "'train' appears twice"),
        ("base: bad.yaml", "inherits from itself"),
        ("train: {steps: 1}", "data.sources is required"),
        ("", "must hold YAML keys"),
    ],
)
def test_a_bad_file_is_refused_and_runs_nothing(text, message):
    Path("bad.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config("bad.yaml")
    assert not Path("made").exists()


def test_every_key_is_documented():
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("configuration.md", "tables.md"))
    keys = [".".join(key.split(".")[:2]) for key in flattened(load_config("quickstart").model_dump())]
    assert [
        key
        for key in [*keys, *(key for kind in ORIGINS.values() for key in kind.model_fields)]
        if f"`{key}`" not in manual
    ] == []
