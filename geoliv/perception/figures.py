"""Figures: the score map, the contact sheet of photos, and the paper recipe's loss curves."""

from collections.abc import Mapping
from pathlib import Path
from textwrap import fill, shorten
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from PIL import ImageOps

from geoliv.outputs.styles import UNFAMILIAR, Scale
from geoliv.spatial.images import ImageError, read_image

_CONTACT_SHEET_SHAPE = (4, 6)
_LITERAL_TEXT: dict[str, Any] = {"parse_math": False}
"""Prevents matplotlib from parsing dollar signs in users' text as mathtext."""


class Legend(NamedTuple):
    """The title, descriptions and colour scale of a figure."""

    question: str
    descriptions: Mapping[str, str]
    """The description of each score column."""
    scale: Scale

    @property
    def colour_scale(self) -> ScalarMappable:
        """The mapping from scores to colours."""
        colours = ListedColormap([swatch.colour for swatch in self.scale.swatches])
        # BoundaryNorm excludes a class's upper boundary, which a Scale includes.
        breaks = np.nextafter(self.scale.breaks, np.inf)
        step = np.diff(breaks).max(initial=0) or 1
        boundaries = [breaks[0] - step, *breaks, breaks[-1] + step] if len(breaks) else [0, 1]
        return ScalarMappable(BoundaryNorm(boundaries, colours.N, clip=True), colours)


def draw_map(path: Path, photos: gpd.GeoDataFrame, cells: gpd.GeoDataFrame, legend: Legend) -> None:
    """Write to ``path`` a panel of ``photos`` per column in ``legend``, and one of ``cells``."""
    panel_count = len(legend.descriptions) + 1
    figure = Figure((5.5 * panel_count + 1, 7), layout="constrained")
    axes = figure.subplots(1, panel_count, sharex=True, sharey=True)
    colour_scale = legend.colour_scale
    style: dict[str, Any] = {"cmap": colour_scale.cmap, "norm": colour_scale.norm, "linewidth": 0}
    marker_size = np.clip(30_000 / len(photos), 1, 40)
    for ax, (column, description) in zip(axes, legend.descriptions.items(), strict=False):
        ax.scatter(photos.geometry.x, photos.geometry.y, marker_size, photos[column], **style)
        ax.set_title(fill(description, 55), size=10, **_LITERAL_TEXT)
        if len(unfamiliar := photos.geometry[photos["status"] == "unfamiliar"].dropna()):
            ax.scatter(
                unfamiliar.x,
                unfamiliar.y,
                marker_size,
                "0.4",
                marker="x",
                label=UNFAMILIAR.swatch.label,
            )
            ax.legend(loc="lower right", fontsize=8)
    # A cell without a score has only unfamiliar photos.
    cell_colours = colour_scale.cmap.with_extremes(bad="0.4")(
        colour_scale.norm(np.ma.masked_invalid(cells["score"].to_numpy()))
    )
    cells.plot(ax=axes[-1], color=cell_colours, linewidth=0)
    axes[-1].set_title(f"Mean of the photos in each of {len(cells):,} cells of 100 m", size=10)
    for ax in axes:
        ax.set(aspect="equal", facecolor="0.85", xlabel=f"{cells.crs.name} (m)", ylabel="")
        ax.ticklabel_format(style="plain", useOffset=False)
        ax.locator_params(nbins=4)
    figure.colorbar(
        colour_scale, ax=axes, shrink=0.7, label="Score", ticks=legend.scale.breaks, format="%g"
    )
    figure.suptitle(fill(legend.question, 100), **_LITERAL_TEXT)
    figure.savefig(path, dpi=130)


def draw_contact_sheet(path: Path, photos: pd.DataFrame, legend: Legend) -> None:
    """Write to ``path`` up to 24 of ``photos``, at evenly spaced ranks of ``score``."""
    ranks = np.unique(
        np.linspace(0, len(photos) - 1, np.prod(_CONTACT_SHEET_SHAPE)).round().astype(int)
    )
    figure = Figure((15, 9.5), layout="constrained")
    axes = figure.subplots(*_CONTACT_SHEET_SHAPE).ravel()
    for ax in axes:
        ax.set_axis_off()
    selected = photos.sort_values("score").iloc[ranks]
    for ax, (_, photo) in zip(axes, selected.iterrows(), strict=False):
        try:
            ax.imshow(ImageOps.fit(read_image(Path(photo["path"]), 240), (320, 240)))
        except ImageError as error:
            ax.imshow(np.full((240, 320, 3), 0.9))
            ax.text(160, 120, str(error), ha="center")
        ax.axhline(240, color=legend.colour_scale.to_rgba(photo["score"]), linewidth=14)
        ax.set_title(f"{photo['score']:.3g}  (id {photo['id'][-24:]})", size=9, **_LITERAL_TEXT)
        credit = ", ".join(photo.reindex(["author", "licence"]).dropna())
        ax.text(0, 258, shorten(credit, 50), size=7, **_LITERAL_TEXT)
    title_lines = [f"{legend.question} (lowest to highest)".strip(), *legend.descriptions.values()]
    figure.suptitle("\n".join(title_lines), size=11, **_LITERAL_TEXT)
    figure.savefig(path, dpi=110)


def draw_training_curves(
    path: Path, losses: pd.DataFrame, confusion: list[list[int]], vote_kind: str
) -> None:
    """Write ``losses`` and the ``confusion`` matrix to ``path``, titled with ``vote_kind``."""
    figure = Figure((10, 4), layout="constrained")
    loss_axes, matrix_axes = figure.subplots(1, 2, width_ratios=[3, 2])
    for name in ("training", "validation"):
        loss_axes.plot(losses["epoch"], losses[name], label=name)
    loss_axes.set(xlabel="Epoch", ylabel="Cross-entropy", title=f"Loss on {vote_kind}")
    loss_axes.legend()
    matrix_axes.imshow(confusion, cmap="Blues", vmin=0, vmax=2 * np.max(confusion))
    for (row, column), count in np.ndenumerate(np.array(confusion)):
        matrix_axes.text(column, row, f"{count:,}", ha="center", va="center")
    for axis in (matrix_axes.xaxis, matrix_axes.yaxis):
        axis.set_ticks([0, 1], ["1 (left)", "2 (right)"])
    matrix_axes.set(xlabel="Predicted code", ylabel="Code", title=f"Held-out {vote_kind}")
    figure.savefig(path, dpi=130)
