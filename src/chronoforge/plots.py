"""Figures of series and forecasts."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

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
        draw_fan(axes, fan)
    add_legend(all_axes[0])
    return figure


def effects_figure(fans: Sequence[Fan], effects: Sequence[Mapping[str, np.ndarray]]) -> Figure:
    """Each forecast with its `baseline`, and beside it the other parts of its mean."""
    figure, all_axes = grid(2 * len(fans))
    for left, right, fan, parts in zip(all_axes[::2], all_axes[1::2], fans, effects, strict=True):
        draw_fan(left, fan)
        ahead = fan.times[-len(fan.quantiles) :]
        left.plot(ahead, parts["baseline"], color=INK, linestyle="--", linewidth=1, marker=".", ms=2, label="baseline")
        width = 0.8 * np.diff(fan.times).min() if len(fan.times) > 1 else 0.8
        up, down = np.zeros((2, len(ahead)))
        for name, effect in list(parts.items())[1:]:
            right.bar(ahead, effect, width, bottom=np.where(effect > 0, up, down), label=name.removeprefix("effect_"))
            up, down = up + effect.clip(min=0), down + effect.clip(max=0)
        right.axhline(0, color=INK, linewidth=0.6)
        label_times(right, ahead)
        set_title(right, "Effects on the mean")
    add_legend(all_axes[0])
    add_legend(all_axes[1], "best")
    return figure


def draw_fan(axes: Axes, fan: Fan, name: str = "") -> None:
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
        label = name or f"P{100 * levels[middle]:g}"
        axes.plot(ahead, fan.quantiles[:, middle], color=BLUE, marker=".", ms=2, label=label)
    label_times(axes, fan.times)
    set_title(axes, fan.title)


def label_times(axes: Axes, times: np.ndarray) -> None:
    if times.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def add_legend(axes: Axes, place: Literal["upper left", "best"] = "upper left") -> None:
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(frameon=False, fontsize=8, loc=place).get_texts():
            text.set_parse_math(False)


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
