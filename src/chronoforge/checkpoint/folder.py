"""The Chronos-2 folder: config.json and model.safetensors, and our optional notes beside them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import ConfigDict
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from chronoforge.config.architecture import WEIGHTED, Architecture
from chronoforge.config.loading import validated
from chronoforge.config.section import Section
from chronoforge.config.sources import SourceRecord
from chronoforge.config.tables import Grouping, TableSpec
from chronoforge.errors import InputError, listing
from chronoforge.model.network import Network

CONFIG, WEIGHTS, NOTES, CARD = "config.json", "model.safetensors", "chronoforge.json", "README.md"
NOTES_FORMAT = 1
ROUTING = "group_routing"  # our own key in config.json, which other readers pass over

_SIZE_FIELDS = {
    "width": "d_model",
    "feed_forward": "d_ff",
    "blocks": "num_layers",
    "heads": "num_heads",
    "head_dim": "d_kv",
    "rope_theta": "rope_theta",
    "norm_eps": "layer_norm_epsilon",
}
_CHRONOS_FIELDS = {
    "context": "context_length",
    "patch_size": "input_patch_size",
    "output_patches": "max_output_patches",
    "quantiles": "quantiles",
    "time_scale": "time_encoding_scale",
    "asinh": "use_arcsinh",
}
_BLOCK_PARTS = {
    "time_norm": "0.layer_norm",
    "time": "0.self_attention",
    "group_norm": "1.layer_norm",
    "group": "1.self_attention",
    "mlp_norm": "2.layer_norm",
    "mlp": "2.mlp",
}
_TOP_PARTS = {
    "embed": "input_patch_embedding",
    "head": "output_patch_embedding",
    "final_norm": "encoder.final_layer_norm",
    "reg": "shared.weight",
}
_HELD = re.compile(
    r"reg|final_norm\.weight|(embed|head)\.(hidden|output|residual)_layer\.(weight|bias)"
    r"|blocks\.\d+\.((time|group|mlp)_norm|(time|group)\.[qkvo]|mlp\.w[io])\.weight"
)


class Notes(Section):
    """What chronoforge remembers about a model. Other readers of the folder ignore it."""

    model_config = ConfigDict(extra="ignore")
    format: int = NOTES_FORMAT
    init: str | None = None
    sources: list[SourceRecord] = []
    columns: TableSpec | None = None
    grouping: Grouping | None = None


def require_exportable(network: Network) -> None:
    for name in network.merged(network.state_dict()):
        format_name(name)


def write_model(folder: Path, architecture: Architecture, weights: Mapping[str, Tensor], notes: Notes) -> None:
    tensors = {}
    for name, tensor in weights.items():
        tensor = tensor.detach().float().cpu()
        if name.endswith(".q.weight"):  # the format's attention has no 1/sqrt(d)
            tensor = tensor * architecture.head_dim**-0.5
        elif name == "reg":  # row 0 is the unused padding token
            tensor = torch.stack([torch.zeros_like(tensor), tensor])
        tensors[format_name(name)] = tensor.contiguous()
    for name in _absent_tensors(architecture):  # zero scores give uniform weights
        tensors[name] = torch.zeros(architecture.heads * architecture.head_dim, architecture.width)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_text(json.dumps(_format_config(architecture), indent=2) + "\n")
    (folder / NOTES).write_text(notes.model_dump_json(indent=2) + "\n", encoding="utf-8")
    save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})
    (folder / WEIGHTS).chmod((folder / CONFIG).stat().st_mode)  # safetensors ignores the umask


def read_model(folder: Path) -> Network:
    architecture = read_architecture(folder)
    try:
        tensors = load_file(folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {folder / WEIGHTS} ({error}). Copy or download the model again.") from None
    if architecture.blocks > len(tensors):
        raise InputError(f"{folder / WEIGHTS} has too few tensors for the {architecture.blocks} blocks of {CONFIG}.")
    for name in _absent_tensors(architecture):
        if tensors.pop(name, torch.zeros(1)).any():
            raise InputError(f"{folder / CONFIG} has a {ROUTING} without {name}, which is not zero. Remove that key.")
    with torch.device("meta"):
        network = Network(architecture)
    names = {format_name(name): name for name in network.state_dict()}
    if mismatched := sorted(names.keys() ^ tensors.keys()):
        raise InputError(f"{folder / WEIGHTS} does not fit its {CONFIG}: missing or unknown {listing(mismatched)}.")
    weights = {names[name]: tensor.float() for name, tensor in tensors.items()}
    weights["reg"] = weights["reg"][-1].clone()
    for name in weights:
        if name.endswith(".q.weight"):
            weights[name] = weights[name] * architecture.head_dim**0.5
    try:
        network.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise InputError(f"{folder / WEIGHTS} does not fit its {CONFIG}: {str(error).splitlines()[1]}") from None
    return network


def read_architecture(folder: Path) -> Architecture:
    path = folder / CONFIG
    config = _read_json(path)
    chronos = config.get("chronos_config")
    if config.get("architectures") != ["Chronos2Model"] or not isinstance(chronos, dict):
        raise InputError(f"{path} does not describe a Chronos-2 model. Use one such as amazon/chronos-2.")
    if len({chronos.get(key) for key in ("input_patch_size", "input_patch_stride", "output_patch_size")}) != 1:
        raise InputError(f"{path}: input_patch_size, input_patch_stride and output_patch_size must be equal.")
    if config.get("feed_forward_proj", "relu") != "relu" or not chronos.get("use_reg_token"):
        raise InputError(f"{path}: feed_forward_proj must be relu and use_reg_token true, as in Chronos-2.")
    # What the format assumes for a key that is left out.
    settings = {"asinh": False, "output_patches": 1, "time_scale": chronos.get("context_length")}
    settings["routing"] = config.get(ROUTING, ())
    for fields, section in ((_SIZE_FIELDS, config), (_CHRONOS_FIELDS, chronos)):
        settings |= {ours: section[theirs] for ours, theirs in fields.items() if section.get(theirs) is not None}
    return validated(Architecture, settings, str(path))


def read_notes(folder: Path) -> Notes:
    if not (folder / NOTES).exists():
        return Notes()
    notes = validated(Notes, _read_json(folder / NOTES), str(folder / NOTES))
    if notes.format > NOTES_FORMAT:
        raise InputError(f"{folder} was written by a newer chronoforge. Upgrade to open it.")
    return notes


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"Cannot read {path} ({error}). Copy or download the model again.") from None


def _absent_tensors(architecture: Architecture) -> list[str]:
    unweighted = [block for block, mode in enumerate(architecture.modes) if mode not in WEIGHTED]
    return [format_name(f"blocks.{block}.group.{part}.weight") for block in unweighted for part in "qk"]


def format_name(name: str) -> str:
    """What the format calls one of the network's tensors."""
    if not _HELD.fullmatch(name):
        raise InputError(
            f"The Chronos-2 format has no place for the tensor {name}, so other readers would forecast without it. "
            "Remove it, or fold it into one of the format's tensors in `Network.merged`."
        )
    if match := re.fullmatch(r"blocks\.(\d+)\.(\w+)\.(.+)", name):
        return f"encoder.block.{match[1]}.layer.{_BLOCK_PARTS[match[2]]}.{match[3]}"
    part, dot, rest = name.partition(".")
    return _TOP_PARTS[part] + dot + rest


def _format_config(architecture: Architecture) -> dict[str, Any]:
    chronos = {theirs: getattr(architecture, ours) for ours, theirs in _CHRONOS_FIELDS.items()}
    chronos["input_patch_stride"] = chronos["output_patch_size"] = architecture.patch_size
    chronos["use_reg_token"] = True
    return {
        "architectures": ["Chronos2Model"],
        "model_type": "t5",
        "chronos_pipeline_class": "Chronos2Pipeline",
        "chronos_config": chronos,
        **{theirs: getattr(architecture, ours) for ours, theirs in _SIZE_FIELDS.items()},
        **({ROUTING: architecture.routing} if architecture.routing else {}),
        "feed_forward_proj": "relu",
        "dense_act_fn": "relu",
        "is_gated_act": False,
        "dropout_rate": 0.0,
        "initializer_factor": 0.05,
        "pad_token_id": 0,
        "reg_token_id": 1,
        "vocab_size": 2,
        "torch_dtype": "float32",
    }
