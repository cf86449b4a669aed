"""What ships: the wheel, the image's recipe, the layers and the documented commands."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from helpers import ROOT, commands
from packaging.requirements import Requirement

from chronoforge.cli.arguments import parse

TOOLS = Path(sys.executable).parent
DOCS = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_the_files_that_the_image_copies_install_a_product_that_works_outside_the_checkout(tmp_path):
    for line in re.findall(r"^COPY (.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        Path("context").mkdir(exist_ok=True)
        subprocess.run(["cp", "-a", *(ROOT / name for name in line.split()), "context"], check=True)
    subprocess.run([TOOLS / "uv", "build", "--quiet", "context", "--out-dir", "dist"], check=True)  # through an sdist
    shutil.rmtree("context")
    shutil.unpack_archive(next(Path("dist").glob("*.whl")), "site", "zip")
    program = (
        "import chronoforge.cli as cli; print(cli.__file__); cli.main('submit quickstart --nodes 1 --dry-run'.split())"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": "site"}, capture_output=True, text=True
    )
    assert result.stdout.startswith(str(tmp_path / "site")), result.stderr
    assert "scontrol requeue" in result.stdout
    assert Path("site/chronoforge/mini/model.safetensors").is_file()


def test_the_dockerfile_lints_and_its_pins_meet_the_requirements():
    subprocess.run([TOOLS / "hadolint", ROOT / "Dockerfile"], check=True)
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.MULTILINE))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"]["deepspeed"]):
        assert pins[needed.name] in needed.specifier


def test_imports_point_down_the_layers():
    layers = [
        "cli",
        "backtesting",
        "api",
        "training",
        "evaluation",
        "forecast",
        "checkpoint",
        "model data",
        "batch",
        "config",
    ]
    depth = {name: index for index, names in enumerate(layers) for name in names.split()}
    for path in (ROOT / "src/chronoforge").rglob("*.py"):
        layer = path.relative_to(ROOT / "src/chronoforge").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package, _, rest = (getattr(node, "module", None) or node.names[0].name).partition(".")
                other = rest.split(".")[0]
                assert package not in ("chronos", "transformers"), path
                assert package not in ("lightning", "deepspeed", "wandb") or layer == "training", path
                if package == "chronoforge" and other != layer and {other, layer} <= depth.keys():
                    assert depth[other] > depth[layer], path


def test_every_documented_command_parses():
    documented = [words[1:] for page in DOCS for words in commands(page) if words[0] == "chronoforge"]
    assert len(documented) > 10
    assert all(callable(parse(words)["run"]) for words in documented)
