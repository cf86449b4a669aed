"""`chronoforge data`: preparing a config's sources, and showing what they yield."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from chronoforge.batch import Scaling, Windows
from chronoforge.config.architecture import KINDS
from chronoforge.config.schema import Config
from chronoforge.data.corpus.preparing import cache_folder, mention_left_out, prepare_sources
from chronoforge.data.opening import open_sampler
from chronoforge.plots import grid, save_figure, set_title

SHOWN_DRAWS, SAMPLES_PER_KIND = 800, 3


def prepare_data(config: Config) -> None:
    stores = prepare_sources(config)
    mention_left_out(config, stores)
    for source, store in zip(config.data.sources, stores, strict=True):
        facts = store and store.description
        size = f"{facts['series']:,} series, {facts['values']:,} values" if facts else "generated while training"
        print(f"{source.label}: {size}")
    print(f"Prepared in {cache_folder(config)}")


def show_data(config: Config, patch_size: int, plot: Path) -> None:
    stores = prepare_sources(config)
    mention_left_out(config, stores)
    sampler = open_sampler(config, stores, patch_size)
    steps = np.linspace(0, config.train.steps - 1, max(2, SHOWN_DRAWS // len(sampler.plan(0)))).astype(int)
    draws = [draw for step in np.unique(steps) for draw in sampler.plan(int(step))]

    mix = pd.DataFrame([(draw.source, draw.kind, draw.tokens) for draw in draws], columns=["source", "kind", "tokens"])
    shares = mix.pivot_table("tokens", "source", "kind", "sum", fill_value=0, margins=True, margins_name="all")
    print(f"Share of tokens in {len(np.unique(steps))} steps spread over the run, in %:")
    print((100 * shares / mix["tokens"].sum()).round(1).rename_axis(index=None, columns=None).to_string())

    samples: dict[str, list[tuple[str, Windows]]] = defaultdict(list)
    for draw in draws:
        if len(samples[draw.kind]) < SAMPLES_PER_KIND and (windows := sampler.build(draw)).scored.any():
            samples[draw.kind].append((draw.source, windows.select(windows.groups == windows.groups[0])))
    _plot([sample for kind in KINDS for sample in samples[kind]], plot)
    print(f"Sample groups: {plot}")


def _plot(samples: list[tuple[str, Windows]], path: Path) -> None:
    figure, all_axes = grid(len(samples), SAMPLES_PER_KIND)
    for axes, (source, windows) in zip(all_axes, samples, strict=True):
        standard = Scaling.of(windows.values[:, : windows.history]).standardise(windows.values)
        standard[~windows.known & ~windows.scored, windows.history :] = np.nan
        steps = np.arange(-windows.history, windows.horizon)
        for row, values in enumerate(np.arcsinh(standard[:6])):
            axes.plot(steps, values - 4 * row, linewidth=0.8, color="C0" if windows.scored[row] else "gray")
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set_yticks([])
        set_title(axes, f"{windows.kind}: {Path(source).name}")
    figure.suptitle("Blue rows are scored right of the line; grey rows are covariates or examples", fontsize=10)
    save_figure(figure, path)
