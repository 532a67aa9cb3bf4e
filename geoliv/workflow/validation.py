"""Checks of the loaded inputs, before any long stage."""

import logging
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import shapely

from geoliv.core.errors import InputError, format_list
from geoliv.core.grid import CELL_PIXELS, Extent
from geoliv.estimators.outliers import find_outliers
from geoliv.estimators.persistence import Model
from geoliv.evaluation.folds import Folds
from geoliv.features.imagery.mosaic import Mosaic
from geoliv.features.photos.selection import OUTSIDE_AREA, exclude_outside_area, locate_photo_cells
from geoliv.spatial.photo_join import count_photos
from geoliv.workflow.dataset import LocalDataset
from geoliv.workflow.input_loading import InputFiles, Inputs
from geoliv.workflow.sources import list_source_names, validate_model_sources
from geoliv.workflow.targets import Targets

log = logging.getLogger(__name__)

_MAX_COARSENESS = 2
"""Imagery with pixels this many times the mosaic's lacks the detail that an encoder uses."""
_MIN_COVERED_SHARE = 0.8
"""A complete layer covers less than the area, which may end in water or fields."""
_DARK_LEVEL, _BRIGHT_LEVEL = 40, 215
"""The brightest and the darkest parts of real imagery lie beyond these levels."""


class Finding(NamedTuple):
    """The result of one check."""

    topic: str
    level: Literal["ok", "warning", "error"]
    message: str


def validate_inputs(inputs: Inputs, model: Model | None) -> list[str]:
    """Run every check but that of the scores, and log and return the warnings."""
    findings = [
        *(inspect_model(inputs.dataset, model) if model else ()),
        *inspect_files(inputs.files),
        *inspect_coverage(inputs),
        *inspect_brightness(inputs),
        *inspect_photo_coverage(inputs),
    ]
    return log_warnings(findings)


def log_warnings(findings: Iterable[Finding]) -> list[str]:
    """Log and return the messages of those ``findings`` that are warnings."""
    warnings = [finding.message for finding in findings if finding.level == "warning"]
    for warning in warnings:
        log.warning(warning)
    return warnings


def inspect_model(dataset: LocalDataset, model: Model) -> Iterator[Finding]:
    """Compare the sources of ``model`` with those of ``dataset``."""
    validate_model_sources(dataset, model)
    yield Finding(
        "model", "ok", f"Trained on {model.card.dataset!r} for {model.card.cell} m cells."
    )
    available = list_source_names(dataset)
    for name in dict.fromkeys([*available, *model.source_names]):
        if name not in model.source_names:
            message = f"The model was trained without {name}, and uses none here."
            yield Finding("model", "warning", message)
        elif name not in available:
            message = f"The model was trained with {name}, and is weaker without."
            yield Finding("model", "warning", message)


def inspect_files(files: InputFiles) -> Iterator[Finding]:
    """Describe each input that could be opened."""
    if tiles := files.tiles:
        systems = format_list(dict.fromkeys(tile.geometry.crs.name for tile in tiles), 3)
        bands = format_list(dict.fromkeys(str(list(tile.bands)) for tile in tiles), 3)
        message = f"{len(tiles):,} tile(s) in {systems}, with their colours in bands {bands}."
        yield Finding("imagery", "ok", message)
    if files.scores_crs:
        yield Finding("scores", "ok", f"The scores are in {files.scores_crs.name}.")
    yield from (Finding(name, "ok", file.describe()) for name, file in files.opened.items())
    if (photos := files.photos) is not None:
        reasons = photos["reason"]
        message = f"{reasons.isna().sum():,} of {len(reasons):,} have a file and a position."
        yield Finding("photos", "ok", message)
        for reason, count in reasons.value_counts().items():
            ids = format_list(photos["id"][reasons == reason], 3)
            yield Finding(
                "photos", "warning", f"{count:,} photo(s) are left out ({reason}): {ids}."
            )
        yield from (Finding("photos", "warning", text) for text in photos.attrs.get("warnings", ()))


def inspect_coverage(inputs: Inputs) -> Iterator[Finding]:
    """Describe the area, and find the inputs that are coarse or cover only part of it."""
    grid, cells, config = inputs.grid, inputs.kept_cells, inputs.dataset.config
    bounds = list(map(int, grid.get_bounds(Extent.from_cells(inputs.cells))))
    masked = f", of which the mask keeps {len(cells):,}" if len(cells) < len(inputs.cells) else ""
    yield Finding("area", "ok", f"{len(inputs.cells):,} cells{masked}: {grid}, within {bounds}.")
    yield from _inspect_file_sources(inputs)
    if (mosaic := inputs.mosaic) is None:
        return
    covered, finest, coarsest = mosaic.covers(cells), *np.quantile([*mosaic.resolutions], [0, 1])
    sizes = " to ".join(dict.fromkeys(f"{size:.2g}" for size in (finest, coarsest)))
    message = f"Tiles with pixels of {sizes} m reach {covered.sum():,} of the cells."
    yield Finding("coverage", "ok", message)
    if coarsest > _MAX_COARSENESS * (resolution := grid.cell_size / CELL_PIXELS):
        remedy = f"Imagery of {resolution:g} m or finer gives a better map."
        yield Finding(
            "coverage", "warning", f"Some imagery has pixels of {coarsest:.2g} m. {remedy}"
        )
    if not covered.all():
        ids = format_list(grid.format_ids(cells[~covered][:3]))
        message = f"No tile reaches {np.sum(~covered):,} of the cells, such as {ids}."
        yield Finding("coverage", "warning", message)
    elif not config.area and len(gaps := _find_gaps(mosaic)):
        ids = format_list(grid.format_ids(gaps), 3)
        message = f"The imagery has {len(gaps):,} gap(s), at {ids}. Is a tile missing?"
        yield Finding("coverage", "warning", message)


def inspect_brightness(inputs: Inputs) -> Iterator[Finding]:
    """Raise `InputError` if the catalog's ``range:`` makes the imagery black or white."""
    spec, mosaic = inputs.dataset.config.imagery, inputs.mosaic
    if not (mosaic and spec and spec.range):
        return
    pages = [mosaic.composite_page(page).reshape(4, -1) for page in inputs.sample_pages(5)]
    pixels = np.hstack(pages)
    if (valid := pixels[:3, (pixels[3] > 0) & pixels[:3].any(axis=0)]).size:
        darkest, brightest = np.quantile(valid, [0.1, 0.99])
        if brightest < _DARK_LEVEL or darkest > _BRIGHT_LEVEL:
            raise InputError(
                f"With `range: {list(spec.range)}`, the imagery is nearly "
                f"{'black' if brightest < _DARK_LEVEL else 'white'}. Set it to the lowest and "
                "highest values that QGIS shows for the bands."
            )
        message = f"With its `range:`, a sample has levels of {darkest:.0f} to {brightest:.0f}."
        yield Finding("imagery", "ok", message)


def inspect_targets(inputs: Inputs, targets: Targets) -> Iterator[Finding]:
    """Count the scores that are unused, and name the outliers."""
    observed, attrs, name = targets.table["observed"], targets.table.attrs, targets.file.name
    message = f"{len(observed):,} cells score from {observed.min():.4g} to {observed.max():.4g}."
    yield Finding("scores", "ok", message)
    yield from (Finding("scores", "warning", text) for text in attrs["warnings"])
    if count := attrs["unplaced"]:
        message = f"{count:,} scores in {name} have no position or shape, and are unused."
        yield Finding("scores", "warning", message)
    if count := attrs["outside"]:
        # A national file is expected to extend beyond an area that the user has chosen.
        message = f"{count:,} scores in {name} lie outside the area, and are unused."
        yield Finding("scores", "ok" if inputs.dataset.config.area else "warning", message)
    if count := targets.uncovered_count:
        yield Finding(
            "scores", "warning", f"{count:,} scored cells have no input data, and are unused."
        )
    outliers = targets.table[find_outliers(targets.table)].drop_duplicates("source")
    if len(outliers):
        labels = format_list(
            (f"{r.observed:g} ({r.source_label})" for r in outliers.itertuples()), 5
        )
        message = f"{len(outliers):,} score(s) of {name} lie far from all others: {labels}."
        remedy = "The default head doesn't learn from them. Correct any typing error."
        yield Finding("scores", "warning", f"{message} {remedy}")


def describe_folds(folds: Folds) -> Finding:
    """Return the finding that states the split."""
    return Finding("scores", "ok", f"The split: {folds.scheme}.")


def inspect_photo_coverage(inputs: Inputs) -> Iterator[Finding]:
    """Count the photos outside the area, and the cells that have a photo in their patch."""
    spec, photos, cells = inputs.dataset.config.photos, inputs.files.photos, inputs.kept_cells
    if spec is None or photos is None:
        return
    located = exclude_outside_area(photos, spec.path.name, inputs.grid, cells)
    if count := ((located["reason"] == OUTSIDE_AREA) & photos["reason"].isna()).sum():
        message = f"{count:,} photo(s) lie outside the area, and are left out."
        yield Finding("photos", "warning", message)
    covered = count_photos(locate_photo_cells(located, inputs.grid), cells) > 0
    message = f"{covered.sum():,} of the cells ({covered.mean():.0%}) have a photo in their patch."
    yield Finding("photos", "ok", message)


def _inspect_file_sources(inputs: Inputs) -> Iterator[Finding]:
    cells = inputs.kept_cells
    for name, source in inputs.file_sources.items():
        yield from (Finding(name, "warning", text) for text in source.list_warnings())
        covered = source.covers(cells)
        message = f"The {name} cover {covered.sum():,} of the cells ({covered.mean():.0%})."
        if covered.mean() < _MIN_COVERED_SHARE:
            ids = format_list(inputs.grid.format_ids(cells[~covered][:3]))
            yield Finding(name, "warning", f"{message} They miss cells such as {ids}.")
        else:
            yield Finding(name, "ok", message)


def _find_gaps(mosaic: Mosaic) -> pd.DataFrame:
    """Return one cell of each gap that the tiles enclose."""
    boxes = shapely.box(*np.transpose(mosaic.extents) * mosaic.grid.cell_size)
    rings = [
        ring for part in shapely.get_parts(shapely.union_all(boxes)) for ring in part.interiors
    ]
    points = [shapely.Polygon(ring).representative_point() for ring in rings]
    return mosaic.grid.locate_points(*shapely.get_coordinates(points).T)
