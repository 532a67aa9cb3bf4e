"""The content of the figure that explains one cell's prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from geoliv.analysis.effects import Effects
from geoliv.analysis.similar_cells import MAX_CANDIDATES
from geoliv.core.grid import PATCH_RADIUS, Array, Extent, Grid, compute_cell_keys
from geoliv.estimators.persistence import Model
from geoliv.features.imagery.mosaic import Mosaic
from geoliv.features.imagery.patches import PatchReader, get_patch_extent
from geoliv.features.photos.selection import PhotoSelection
from geoliv.features.photos.views import render_view
from geoliv.outputs.explanation import THUMBNAILS_PER_ROW, Bar, Explanation, Thumbnail
from geoliv.outputs.map_layers import (
    STATUS_SWATCHES,
    choose_decimals,
    format_score_name,
    format_title,
    list_caveats,
)

_MAX_BAR_COUNT, _NAMED_GROUP_COUNT = 12, 3
_FOOTER = (
    "This shows what the model responds to, and not what causes the score: changing a place need "
    f"not change it. Similar cells come from a sample of up to {MAX_CANDIDATES:,} of the dataset's "
    "scored cells."
)


@dataclass(frozen=True)
class ExplanationImages:
    """The images that an explanation may show."""

    grid: Grid
    mapped_mosaic: Mosaic | None
    scored_mosaic: Mosaic | None
    """The imagery of the scores' year."""
    selection: PhotoSelection | None


def tabulate_effects(patch: Extent, effects: Effects) -> pd.DataFrame:
    """Return the cells of ``patch``, with the ``effect`` of imagery and the ``photo_effect``."""
    cells, views = patch.list_cells().assign(effect=effects.cells), effects.views
    sums = views["effect"].groupby(compute_cell_keys(views)).sum() if len(views) else pd.Series()
    return cells.assign(photo_effect=sums.reindex(compute_cell_keys(cells)).to_numpy(float))


def build_explanation(
    cell: pd.Series,
    effects: Effects,
    similar: pd.DataFrame,
    model: Model,
    images: ExplanationImages,
    metrics: Mapping[str, Any],
) -> Explanation:
    """Compose the figure.

    Parameters
    ----------
    cell
        A row of `predict_cells`, with its ``cell_id``.
    similar
        The result of `find_similar_cells`.
    metrics
        The run's metadata and the model's evaluation, from which the title's warnings follow.
    """
    grid, patch = images.grid, get_patch_extent(cell["col"], cell["row"])
    table, digits = tabulate_effects(patch, effects), choose_decimals(model.card.evaluation, 3)
    prediction, lower, upper = (f"{cell[k]:z.{digits}f}" for k in ("prediction", "lower", "upper"))
    has_imagery = table["effect"].notna().any()
    occluded = model.requires_all_sources and has_imagery
    totals = {"the imagery": table["effect"], "the photos": table["photo_effect"]}
    totals = {name: values.sum() for name, values in totals.items() if values.notna().any()}
    totals |= {f"the {name}": value for name, value in effects.sources.items()}
    terms = [f"{value:+z.{digits}f} from {name}" for name, value in totals.items()]
    terms[-2:] = [" and ".join(terms[-2:])]
    lines = [
        f"The 90% interval is {lower} to {upper}. Status: {STATUS_SWATCHES[cell['status']].label}.",
        "The network reads the patch as a whole, so the effects of its cells don't add up."
        if occluded
        else f"An average training cell gets {effects.base:z.{digits}f}. This one gets "
        f"{', '.join(terms)} on top of that.",
    ]
    if len(groups := effects.groups.head(_NAMED_GROUP_COUNT)):
        named = (
            f"{_format_group(group)} ({group.effect:+z.{digits}f})" for group in groups.itertuples()
        )
        sources = " and ".join(effects.sources)
        lines.append(f"Of the {sources}, these count most: {', '.join(named)}.")
    title = f"predicted {format_score_name(model.card.column, grid)} {prediction}"

    rows, markers, positions = {}, {}, np.empty((0, 2))
    if (selection := images.selection) and len(views := effects.views):
        x, y = selection.photos.geometry[views.index].get_coordinates().to_numpy().T
        positions = np.column_stack(~grid.get_transform(patch) @ (x, y))
        strongest = np.argsort(-views["effect"].abs().to_numpy())[:THUMBNAILS_PER_ROW]
        markers = dict(zip(ascii_uppercase, positions[strongest], strict=False))
        rows["The photos with the largest effect"] = [
            _build_photo_thumbnail(f"{letter}: {view['effect']:+z.{digits}f}", selection, view)
            for letter, (_, view) in zip(markers, views.iloc[strongest].iterrows(), strict=True)
        ]
    if len(similar):
        rows["The most similar scored cells, and their known scores"] = [
            # An INSPIRE id is too long with its CRS and resolution.
            _build_cell_thumbnail(
                f"{cell_id.split('m')[-1]}\n{score:z.{digits}f}", images, col, row
            )
            for col, row, score, cell_id in similar.itertuples(index=False)
        ]
    columns = ["effect"] if occluded else ["effect", "photo_effect"]
    mosaic = images.mapped_mosaic if has_imagery else None
    return Explanation(
        f"{cell['cell_id']}: {format_title(title, list_caveats(metrics))}",
        lines,
        _read_patch(mosaic, cell["col"], cell["row"]) if mosaic else None,
        grid.cell_size,
        table[columns].sum(axis=1, min_count=1).to_numpy().reshape(patch.shape),
        "What the score loses when a cell is hidden" if occluded else "What each cell's images add",
        positions,
        markers,
        rows,
        digits,
        _FOOTER,
        _build_bars(effects, totals) if len(effects.groups) else (),
    )


def _build_bars(effects: Effects, totals: Mapping[str, float]) -> list[Bar]:
    """Return bars that sum to all effects: the largest groups, and each source's remainder."""
    shown, others = effects.groups[:_MAX_BAR_COUNT], effects.groups[_MAX_BAR_COUNT:]
    bars = [Bar(name, "", totals[name]) for name in ("the imagery", "the photos") if name in totals]
    bars += [Bar(_format_group(row), row.source, row.effect) for row in shown.itertuples()]
    bars.sort(key=lambda bar: -abs(bar.effect))
    remainders = others.groupby("source")["effect"].agg(["size", "sum"])
    return bars + [
        Bar(f"{count} more", name, total) for name, count, total in remainders.itertuples()
    ]


def _format_group(group: Any) -> str:
    return ": ".join(filter(None, [group.description, group.level]))


def _read_patch(mosaic: Mosaic, col: int, row: int) -> Array:
    return PatchReader(mosaic).read_patch(col, row).transpose(1, 2, 0)


def _build_photo_thumbnail(title: str, selection: PhotoSelection, view: pd.Series) -> Thumbnail:
    pixels = render_view(view["thumbnail_path"], view["direction"], (256, 256)).transpose(1, 2, 0)
    credit = ", ".join(selection.photos.loc[view.name, ["author", "licence"]].dropna())
    return Thumbnail(title, pixels, credit, view.get("effect"))


def _build_cell_thumbnail(title: str, images: ExplanationImages, col: int, row: int) -> Thumbnail:
    """Show a cell's patch, or else its nearest photo."""
    patch, mosaic, selection = get_patch_extent(col, row), images.scored_mosaic, images.selection
    if mosaic and mosaic.subset(patch.buffer(-PATCH_RADIUS)).tiles:
        return Thumbnail(title, _read_patch(mosaic, col, row))
    if selection and len(views := selection.views[patch.contains(selection.views)]):
        nearest = np.hypot(views["col"] - col, views["row"] - row).to_numpy().argmin()
        return _build_photo_thumbnail(title, selection, views.iloc[nearest])
    return Thumbnail(title, None)
