"""``ablate``: the accuracy that each feature source adds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import pandas as pd

from geoliv.api.single_target import resolve_single_target
from geoliv.config import PhotosSpec, replace_fields
from geoliv.core.grid import Array, compute_cell_keys
from geoliv.encoders.loading import format_encoder_name
from geoliv.evaluation.metrics import compute_metrics, compute_tau_gain, interpolate_folds
from geoliv.features.photos.listing import locate_photos
from geoliv.outputs.maps import build_cell_layer
from geoliv.spatial.staging import stage_input
from geoliv.spatial.table_writers import write_csv
from geoliv.spatial.writers import write_layer
from geoliv.workflow.built_up import restrict_polygon_scores
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.request import DatasetLike
from geoliv.workflow.run import Run
from geoliv.workflow.sources import build_photo_source, build_sources, list_source_names
from geoliv.workflow.targets import build_folds, load_targets
from geoliv.workflow.training import train_model

_BOOTSTRAP_BLOCK_SIZE = 10
_MODALITIES = {"imagery": "aerial", "photos": "ground"}
_SPECIAL_MODALITIES = {"": "interpolation", "aerial+ground": "both"}
_PHOTO_COLUMNS = {"gain": "tau_gain", "gain_low": "gain_low", "gain_high": "gain_high"}


class _Variant(NamedTuple):
    source_names: tuple[str, ...]
    photos: PhotosSpec | None = None

    def remove_source(self, name: str) -> _Variant:
        names = tuple(other for other in self.source_names if other != name)
        return _Variant(names, self.photos if "photos" in names else None)

    @property
    def description(self) -> dict[str, str]:
        modality = "+".join(_MODALITIES.get(name, name) for name in self.source_names)
        row = {"modality": _SPECIAL_MODALITIES.get(modality, modality)}
        if self.photos:
            row["photos"] = "/".join(self.photos.path.parts[-2:])
            row["filter"] = "+".join(self.photos.filter) or "none"
            row["ground_encoder"] = format_encoder_name(self.photos.encoder)
        return row

    @property
    def title(self) -> str:
        lines = (f"{key.replace('_', ' ')}: {value}" for key, value in self.description.items())
        return "\n".join(lines).removeprefix("modality: ")


def ablate(
    dataset: DatasetLike = None,
    *,
    out: str | Path | None = None,
    photos: Sequence[str | Path | pd.DataFrame] = (),
    filters: Sequence[str] = (),
    ground_encoders: Sequence[str] = (),
    **options: Any,
) -> gpd.GeoDataFrame:
    """Evaluate interpolation, each source alone, all but each and all, on the same folds.

    Parameters
    ----------
    dataset, out, **options
        As for `predict_grid`. ``column`` selects one of several targets; the default is the first.
    photos, filters, ground_encoders
        The photo tables or directories, filters and photo encoders to try in every combination.
        Each defaults to the catalog's.

    Returns
    -------
    geopandas.GeoDataFrame
        The scored cells, with each variant's held-out prediction in a column ``variant_<n>``.
        ``attrs["table"]`` has the rows of ``ablation.csv``, and ``attrs["gains"]`` what each
        ``source`` adds to a ``variant`` with all sources, against the ``baseline`` without it.
    """
    from geoliv.outputs.figures import draw_maps

    request, context = resolve_single_target(dataset, options)
    run = Run.start(request, "ablate", out, ["ablation.csv", "ablation.gpkg", "ablation.png"])
    config, training = request.dataset.config, request.training
    paths = [str(stage_input(value, "photos", context.cache)) for value in photos]
    choices = {"path": paths, "filter": filters, "encoder": ground_encoders}
    if config.photos is None and any(choices.values()):
        remedy = ", or omit --photos, --filter and --ground-encoder, which vary that section"
        raise request.dataset.build_missing_key_error("photos", remedy)
    photo_specs = _list_photo_specs(config.photos, choices) if config.photos else []
    inputs, names = load_inputs(request.dataset, None, context), list_source_names(request.dataset)
    for spec in photo_specs if paths else ():  # An unreadable table must stop the run early.
        locate_photos(spec, inputs.files.table_crs, context.map)
    targets = restrict_polygon_scores(
        load_targets(inputs, context), inputs, request.training, context
    )
    folds, cells = build_folds(inputs, targets, training), targets.table[["col", "row", "observed"]]
    observed = cells["observed"].to_numpy()

    without_photos = replace(inputs, dataset=inputs.dataset.replace_inputs(photos=None))
    shared = {source.name: source for source in build_sources(without_photos, training, context)}

    def predict_held_out(variant: _Variant) -> Array:
        sources = [
            build_photo_source(inputs, variant.photos, training, context)
            if name == "photos" and variant.photos
            else shared[name]
            for name in variant.source_names
        ]
        if not sources:
            return interpolate_folds(observed, inputs.grid.get_centres(cells), folds)
        _, scored_cells = train_model(request, inputs, sources, targets, folds, run.id, context)
        return scored_cells["held_out"].to_numpy()

    variants = _list_variants(names, photo_specs)
    held_out, rows, gains = {variant: predict_held_out(variant) for variant in variants}, [], []
    for number, (variant, values) in enumerate(held_out.items()):
        cells[f"variant_{number}"] = values
        row = {"variant": number, **variant.description, **compute_metrics(observed, values)}
        complete = len(variant.source_names) == len(names)
        for name in sorted(names, key=lambda name: name != "photos") if complete else ():
            baseline = variant.remove_source(name)
            comparison = _compare_tau(cells, values, held_out[baseline])
            row |= _name_gain_columns(name, comparison)
            pair = {"variant": number, "baseline": variants.index(baseline)}
            gains.append({"source": name} | pair | comparison)
        rows.append(row)

    titles = {"observed": "Observed"} | {f"variant_{n}": v.title for n, v in enumerate(held_out)}
    caption = f"{request.dataset.name}{' (synthetic)' * config.synthetic}: held-out predictions"
    layer = build_cell_layer(inputs.grid, cells)
    with run.publish() as directory:
        write_csv(directory / "ablation.csv", pd.DataFrame(rows, columns=list(rows[-1])))
        write_layer(directory / "ablation.gpkg", "cells", layer, run.tags)
        draw_maps(
            directory / "ablation.png", inputs.grid, cells[folds.test_fold >= 0], titles, caption
        )
    layer.attrs = run.build_attrs(
        "ablation.png",
        scheme=folds.scheme,
        column=targets.file.spec.column,
        table=rows,
        gains=gains,
        scores_model_made=targets.file.is_model_made(),
    )
    return layer


def _list_photo_specs(spec: PhotosSpec, choices: dict[str, Sequence[str]]) -> list[PhotosSpec]:
    choices = {key: values for key, values in choices.items() if values}
    return [
        replace_fields(spec, **dict(zip(choices, values, strict=True)))
        for values in product(*choices.values())
    ]


def _list_variants(names: Sequence[str], photo_specs: Sequence[PhotosSpec]) -> list[_Variant]:
    """Return no source, each alone, all but each and all: first those without photos."""
    sizes = sorted({0, 1, len(names) - 1, len(names)})
    subsets = [subset for size in sizes for subset in combinations(names, size)]
    return [
        _Variant(subset, spec)
        for spec in (None, *photo_specs)
        for subset in subsets
        if ("photos" in subset) == (spec is not None)
    ]


def _compare_tau(cells: pd.DataFrame, with_source: Array, without_source: Array) -> dict[str, Any]:
    blocks = compute_cell_keys(cells[["col", "row"]] // _BOOTSTRAP_BLOCK_SIZE).to_numpy()
    observed = cells["observed"].to_numpy()
    gain, low, high = compute_tau_gain(observed, with_source, without_source, blocks)
    helped = "yes" if low > 0 else "no" if high < 0 else "unclear"
    return {"gain": gain, "gain_low": low, "gain_high": high, "helped": helped}


def _name_gain_columns(source_name: str, comparison: dict[str, Any]) -> dict[str, Any]:
    names = _PHOTO_COLUMNS if source_name == "photos" else {}
    return {names.get(key, f"{source_name}_{key}"): value for key, value in comparison.items()}
