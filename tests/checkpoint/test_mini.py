"""The model in the package."""

from pathlib import Path

import numpy as np
import torch
import yaml
from chronos import Chronos2Pipeline
from helpers import sales

from chronoforge import Forecaster, load_config, train
from chronoforge.checkpoint.folder import read_architecture
from chronoforge.checkpoint.locate import locate_model
from chronoforge.config.loading import as_config, scratch_architecture


def test_it_is_small_and_comes_from_its_built_in_configs():
    folder, config = locate_model("mini"), load_config("pretrain-cpu")
    shape = read_architecture(folder)
    assert shape == scratch_architecture(config) and shape.context >= 2048 and shape.horizon >= 288
    assert shape.matrix_entries < 6e6 and sum(file.stat().st_size for file in folder.iterdir()) < 12e6
    stated = yaml.safe_load((folder / "README.md").read_text().split("```yaml")[1].split("```")[0])
    later = load_config("pretrain-mini")
    assert (as_config(stated).data, stated["train"]["steps"]) == (later.data, later.train.steps)
    assert later.model.init == config.run.dir


def test_it_repeats_a_week_as_the_reference_package_does():
    rng, week = np.random.default_rng(0), np.array([5.0, 9, 6, 7, 12, 20, 3])
    history = np.tile(week, 30) + rng.normal(0, 0.3, 210)
    ours = Forecaster.load("mini", precision="fp32").predict_array([history], 14, allow_negative=True)[0]
    pipeline = Chronos2Pipeline.from_pretrained(locate_model("mini"))
    theirs = np.sort(pipeline.predict([torch.tensor(history)], 14)[0][0].T)  # ours never cross
    np.testing.assert_allclose(ours, theirs[:, np.isin(pipeline.quantiles, [0.1, 0.5, 0.9])], atol=1e-4)
    assert np.abs(ours[:, 1] - np.tile(week, 2)).mean() < 0.6


def test_it_repeats_a_year_of_weeks():
    rng = np.random.default_rng(0)
    year = rng.normal(size=(8, 52))
    histories = np.tile(year, 6) + rng.normal(0, 0.1, (8, 312))
    medians = Forecaster.load("mini").predict_array(histories, 24, allow_negative=True)[..., 1]
    assert np.abs(medians - year[:, :24]).mean() < 0.2  # 0.8 if the season is not seen


def test_more_pretraining_lists_a_source_that_it_had_before_once():
    settings = {"model.init": "mini", "train.steps": 1, "train.batch_tokens": 256, "train.validation_tokens": 256}
    continued = Forecaster.load(train("continue-pretraining", settings | {"wandb.mode": "disabled"}))
    assert continued.notes.sources == Forecaster.load("mini").notes.sources


def test_it_fine_tunes_by_name_and_a_model_folder_of_that_name_goes_first():
    sales(90, "ab").to_csv("sales.csv", index=False)
    settings = {"model.init": "mini", "data.sources": ["sales.csv"], "train.steps": 2, "wandb.mode": "disabled"}
    assert Forecaster.load(train("finetune", settings | {"run.dir": "mini-run"})).notes.init == "mini"
    Path("mini-run").rename("mini")
    assert locate_model("mini") == Path("mini/model")
