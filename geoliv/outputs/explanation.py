"""The figure that shows the feature attribution of one cell's prediction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from textwrap import fill, shorten
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle

from geoliv.core.grid import PATCH_CELLS, PATCH_RADIUS, Array

THUMBNAILS_PER_ROW = 6

_COLORMAP = matplotlib.colormaps["RdBu"]
_LABEL_BOX = {"boxstyle": "round,pad=0.25", "facecolor": "white", "alpha": 0.9, "linewidth": 0}
_HIGHLIGHT_COLOUR = "#ffd92f"


class Thumbnail(NamedTuple):
    """A captioned image of a photo or a patch."""

    title: str
    pixels: Array | None
    """An RGB array of shape ``(height, width, 3)``, or None if the image is unavailable."""
    credit: str = ""
    effect: float | None = None
    """The contribution to the prediction. Its sign sets the border colour."""


class Bar(NamedTuple):
    """The contribution of a group of features to the prediction."""

    label: str
    source: str
    """The name of its feature source, or empty if ``label`` names that."""
    effect: float


@dataclass(frozen=True)
class Explanation:
    """The content of an attribution figure."""

    title: str
    lines: Sequence[str]
    """The paragraphs below the title."""
    patch: Array | None
    """The imagery as an RGB array of shape ``(height, width, 3)``."""
    cell_size: int
    """In metres."""
    effects: Array
    """The contribution of each cell of the patch, north-up. NaN where a cell has no input."""
    effects_title: str
    photo_positions: Array
    """Each photo's ``(x, y)`` offset from the patch's north-west corner, in cells, y southward."""
    photo_labels: Mapping[str, Array]
    """The offsets of the photos that have a thumbnail, by label."""
    thumbnail_rows: Mapping[str, Sequence[Thumbnail]]
    """At most `THUMBNAILS_PER_ROW` thumbnails for each row title."""
    decimals: int
    footer: str
    bars: Sequence[Bar] = ()
    """The bars of the chart, from top to bottom."""


def draw_explanation(path: Path, explanation: Explanation) -> None:
    """Save ``explanation`` as an image at ``path``, without the panels that would be empty."""
    panels: list[tuple[float, Callable[[SubFigure], None]]] = []
    if explanation.bars:
        panels.append((1.1 + 0.27 * len(explanation.bars), partial(_draw_bars, explanation)))
    if np.isfinite(explanation.effects).any():
        panels.append((6.4, partial(_draw_patch_maps, explanation)))
    for title, row in explanation.thumbnail_rows.items():
        if row:
            height = 2.75 if any(thumbnail.pixels is not None for thumbnail in row) else 1
            panels.append((height, partial(_draw_thumbnail_row, title, row)))
    text = "\n".join(fill(line, 150) for line in explanation.lines)
    heights = [0.75 + 0.23 * text.count("\n"), *(height for height, _ in panels), 0.5]
    # Dollar signs in user-supplied text must not be parsed as mathtext.
    with matplotlib.rc_context({"text.parse_math": False, "axes.titlesize": 10}):
        figure = Figure((12.5, sum(heights)), layout="constrained")
        header, *subfigures, footer = figure.subfigures(
            len(heights), 1, False, height_ratios=heights
        ).flat
        title_size = min(16, 1350 / len(explanation.title))
        header.text(0.01, 0.9, explanation.title, size=title_size, weight="bold", va="top")
        header.text(0.01, 0, text, size=11, va="bottom", linespacing=1.4)
        for subfigure, (_, draw_panel) in zip(subfigures, panels, strict=True):
            draw_panel(subfigure)
        footer.text(0.01, 0.5, fill(explanation.footer, 190), size=8.5, color="0.3", va="center")
        figure.savefig(path, dpi=120)


def _draw_bars(explanation: Explanation, panel: SubFigure) -> None:
    panel.suptitle("What raises and lowers the score", x=0.01, ha="left", size=12, weight="bold")
    axes, effects = panel.add_subplot(), [bar.effect for bar in explanation.bars]
    labels = [
        fill(label + (f" ({source})" if source not in ("", label) else ""), 90, max_lines=1)
        for label, source, _ in explanation.bars
    ]
    colours = [_COLORMAP(0.85 if effect > 0 else 0.15) for effect in effects]
    bars = axes.barh(range(len(effects)), effects, color=colours, tick_label=labels)
    axes.bar_label(bars, [f"{effect:+z.{explanation.decimals}f}" for effect in effects], padding=4)
    axes.axvline(0, color="0.3", linewidth=0.8)
    limit = 1.2 * max(map(abs, effects)) or 1
    axes.set(xlim=(-limit, limit), ylim=(len(effects) - 0.4, -0.6), xticks=[])
    axes.set_xlabel("High and low compare this place with an average training cell.")
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)


def _draw_thumbnail_row(title: str, thumbnails: Sequence[Thumbnail], panel: SubFigure) -> None:
    panel.suptitle(title, x=0.01, ha="left", size=12, weight="bold")
    has_images = any(thumbnail.pixels is not None for thumbnail in thumbnails)
    for index, thumbnail in enumerate(thumbnails):
        if has_images:
            _draw_thumbnail(panel.add_subplot(1, THUMBNAILS_PER_ROW, index + 1), thumbnail)
        else:
            x = (index + 0.5) / THUMBNAILS_PER_ROW
            panel.text(x, 0.35, thumbnail.title, ha="center", va="center")


def _draw_patch_maps(explanation: Explanation, panel: SubFigure) -> None:
    imagery_axes, effect_axes = panel.subplots(1, 2)
    extent, effects = (0, PATCH_CELLS, PATCH_CELLS, 0), explanation.effects
    if explanation.patch is not None:
        imagery_axes.imshow(explanation.patch, extent=extent)
        greyscale = explanation.patch.mean(axis=2)
        effect_axes.imshow(greyscale, "gray", vmin=-60, vmax=200, extent=extent)
    # The centre cell has the largest weight by design; scaling to it would hide the other effects.
    limit = np.nanquantile(np.abs(effects), 0.96, method="lower") or 1
    effect_axes.imshow(effects, _COLORMAP, CenteredNorm(0, 1.3 * limit), alpha=0.6, extent=extent)
    for (row, col), effect in np.ndenumerate(effects):
        if np.isfinite(effect):
            label = f"{effect:+z.{explanation.decimals}f}"
            effect_axes.text(col + 0.5, row + 0.5, label, ha="center", va="center", bbox=_LABEL_BOX)
    imagery_axes.scatter(
        *explanation.photo_positions.T, 22, _HIGHLIGHT_COLOUR, edgecolors="black", linewidths=0.6
    )
    for label, position in explanation.photo_labels.items():
        imagery_axes.annotate(
            label, tuple(position), (5, 5), textcoords="offset points", bbox=_LABEL_BOX
        )

    imagery_title = f"The cell and the {PATCH_CELLS * explanation.cell_size} m around it"
    if len(explanation.photo_positions):
        imagery_title += ", with its photos as dots"
    for axes, title in ((imagery_axes, imagery_title), (effect_axes, explanation.effects_title)):
        axes.set(xlim=extent[:2], ylim=extent[2:], aspect=1, xticks=[], yticks=[], facecolor="0.9")
        axes.set_title(title, size=12, weight="bold", loc="left")
        for draw_lines in (axes.hlines, axes.vlines):
            draw_lines(range(1, PATCH_CELLS), 0, PATCH_CELLS, "white", linewidth=0.7, alpha=0.6)
        for colour, width in (("black", 4), (_HIGHLIGHT_COLOUR, 2)):
            axes.add_patch(
                Rectangle((PATCH_RADIUS, PATCH_RADIUS), 1, 1, fill=False, color=colour, lw=width)
            )
    imagery_axes.set_xlabel(f"North is up. Each square is {explanation.cell_size} m.")
    effect_axes.set_xlabel("Blue raises the score and red lowers it.")


def _draw_thumbnail(axes: Axes, thumbnail: Thumbnail) -> None:
    axes.set(xticks=[], yticks=[], title=thumbnail.title, facecolor="0.9", box_aspect=1)
    axes.set_xlabel(shorten(thumbnail.credit, 36), size=7.5, color="0.3")
    if thumbnail.pixels is None:
        axes.text(0.5, 0.5, "No image\nin this dataset", ha="center", va="center", color="0.3")
    else:
        axes.imshow(thumbnail.pixels)
    if thumbnail.effect is not None:
        axes.spines[:].set(color=_COLORMAP(0.9 if thumbnail.effect > 0 else 0.1), linewidth=4)
