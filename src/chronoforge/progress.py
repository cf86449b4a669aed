"""Progress bars for work that is usually quick."""

from typing import Any

from tqdm import tqdm


class Bar(tqdm):
    """Shown after a few seconds, and only on a terminal, so that it stays out of logs."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": 3, "leave": False, "disable": None})
