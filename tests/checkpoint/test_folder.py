import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

from chronoforge import Forecaster, InputError
from chronoforge.checkpoint.folder import read_architecture


@pytest.fixture
def folder(toy_model, tmp_path):
    return shutil.copytree(toy_model, tmp_path / "model")


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_missing_tensor_is_refused_and_not_initialised(folder):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    del tensors["encoder.final_layer_norm.weight"]
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(InputError, match="final_layer_norm"):
        Forecaster.load(folder)


def test_truncated_weights_are_named(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"model\.safetensors"):
        Forecaster.load(folder)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"architectures": ["ChronosBoltModelForForecasting"]}, "not describe a Chronos-2"),
        ("config.json", {"d_model": 64}, "does not fit"),
        ("config.json", {"feed_forward_proj": "gated-gelu"}, "must be relu"),
        ("chronoforge.json", {"format": 2}, "newer chronoforge"),
    ],
)
def test_a_folder_that_we_would_misread_is_refused(folder, file, changes, message):
    change_json(folder / file, **changes)
    with pytest.raises(InputError, match=message):
        Forecaster.load(folder)


def test_a_missing_model_is_named():
    with pytest.raises(InputError, match="No model at runs/nothing"):
        Forecaster.load("runs/nothing")


@pytest.mark.parametrize("key", ["rope_theta", "layer_norm_epsilon"])
def test_an_infinite_setting_is_refused(toy_model, tmp_path, key):
    config = json.loads((toy_model / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {key: float("inf")}))
    with pytest.raises(InputError, match="finite"):
        read_architecture(tmp_path)
