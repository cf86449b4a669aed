"""From a YAML file or built-in name, with `base:` and dotted overrides, to a checked Config."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import TypeAdapter, ValidationError

from chronoforge.config.architecture import Architecture
from chronoforge.config.record import is_run_config, read_record, settings_from_here
from chronoforge.config.safe_yaml import MAX_DEPTH, parse_yaml, read_yaml
from chronoforge.config.schema import Config
from chronoforge.errors import InputError, suggestion

BUILT_IN = Path(__file__).parents[1] / "configs"
MAX_PARAMETERS = 2_000_000_000
Model = TypeVar("Model")
_adapter: Callable[..., TypeAdapter] = cache(TypeAdapter)  # building one takes milliseconds


def load_config(name: str | Path | Config, overrides: Mapping[str, Any] | None = None) -> Config:
    """A YAML file, a built-in config or one that is already loaded, with `overrides` by dotted key."""
    if isinstance(name, Config):
        settings, name = name.model_dump(mode="json"), "the config"
    else:
        settings, path = _inherited(str(name), ()), Path(name).expanduser()
        if is_run_config(path) and "run.dir" not in (overrides or {}):
            # The run itself goes on, perhaps on other hardware.
            for key, value in read_record(path.parent).for_machine.items():
                if flattened(settings).get(key) == value:
                    _assign(settings, key, "auto")
    for key, value in (overrides or {}).items():
        _assign(settings, key, value)
    defaults: dict[str, Any] = {"run": {"dir": f"runs/{Path(name).stem}"}, "data": {}}
    if isinstance(settings.get("model"), dict) and settings["model"].get("init"):
        defaults = _merged(defaults, read_yaml(BUILT_IN / "finetune.yaml"))
    return validated(Config, _merged(defaults, settings), str(name))


def as_config(config: Config | Mapping[str, Any]) -> Config:
    if not isinstance(config, Config | Mapping):
        raise InputError(f"{config!r} is not a config. Pass what `chronoforge.load_config` returns.")
    return config if isinstance(config, Config) else validated(Config, config, "the config")


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"{pair!r} is not an override. Write key=value, such as train.steps=200.")
        # A W&B sweep spells null as Python does.
        overrides[key] = None if text == "None" else parse_yaml(text, f"the value of {key}")
    return overrides


def size_dimensions(size: str) -> dict[str, Any]:
    return read_yaml(BUILT_IN / "model" / f"{size}.yaml")


def scratch_architecture(config: Config) -> Architecture:
    settings = size_dimensions(config.model.size or "small") | config.model.dimensions
    settings["context"] = config.data.longest_history
    settings["time_scale"] = max(1024, config.data.longest_history)
    architecture = validated(Architecture, settings, "model").rerouted(config.model.routing)
    if architecture.matrix_entries > MAX_PARAMETERS:
        raise InputError(
            f"The model would have {architecture.matrix_entries:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            f"Lower {' or '.join(f'model.{name}' for name in config.model.dimensions)}."
        )
    return architecture.but(output_patches=math.ceil(config.data.horizon / architecture.patch_size))


def validated(schema: type[Model], settings: Mapping[str, Any], origin: str) -> Model:
    try:
        return _adapter(schema).validate_python(settings)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            # A union reports once for each of its types, under a name that is not a key.
            parts = [
                str(part) for part in problem["loc"] if not str(part).startswith(("constrained-", "literal[", "by-"))
            ]
            key = ".".join(parts)
            problems.setdefault(key, _describe(schema, key, problem))
        raise InputError(f"{origin}: " + "\n  ".join(problems.values())) from None


def dump_config(config: Config) -> str:
    settings = config.model_dump(mode="json")
    settings["data"]["sources"] = [
        source.model_dump(mode="json", exclude_defaults=True) for source in config.data.sources
    ]
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def flattened(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted key."""
    if isinstance(settings, list) and settings and isinstance(settings[0], dict):
        settings = dict(enumerate(settings))
    if not isinstance(settings, dict):
        return {prefix[:-1]: settings}
    return {key: leaf for name, part in settings.items() for key, leaf in flattened(part, f"{prefix}{name}.").items()}


def _inherited(name: str, children: tuple[Path, ...]) -> dict[str, Any]:
    built_in = {path.stem: path for path in BUILT_IN.glob("*.yaml")}
    path = Path(name).expanduser()
    if not path.is_file():
        if name not in built_in:
            raise InputError(f"No config file {name!r}. The built-in configs are {', '.join(sorted(built_in))}.")
        path = built_in[name]
    if path.resolve() in children:
        raise InputError(f"{name} inherits from itself; change its base.")
    if len(children) > MAX_DEPTH:
        raise InputError(f"{children[0]} inherits through more than {MAX_DEPTH} files. Merge some of them.")
    written = settings_from_here(path.parent) if is_run_config(path) else read_yaml(path)
    base = written.pop("base", None)
    settings = _inherited(str(base), (*children, path.resolve())) if base else {}
    for key, value in written.items():
        _assign(settings, str(key), value)
    return settings


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, Mapping)):
        return deepcopy(changes)
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _assign(settings: Any, dotted_key: str, value: Any) -> None:
    *parents, last = dotted_key.split(".")
    if len(parents) > MAX_DEPTH:
        raise InputError(f"The key {dotted_key[:40]}... nests more than {MAX_DEPTH} deep. Correct it.")
    try:
        for part in parents:
            if isinstance(settings, dict) and settings.get(part) is None:
                settings[part] = {}
            settings = settings[int(part) if isinstance(settings, list) else part]
        if isinstance(settings, list):
            settings[int(last)] = _merged(settings[int(last)], value)
        else:
            settings[last] = _merged(settings.get(last), value)
    except (ValueError, IndexError, TypeError, AttributeError):
        raise InputError(f"Cannot set {dotted_key}: there is no such section or list entry.") from None


def _describe(schema: type, key: str, problem: Mapping[str, Any]) -> str:
    if problem["type"] == "extra_forbidden":
        unnumbered = ".".join(part for part in key.split(".") if not part.isdigit())
        return f"unknown key {key}.{suggestion(unnumbered, _keys(schema), cutoff=0)}"
    if problem["type"] == "missing":
        return f"{key} is required."
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}.".removeprefix(": ")
    return f"{key}={problem['input']!r}: {problem['msg']}."


def _keys(annotation: Any, prefix: str = "") -> Iterator[str]:
    for argument in get_args(annotation):
        yield from _keys(argument, prefix)
    for name, field in getattr(annotation, "model_fields", {}).items():
        yield prefix + name
        yield from _keys(field.annotation, f"{prefix}{name}.")
