import os
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, write_config
from hypothesis import given
from hypothesis import strategies as st

from chronoforge import Chronos2Module, InputError
from chronoforge.cli import main
from chronoforge.cli.arguments import parse
from chronoforge.config.loading import dump_config, flattened, load_config, parse_overrides
from chronoforge.config.safe_yaml import parse_yaml
from chronoforge.config.sources import ORIGINS


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_built_in_configs_load_by_name_and_survive_a_round_trip(path):
    config = load_config(path.stem, {"data.sources": ["sales.csv"]} if path.stem == "finetune" else {})
    assert config.run.dir == f"runs/{path.stem}"
    Path("again.yaml").write_text(dump_config(config))
    assert load_config("again.yaml") == config == load_config(config)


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
        ("train.lora={rank: 4}", "model.init"),
        ("data.sources.7.weight=1", "no such section"),
        ("data.sources=[{path: a.csv, known: [target]}]", "two roles"),
        ("train.steps", "key=value"),
        ("data.sources.0.mixup=0.5", r"data\.sources\.0: mixup does not apply to a source with `synthetic`.*remove it"),
        ("data.sources=[{path: a.csv, revision: x}]", "revision does not apply .* only to one with `hub`"),
        ("data.sources.0.path=a.csv", "exactly one of"),
        ("run.score_every=5", "set run.score_on"),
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


def test_an_override_may_begin_with_dashes_anywhere():
    words = ["--train.lr=1e-3", "run.yaml", "train.steps=5", "--nodes=2", "--train.steps=6", "--wandb.tags=[a, b]"]
    arguments = parse(["submit", *words, "--train.clip=None"])
    config = load_config(write_config(), parse_overrides(arguments["overrides"]))
    assert (config.train.lr, config.train.steps, config.wandb.tags, config.train.clip) == (1e-3, 6, ["a", "b"], None)
    assert (arguments["config"], arguments["nodes"]) == ("run.yaml", 2)


def aliases(merging):
    form = "{{<<: [{}]}}" if merging else "[{}]"
    levels = [f"a{n + 1}: &a{n + 1} " + form.format(", ".join([f"*a{n}"] * 9)) for n in range(12)]
    return "\n".join(["a0: &a0 {x: 1}", *levels])


TOO_MUCH = {
    "aliases": (aliases(merging=False), "expand to over 1,000,000"),
    "merges": (aliases(merging=True), "expand to over 1,000,000"),
    "loop": ("run: &a [*a]", "holds it"),
    "brackets": ("run: " + "[" * 20_000, "more than 40 deep"),
    "chain": ("\n".join(["a0: &a0 1", *(f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(900))]), "more than 40 deep"),
    "dots": ("? " + "a." * 20_000 + "a\n: 1", "more than 40 deep"),
    "digits": ("run: {seed: " + "9" * 9000 + "}", "not valid YAML"),
    "length": ("#" * 1_000_001, "longer than"),
    "width": ("base: quickstart\nmodel: {width: 16384, blocks: 64}", "less than or equal to 8192"),
    "parameters": ("base: pretrain-synthetic\nmodel: {width: 8192, blocks: 64}", "the limit is 2,000,000,000"),
    "ranks": ("base: quickstart\ntrain: {devices: 100000}", "train.devices"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_input_past_a_limit_is_refused(capsys, case):
    Path("big.yaml").write_text(TOO_MUCH[case][0])
    assert main(["train", "big.yaml"]) == 2
    assert TOO_MUCH[case][1] in capsys.readouterr().err


def test_a_model_that_this_machine_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 250_000, "SC_PAGE_SIZE": 4000}.get)
    with pytest.raises(InputError, match=r"this machine has 1\b"):
        Chronos2Module(load_config("pretrain-synthetic", {"model.width": 8192}))


@given(st.recursive(st.integers(1, 99) | st.text("ab"), lambda x: st.lists(x) | st.dictionaries(st.text("ab"), x)))
def test_ordinary_yaml_with_aliases_is_read_as_it_is(value):
    assert parse_yaml(yaml.safe_dump({"a": value, "b": value}), "test") == {"a": value, "b": value}
