"""The README's chart: a panel of bars for each workload."""

from __future__ import annotations

import pathlib
from typing import Mapping

import matplotlib
from matplotlib.figure import Figure

from benchmarks.data import CORES

_OURS, _OTHERS, _INK = "#1769c2", "#aeb6bf", "#24292f"
_STYLE = {
    "font.size": 10,
    "text.color": _INK,
    "svg.hashsalt": "batchload",  # the same figures give the same file
}


def draw(panels: Mapping[str, Mapping[str, float]], path: pathlib.Path) -> None:
    """`panels` maps a title to the images per second of each loader."""
    heights = [len(rates) for rates in panels.values()]
    path.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((8, 0.25 * sum(heights) + 0.45 * len(panels) + 0.3), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, gridspec_kw={"height_ratios": heights})
        for axes, (title, rates) in zip(grid[:, 0], panels.items()):
            names = sorted(rates, key=rates.__getitem__)
            values = [rates[name] for name in names]
            colours = [_OURS if name.startswith("batchload") else _OTHERS for name in names]
            bars = axes.barh(names, values, height=0.72, color=colours)
            axes.bar_label(bars, [f"{value:,.0f}" for value in values], padding=4)
            axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
            axes.set(xlim=(0, 1.17 * max(values)), ylim=(-0.5, len(names) - 0.5), xticks=[])
            axes.tick_params(length=0)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        figure.supxlabel(f"Images per second on {CORES} cores; longer is better", fontsize=10)
        figure.savefig(path, facecolor="white", metadata={"Date": None})
