"""The commands' arguments."""

import re
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from chronoforge.cli import commands
from chronoforge.cli.table_arguments import add_evaluate_command, add_table_commands
from chronoforge.cli.values import PICTURE, add_command, positive

_DASHED_KEY = re.compile(r"^--(?=(run|model|data|train|wandb|\w+\.[\w.]+)=)")


def parse(argv: Sequence[str]) -> dict[str, Any]:
    parser = _parser()
    takes_keys = bool(argv) and argv[0] in ("train", "check", "submit", "data")
    words = [_DASHED_KEY.sub("", word) if takes_keys else word for word in argv]
    known, rest = parser.parse_known_args(words)
    # argparse stops collecting overrides at the first option; they may stand on either side of one.
    if rest and (not takes_keys or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if takes_keys:
        # As an option can, --key=value may come before CONFIG.
        given = [known.config, *known.overrides, *rest]
        known.config = next((word for word in given if word in argv), given[0])
        given.remove(known.config)
        known.overrides = given
    return vars(known)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="chronoforge", description="Pretrain, fine-tune and evaluate Chronos-2 models.")
    parser.add_argument("--version", action="version", version=f"chronoforge {version('chronoforge')}")
    top = parser.add_subparsers(required=True, metavar="COMMAND")

    _config(add_command(top, "train", commands.train, "pretrain or fine-tune; the same command resumes"))
    _config(add_command(top, "check", commands.check, "rehearse a run for a minute, and say where it would fail"))

    add_table_commands(top)

    add_evaluate_command(top)

    _submit(add_command(top, "submit", commands.submit, "queue a run on Slurm"))

    data = top.add_parser("data", help="prepare or show a config's data").add_subparsers(
        required=True, metavar="ACTION"
    )
    _config(add_command(data, "prepare", commands.prepare, "fetch and index every source, once"))
    show = add_command(data, "show", commands.show, "print the realised mix and plot sample groups")
    _config(show)
    show.add_argument("--plot", type=PICTURE, default="samples.png", metavar="FILE", help="default: samples.png")
    return parser


def _config(parser: ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a built-in one such as quickstart")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="such as train.steps=200, or --train.steps=200"
    )


def _submit(parser: ArgumentParser) -> None:
    _config(parser)
    parser.add_argument("--nodes", type=positive, required=True, metavar="N")
    parser.add_argument("--gpus-per-node", type=int, default=0, metavar="N", help="one rank for each (default: 0)")
    parser.add_argument("--cpus-per-task", type=positive, metavar="N", help="default: 8 with GPUs, else 1")
    for option in ("--partition", "--account", "--time"):
        parser.add_argument(option, help="as for sbatch")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--sbatch", dest="flags", metavar="FLAG", help="such as --sbatch=--qos=high", **repeated)
    parser.add_argument(
        "--setup", metavar="LINE", help="shell line to run first, such as 'module load cuda'", **repeated
    )
    parser.add_argument("--image", help="run in this container image")
    parser.add_argument("--runtime", choices=["apptainer", "pyxis"], default="apptainer", help="what runs --image")
    parser.add_argument("--check", action="store_true", help="run `check` on the nodes instead, and wait for it")
    parser.add_argument("--dry-run", action="store_true", help="print the batch script and queue nothing")
