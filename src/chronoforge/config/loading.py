"""From a YAML file or built-in name, with `base:` and dotted overrides, to a checked Config."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import TypeAdapter, ValidationError

from chronoforge.config.architecture import Architecture
from chronoforge.config.schema import Config
from chronoforge.errors import InputError, suggestion

BUILT_IN = Path(__file__).parents[1] / "configs"
Model = TypeVar("Model")


class _Loader(yaml.SafeLoader):
    """Safe YAML in which a repeated key is an error, and `12:00:00` or `007` stay as typed."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.MarkedYAMLError(problem=f"key {repeated[0]!r} appears twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)

    def whole_number(self, node: yaml.ScalarNode) -> int | str:
        plain = ":" not in node.value and (node.value == "0" or not node.value.startswith("0"))
        return self.construct_yaml_int(node) if plain else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.whole_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    settings = _inherited(str(name), ())
    for key, value in (overrides or {}).items():
        _assign(settings, key, value)
    defaults: dict[str, Any] = {"run": {"dir": f"runs/{Path(name).stem}"}, "data": {}}
    if isinstance(settings.get("model"), dict) and settings["model"].get("init"):
        defaults = _merged(defaults, read_yaml(BUILT_IN / "finetune.yaml"))
    return validated(Config, _merged(defaults, settings), str(name))


def parse_overrides(pairs: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"{pair!r} is not an override. Write key=value, such as train.steps=200.")
        overrides[key] = _parse(text, f"the value of {key}")
    return overrides


def size_dimensions(size: str) -> dict[str, Any]:
    return read_yaml(BUILT_IN / "model" / f"{size}.yaml")


def scratch_architecture(config: Config) -> Architecture:
    settings = size_dimensions(config.model.size or "small") | config.model.dimensions
    settings["context"] = config.data.context
    settings["time_scale"] = max(1024, config.data.context)
    architecture = validated(Architecture, settings, "model").rerouted(config.model.routing)
    return architecture.but(output_patches=-(-config.data.horizon // architecture.patch_size))


def validated(schema: type[Model], settings: Mapping[str, Any], origin: str) -> Model:
    try:
        return TypeAdapter(schema).validate_python(settings)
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


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        settings = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold YAML keys and values.")
    return settings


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


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None


def _inherited(name: str, children: tuple[Path, ...]) -> dict[str, Any]:
    built_in = {path.stem: path for path in BUILT_IN.glob("*.yaml")}
    path = Path(name).expanduser()
    if not path.is_file():
        if name not in built_in:
            raise InputError(f"No config file {name!r}. The built-in configs are {', '.join(sorted(built_in))}.")
        path = built_in[name]
    if path.resolve() in children:
        raise InputError(f"{name} inherits from itself; change its base.")
    written = read_yaml(path)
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
