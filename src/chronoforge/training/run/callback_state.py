"""The state of users' callbacks in a checkpoint: JSON and safetensors, where Lightning would pickle."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning
import numpy as np
from torch import Tensor

from chronoforge.errors import InputError
from chronoforge.training.run.saving import CALLBACK_TENSORS, CALLBACKS, read_tensors

_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


def packed_states(callbacks: Sequence[lightning.Callback]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The states by callback, and the tensors that they refer to."""
    tensors: dict[str, Tensor] = {}

    def packed(value: Any, owner: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": name}
        if isinstance(value, dict):
            return {"dict": [[packed(key, owner), packed(part, owner)] for key, part in value.items()]}
        if type(value) in _SEQUENCES.values():
            return {type(value).__name__: [packed(part, owner) for part in value]}
        if value is None or isinstance(value, str | int | float | np.number | np.bool_):
            return value.item() if isinstance(value, np.generic) else value
        raise InputError(
            f"train.callbacks: the state_dict of {owner} holds a {type(value).__name__}, which a run folder cannot "
            "store. Keep to tensors, numbers, strings, lists and dicts."
        )

    states = {callback.state_key: callback.state_dict() for callback in callbacks}
    return {key: packed(state, key) for key, state in states.items() if state}, tensors


def restore_states(callbacks: Sequence[lightning.Callback], checkpoint: Path) -> None:
    if not (checkpoint / CALLBACKS).exists():
        return
    states, tensors = json.loads((checkpoint / CALLBACKS).read_bytes()), read_tensors(checkpoint / CALLBACK_TENSORS)

    def unpacked(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "dict":
            return {unpacked(key): unpacked(part) for key, part in content}
        return tensors[content] if kind == "tensor" else _SEQUENCES[kind](map(unpacked, content))

    for callback in callbacks:
        if callback.state_key in states:
            callback.load_state_dict(unpacked(states[callback.state_key]))
