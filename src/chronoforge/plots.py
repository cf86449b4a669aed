"""Figures of series and forecasts."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text

from chronoforge.errors import notice
from chronoforge.files import atomically

BLUE, INK = "#2563eb", "#1f2937"


class Fan(NamedTuple):
    title: str
    times: np.ndarray  # history, then horizon
    values: np.ndarray  # NaN where unknown
    quantiles: np.ndarray  # (step, level)
    levels: np.ndarray


def grid(panels: int, columns: int = 2) -> tuple[Figure, list[Axes]]:
    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(6.2 * columns, 2.6 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]


def set_title(axes: Axes, title: str) -> None:
    axes.set_title(title[:90], loc="left", fontsize=10, parse_math=False)  # a `$` in an id is not a formula
    axes.spines[["top", "right"]].set_visible(False)


def fan_figure(fans: Sequence[Fan]) -> Figure:
    figure, all_axes = grid(len(fans))
    for axes, fan in zip(all_axes, fans, strict=True):
        horizon, levels = len(fan.quantiles), fan.levels
        shown = slice(-(horizon + max(4 * horizon, 60)), None)
        axes.plot(fan.times[shown], fan.values[shown], color=INK, linewidth=1, marker=".", markersize=2, label="actual")
        ahead = fan.times[-horizon:]
        for low in range(len(levels) // 2):
            label = f"P{100 * levels[low]:g} to P{100 * levels[-1 - low]:g}"
            band = fan.quantiles[:, low], fan.quantiles[:, -1 - low]
            axes.fill_between(ahead, *band, color=BLUE, alpha=0.22, linewidth=6 * (horizon == 1), label=label)
        if len(levels) % 2:
            middle = len(levels) // 2
            axes.plot(ahead, fan.quantiles[:, middle], color=BLUE, marker=".", ms=2, label=f"P{100 * levels[middle]:g}")
        if fan.times.dtype.kind == "M":
            axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
        set_title(axes, fan.title)
    all_axes[0].legend(frameon=False, fontsize=8, loc="upper left")
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    with atomically(path) as staged:
        render(figure, staged, path.suffix[1:].lower(), dpi=110)


def render(figure: Figure, target: Path | BinaryIO, kind: str, dpi: int) -> None:
    """Text that the default font lacks is set in installed fonts that have it."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    lacking = {ord(sign) for text in texts for sign in text.get_text() if sign.isprintable()}
    lacking -= font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap().keys()
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: (len(path), path)) if lacking else []:
        with suppress(RuntimeError, OSError):  # a font that FreeType cannot scale, such as one of bitmaps
            if lacking & (glyphs := (font := font_manager.get_font(path)).get_charmap().keys()):
                font_manager.fontManager.addfont(path)
                lacking -= glyphs
                for text in texts:
                    text.set_fontfamily([*text.get_fontfamily(), font.family_name])
    if lacking:
        notice(
            "no installed font has all the letters of these names, so a plot shows boxes. Install one, such as Noto."
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(target, format=kind, dpi=dpi)
