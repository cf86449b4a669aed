"""Reading YAML that runs no code, and whose size stays in proportion to its text."""

from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from chronoforge.errors import InputError

MAX_CHARACTERS, MAX_DEPTH = 1_000_000, 40


class _Loader(yaml.SafeLoader):
    """A repeated key is an error, and `12:00:00` or `007` stay as typed."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.depth = 0
        self.extents: dict[yaml.Node, tuple[int, int]] = {}  # characters and depth, with aliases written out

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self.depth += 1
        self._require(self.depth <= MAX_DEPTH, f"it nests more than {MAX_DEPTH} deep")
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if not is_alias:
            self.extents[node] = self._extent(node)
        self._require(node in self.extents, "an alias refers to a value that holds it")
        characters, depth = self.extents[node]
        self._require(depth <= MAX_DEPTH, f"it nests more than {MAX_DEPTH} deep")
        self._require(characters <= MAX_CHARACTERS, f"its aliases expand to over {MAX_CHARACTERS:,} characters")
        self.depth -= 1
        return node

    def _extent(self, node: Any) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1, 1
        parts = node.value if isinstance(node, yaml.SequenceNode) else [part for pair in node.value for part in pair]
        extents = [(1, 0), *(self.extents[part] for part in parts)]
        return sum(size for size, _ in extents), 1 + max(depth for _, depth in extents)

    def _require(self, condition: bool, problem: str) -> None:
        if not condition:
            raise yaml.YAMLError(f"{problem}, at line {self.line + 1}. Simplify it.")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise yaml.MarkedYAMLError(problem=f"key {repeated[0]!r} appears twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)

    def whole_number(self, node: yaml.ScalarNode) -> int | str:
        plain = ":" not in node.value and (node.value == "0" or not node.value.startswith("0"))
        return self.construct_yaml_int(node) if plain else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.whole_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{origin} is longer than {MAX_CHARACTERS:,} characters. Give a config, not data.")
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            settings = parse_yaml(file.read(MAX_CHARACTERS + 1), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold YAML keys and values.")
    return settings
