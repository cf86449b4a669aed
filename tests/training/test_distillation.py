from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import FINE_TUNED_SHAPE, TOY, metrics, model_bytes, sales, write_config
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from chronoforge import Forecaster, InputError, train
from chronoforge.batch import Windows, pack
from chronoforge.checkpoint.folder import Notes, read_model, write_model
from chronoforge.checkpoint.locate import checkpoints
from chronoforge.model.acceleration import probe_batch
from chronoforge.model.network import Network
from chronoforge.training.learning import objective
from chronoforge.training.learning.teacher import TeacherBatch

SHAPE = {"patch_size": 8, "head_dim": 12}


def biased_teacher(shift):
    """It has other levels than the student, and puts all of them at one height."""
    network = Network.fresh(TOY.but(quantiles=(0.2, 0.5, 0.8)), seed=0)
    network.head.output_layer.bias.data.fill_(shift)
    write_model(Path("teacher"), network.architecture, network.state_dict(), Notes())


@pytest.mark.parametrize(("share", "low", "high"), [(1.0, 1.6, 2.7), (0.0, -0.6, 0.6)])
def test_the_student_follows_the_teacher_by_its_share(share, low, high):
    biased_teacher(np.arcsinh(2.1))
    config = write_config(train={"teacher": "teacher", "teacher_share": share, "steps": 60, "lr": 0.01})
    table = sales(100)
    median = Forecaster.load(train(config)).predict(table, 14)["0.5"].mean()
    assert low < (median - table["target"].mean()) / table["target"].std() < high


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 30)), min_size=1, max_size=3), st.integers(1, 24))
def test_each_label_meets_the_teachers_forecast_of_the_same_step(shapes, patch_size):
    rng, parts = np.random.default_rng(0), []
    for count, horizon in shapes:
        rows = np.arange(count)
        parts.append(Windows(rng.normal(size=(count, 9 + horizon)), 9, rows // 2, rows == 1, rows != 1))
    labels, taught = pack(parts, TOY.but(patch_size=patch_size)).labels, TeacherBatch.of(parts, TOY, patch_size)
    scored = ~labels.isnan()
    assert torch.equal(taught.batch.labels.flatten()[taught.steps][scored], labels[scored])


def test_a_run_does_not_resume_with_another_teacher():
    biased_teacher(1.0)
    config = write_config(model=SHAPE, train={"teacher": "teacher", "steps": 2})
    train(config)
    biased_teacher(2.0)
    with pytest.raises(InputError, match="contents of teacher teacher have changed"):
        train(config, {"train.steps": 4})


def test_a_pruned_student_starts_from_the_teacher_and_trains_alike_on_two_ranks(toy_model):
    config = write_config(model=SHAPE | {"pruned": True}, train={"teacher": str(toy_model), "steps": 4})
    still = Forecaster.load(train(config, {"run.dir": "still", "train.lr": 1e-9}), "fp32").predict(sales(100), 8)
    np.testing.assert_allclose(
        still["0.5"], Forecaster.load(toy_model, "fp32").predict(sales(100), 8)["0.5"], rtol=1e-4
    )
    one, two = (train(config, {"run.dir": str(n), "train.devices": n, "model.width": 24}) for n in (1, 2))
    np.testing.assert_allclose(metrics(one)["train/loss"], metrics(two)["train/loss"], rtol=1e-4)
    assert len(model_bytes(one)) < len(model_bytes("still"))


def test_a_pruned_student_is_drawn_towards_its_teachers_stream(toy_model, monkeypatch):
    config = write_config(model=SHAPE | {"pruned": True, "width": 16}, train={"teacher": str(toy_model), "steps": 30})
    drawn = train(config, {"run.dir": "drawn", "train.lr": 0.003})
    monkeypatch.setattr(objective, "STREAM_WEIGHT", 0.0)
    free = train(config, {"run.dir": "free", "train.lr": 0.003})

    @torch.no_grad()
    def gap(run):
        batch, ours, theirs = probe_batch(TOY), [], []
        read_model(run / "model")(batch, ours)
        read_model(toy_model)(batch, theirs)
        basis = load_file(checkpoints(run)[-1] / "basis.safetensors")["basis"]
        return 1 - torch.cosine_similarity(ours[0], theirs[0] @ basis).mean()

    assert gap(drawn) < 0.7 * gap(free)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.patch_size": 16, "model.pruned": True}, "patch_size 16"),
        ({"data.context": 1024}, "data.context is 1024"),
        ({"model.pruned": True, "model.blocks": 3}, "model.blocks is 3"),
        ({"model.pruned": True, "train.teacher": None}, "set train.teacher"),
    ],
)
def test_a_student_that_does_not_fit_its_teacher_is_refused(toy_model, changes, message):
    with pytest.raises(InputError, match=message):
        train(write_config(model=SHAPE, train={"teacher": str(toy_model)}), changes)


def test_the_model_card_has_the_config_data_compute_and_scores_as_text():
    sales(90, "ab").to_csv("a|b.csv", index=False)
    sources = [{"path": "a|b.csv", "credit": "`<b>Shop</b>` ```"}, {"synthetic": "mixed", "weight": 3}]
    run = train(write_config(data={"sources": sources}))
    card, rows = (run / "model/README.md").read_text(), metrics(run)
    assert r"| ` a\|b.csv ` | 25% | ```` `<b>Shop</b>` ``` ```` |" in card
    assert f"````yaml\n{(run / 'config.yaml').read_text()}````" in card
    assert f"20 steps and {rows['train/tokens'].sum():,} tokens" in card
    assert f"| all | {rows['val/loss'].iloc[-1]:.4f} |" in card


def test_a_model_names_its_base_on_the_hub_and_no_local_path(toy_model, tmp_path, monkeypatch):
    monkeypatch.setattr("chronoforge.checkpoint.locate._download", lambda hub_id: toy_model)
    sales(90, "ab").to_csv(table := tmp_path / "sales.csv", index=False)
    data = {"sources": [str(table)], "cache": str(tmp_path / "cache")}
    for init, base, named in (("some/model", "some/model", "some/model"), (str(toy_model), None, toy_model.name)):
        config = write_config(model=FINE_TUNED_SHAPE | {"init": init}, data=data, train={"steps": 2})
        model = train(config, {"run.dir": str(tmp_path / str(bool(base)))}) / "model"
        card, notes = ((model / name).read_text() for name in ("README.md", "chronoforge.json"))
        assert yaml.safe_load(card.split("---")[1]).get("base_model") == base
        assert all(named in text and "sales.csv" in text and str(tmp_path.parent) not in text for text in (card, notes))
