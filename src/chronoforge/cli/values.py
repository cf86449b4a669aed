"""What the commands' arguments share: checked values, and the model."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any


def add_command(under: Any, name: str, run: Callable[..., None], summary: str) -> ArgumentParser:
    added: ArgumentParser = under.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    added.set_defaults(run=run)
    return added


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a Chronos-2 folder, a run folder or a hub id")
    group = parser.add_argument_group("model")
    group.add_argument("--context", type=positive, metavar="STEPS", help="longest history (default: the model's)")
    group.add_argument("--precision", choices=["auto", "bf16", "fp32"], default="auto")
    group.add_argument("--device", default="all", help="all GPUs or else the CPU (the default), cpu, or cuda:N,...")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def column_name(text: str) -> list[str]:
    return [text] if text else []


def levels(text: str) -> list[float]:
    try:
        return [float(level) for level in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a list of levels like 0.1,0.5,0.9") from None


def file_ending_in(*suffixes: str) -> Callable[[str], Path]:
    def checked(text: str) -> Path:
        path = Path(text).expanduser()
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise ArgumentTypeError(f"{text!r} must be a file ending in {' or '.join(suffixes)}")
        return path

    return checked


TABLE_FILE, PICTURE = file_ending_in(".csv", ".parquet", ".pq"), file_ending_in(".png", ".svg", ".pdf", ".jpg")
