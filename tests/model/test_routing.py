from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TOY, random_network, sales, write_config
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from chronoforge import Forecaster, InputError, train
from chronoforge.batch import Sets, Windows
from chronoforge.checkpoint.folder import read_model
from chronoforge.forecast.inference import predict_windows
from chronoforge.model.block import Execution
from chronoforge.model.routing import shuffled_attention


def ragged_groups():
    values = np.random.default_rng(0).normal(size=(8, 50))
    values[np.arange(50) < 4 * np.arange(8)[:, None]] = np.nan
    return Windows(values, 40, np.array([0, 0, 0, 0, 1, 1, 1, 2]), np.zeros(8, bool), np.ones(8, bool))


@pytest.mark.parametrize("frozen", [False, True])
def test_identity_is_univariate_inference(frozen):
    network, part = random_network(), ragged_groups()
    network = network.freeze(torch.device("cpu"), Execution()) if frozen else network
    apart = predict_windows(network, replace(part, groups=np.arange(8)))
    np.testing.assert_allclose(predict_windows(network.rerouted(["identity"]), part), apart, atol=1e-5)
    assert not np.allclose(predict_windows(network.rerouted(["identity:0"]), part), apart, atol=1e-3)


@pytest.mark.parametrize("blocks", [[0], [1], [0, 1]])
def test_uniform_is_attention_with_zero_q_and_k(blocks):
    zeroed, rule = random_network(), "uniform:" + ",".join(map(str, blocks))
    for block in blocks:
        zeroed.blocks[block].group.q.weight.data.zero_()
    uniform = predict_windows(random_network().rerouted([rule]), ragged_groups())
    np.testing.assert_allclose(uniform, predict_windows(zeroed, ragged_groups()), atol=1e-5)


@given(st.integers(3, 9), st.integers(0, 11))
def test_shuffling_keeps_the_self_weight_and_moves_every_other(size, block):
    q, k = torch.randn(2, size, size, generator=torch.Generator().manual_seed(block))
    # With the identity for V, the output is the weights themselves.
    shuffled = shuffled_attention(q, k, torch.eye(size), Sets.of(*np.array([[1], [size], [size]])), 1, block)
    learned = (q @ k.T / size**0.5).softmax(-1)
    torch.testing.assert_close(shuffled.sort().values, learned.sort().values)
    assert torch.equal(torch.isclose(shuffled, learned, rtol=1e-6, atol=0), torch.eye(size, dtype=torch.bool))


def test_later_rules_win():
    rules = ["uniform", "identity:1-2,4", "learned:2"]
    assert " ".join(TOY.but(blocks=5).rerouted(rules).modes) == "uniform identity learned uniform identity"


def test_a_model_trained_with_uniform_routing_has_no_q_and_k_and_agrees_with_the_reference():
    from chronos import Chronos2Pipeline

    config = write_config(model={"routing": "uniform:0"})
    train(config, {"train.steps": 10})
    folder = train(config) / "model"
    assert not load_file(folder / "model.safetensors")["encoder.block.0.layer.1.self_attention.k.weight"].any()
    assert [hasattr(block.group, "q") for block in read_model(folder).blocks] == [False, True]
    table = sales(50, "abc")
    theirs = Chronos2Pipeline.from_pretrained(folder).predict_df(
        table, id_column="id", prediction_length=5, cross_learning=True
    )
    ours = Forecaster.load(folder, "fp32").predict(table, 5, together=True, routing="learned")
    np.testing.assert_allclose(ours["0.5"], theirs["0.5"], rtol=1e-5)


def test_fine_tuning_keeps_its_routing_and_grouping(toy_model):
    table = sales(90, "abcdef").assign(shop=lambda rows: rows["id"] < "d")
    table.to_csv("sales.csv", index=False)
    source = {"path": "sales.csv", "group_by": "shop", "similar": 1, "examples": 1, "aligned": True}
    settings = {"data.sources": [source], "data.horizon": 8, "train.steps": 3, "wandb.mode": "disabled"}
    model = Forecaster.load(train("finetune", settings | {"model.init": toy_model, "model.routing": "identity:1"}))
    assert model.network.architecture.modes == ("learned", "identity")
    del source["path"]
    assert model.predict(table, 5).equals(model.predict(table, 5, **source))
    assert not model.predict(table, 5).equals(model.predict(table, 5, similar=0))


def test_shuffled_routing_cannot_be_trained():
    with pytest.raises(InputError, match="forecasts only"):
        train(write_config(model={"routing": "shuffled:0"}))
