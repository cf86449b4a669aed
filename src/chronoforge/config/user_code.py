"""Code that a config names by import path. Reading a config imports nothing; training on it calls what is here."""

import inspect
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue

from chronoforge.config.section import Section
from chronoforge.errors import InputError


def _dotted(path: str) -> str:
    if "." not in path or not all(map(str.isidentifier, path.split("."))):
        raise ValueError(f"{path!r} is not an import path; write it like my_module.MyClass")
    return path


def imported(path: str, key: str) -> Any:
    # Last, so that no file in the working directory hides an installed package.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    invalidate_caches()
    module, _, name = path.rpartition(".")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"{key}: cannot import {path} ({error}). Define it in a module that is installed, or in the working "
            "directory."
        ) from None


class ClassSpec(Section):
    class_path: Annotated[str, AfterValidator(_dotted)]
    init_args: dict[str, JsonValue] = {}

    def checked_class(self, key: str, base: type) -> type:
        found = imported(self.class_path, key)
        if not (inspect.isclass(found) and issubclass(found, base)):
            raise InputError(f"{key}: {self.class_path} is not a {base.__name__} class. Name one that is.")
        try:
            inspect.signature(found).bind(**self.init_args)
        except TypeError as error:
            raise InputError(f"{key}: {self.class_path} does not take its init_args ({error}). Correct them.") from None
        return found

    def build(self, key: str, base: type) -> Any:
        found = self.checked_class(key, base)
        try:
            return found(**self.init_args)
        except Exception as error:  # a constructor refuses its arguments in any way that it likes
            raise InputError(
                f"{key}: {self.class_path} failed to start ({type(error).__name__}: {error}). Check its init_args."
            ) from error
