"""The public perception functions."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import geopandas as gpd
import pandas as pd

from geoliv.analysis.deliverable import list_deliverable_files
from geoliv.analysis.zone_input import read_zones
from geoliv.config.inputs import ZonesSpec
from geoliv.core.errors import InputError, suggest_match
from geoliv.execution.context import ExecutionContext
from geoliv.outputs.derived_maps import build_perception_map
from geoliv.outputs.maps import build_cell_layer
from geoliv.outputs.output_directory import publish_outputs, validate_output_directory
from geoliv.outputs.styles import COLOUR_RAMPS, DEFAULT_RAMP, Scale
from geoliv.perception import maps
from geoliv.perception.geography import aggregate_to_cells, mask_unfamiliar
from geoliv.perception.inputs import (
    MISSING_PHOTOS_MESSAGE,
    TableSource,
    get_output_ids,
    load_judged_photos,
    load_voted_photos,
    log_exclusions,
)
from geoliv.perception.model import MODEL_FILE_NAMES
from geoliv.perception.options import PerceptionOptions
from geoliv.perception.scoring import build_ranking_table, score_photos
from geoliv.spatial.staging import stage_input
from geoliv.spatial.table_writers import write_csv
from geoliv.spatial.vectors import read_vector

_SCORES_NAME, _METRICS_NAME = "scores.csv", "metrics.json"
_MAP_IMAGE_NAME, _CONTACT_SHEET_NAME = "map.png", "sheet.jpg"


def rank(votes: TableSource, *, out: str | Path | None = None, **options: Any) -> gpd.GeoDataFrame:
    """Score photos from votes alone, by Bradley-Terry with ties and spatial effects.

    Parameters
    ----------
    votes
        A path or DataFrame with the columns ``left``, ``right`` and ``winner``.
    out
        The CSV file to write; by default nothing is written.
    **options
        ``photos`` (a path, DataFrame or GeoDataFrame that supplies ids and positions), ``crs``,
        ``question``, ``keep_flagged``, ``skip_invalid``, ``recipe``, ``progress`` and ``cancel``.
        `PerceptionOptions` describes each.

    Returns
    -------
    geopandas.GeoDataFrame
        For each photo: ``id``, ``score`` and its standard error ``se`` in log-odds, ``percent``,
        ``n_votes``, ``positive``, ``negative``, ``neutral``, and its connected component ``group``.
        In the paper recipe, ``score`` is the positive percentage.

    Raises
    ------
    GeolivError
        If an input or option is invalid, ``out`` can't be written, or the run is cancelled.
    """
    config, context = _parse_options(options)
    identity = _format_identity(config, votes)
    if out:
        out = Path(out)
        if out.suffix.lower() != ".csv":
            raise InputError(f"The ranking is a CSV file, but --out is {out}. End it in .csv.")
        validate_output_directory(out.parent, _format_file_owner("rank", out), [out.name], identity)
    photos, vote_table = load_voted_photos(votes, config, context)
    table = build_ranking_table(photos, vote_table.votes, config, context)
    table.attrs |= {"question": vote_table.question, "left_out": vote_table.excluded_counts}
    if out:
        out = Path(out)
        with publish_outputs(
            out.parent, _format_file_owner("rank", out), identity
        ) as staging_directory:
            maps.write_photo_table(staging_directory / out.name, table)
    return table


def train(source: TableSource, *, out: str | Path, **options: Any) -> gpd.GeoDataFrame:
    """Train and calibrate a model that scores photos from their pixels, and save it.

    Parameters
    ----------
    source
        A path or DataFrame of votes, or of ratings if the option ``rating`` names their column.
    out
        The model directory to write.
    **options
        ``photos`` (a path, DataFrame or GeoDataFrame; optional if the ratings have a column
        ``path``), ``rating``, ``encoder``, ``fine_tune``, ``recipe``, ``progress``, ``cancel``, and
        the other fields of `PerceptionOptions`.

    Returns
    -------
    geopandas.GeoDataFrame
        Each usable image's ``id`` and in-sample ``score``, with the model's card as ``attrs``.

    Raises
    ------
    GeolivError
        If an input or option is invalid, there are fewer than 10 usable votes or ratings, ``out``
        can't be written, or the run is cancelled.
    """
    from geoliv.perception.training import ModelFitter

    (config, context), out = _parse_options(options), Path(out)
    identity = _format_identity(config, source)
    if config.photos is None and not config.rating:
        raise InputError(MISSING_PHOTOS_MESSAGE)
    validate_output_directory(out, "perception train", MODEL_FILE_NAMES, identity)
    judged = load_judged_photos(source, config, context)
    with TemporaryDirectory() as temporary_directory:
        fitter = ModelFitter.from_photos(judged, config, context, Path(temporary_directory))
        result = fitter.fit(fitter.judgements, reserve_test_split=True)
        scores = result.head.predict_scores(result.features, fitter.collection.coordinates)
        model = fitter.build_model(result, judged.question)
        with publish_outputs(out, "perception train", identity) as staging_directory:
            model.save(staging_directory)
            if result.losses is not None and result.test_metrics:
                from geoliv.perception.figures import draw_training_curves

                write_csv(staging_directory / "losses.csv", result.losses)
                draw_training_curves(
                    staging_directory / "training.png",
                    result.losses,
                    result.test_metrics["confusion"],
                    model.card.learned_from,
                )
    images = fitter.collection.images
    table = images[["id", "geometry"]].assign(id=get_output_ids(images), score=scores)
    table.attrs = model.card.model_dump(mode="json", exclude={"sha256"})
    return table


def evaluate(
    source: TableSource,
    *,
    out: str | Path | None = None,
    test: TableSource | None = None,
    folds: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Cross-validate the model that `train` fits, and a baseline that uses no pixels.

    Parameters
    ----------
    source
        A path or DataFrame of votes, or of ratings if the option ``rating`` names their column.
    out
        The directory for ``metrics.json``; by default nothing is written.
    test
        A path or DataFrame of votes to test on, instead of cross-validating.
    folds
        The column that assigns photos to folds, in the table of ratings or else of photos.
    **options
        The options of `train`. Without photo files, only the baseline is evaluated.

    Returns
    -------
    pandas.DataFrame
        A row for each ``held_out`` scheme and ``method``, with the test count ``n``. Votes give
        ``accuracy`` as a fraction of the non-tied votes; ratings give ``kendall_tau``, and ``rmse``
        in their own unit. ``attrs`` is the content of ``metrics.json``.

    Raises
    ------
    GeolivError
        If an input or option is invalid, no fold has enough data, ``out`` can't be written, or the
        run is cancelled.
    """
    from geoliv.perception.evaluation import evaluate_judgements

    config, context = _parse_options(options)
    identity = _format_identity(config, source)
    if out:
        validate_output_directory(Path(out), "perception evaluate", [_METRICS_NAME], identity)
    with TemporaryDirectory() as directory:
        metrics = evaluate_judgements(source, test, folds, config, context, Path(directory))
    if out:
        with publish_outputs(Path(out), "perception evaluate", identity) as staging_directory:
            content = json.dumps(metrics, indent=2)
            (staging_directory / _METRICS_NAME).write_text(content, encoding="utf-8")
    table = pd.DataFrame(
        {"held_out": scheme, "method": method, **result[method]}
        for scheme, result in metrics["held_out"].items()
        for method in ("model", "baseline")
        if result and result[method]
    )
    table.attrs = metrics
    return table


def score(
    *,
    model: str | Path | None = None,
    votes: TableSource | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> gpd.GeoDataFrame:
    """Score photos by a model, by votes, or by both.

    Parameters
    ----------
    model
        A model directory from `train`.
    votes
        A path or DataFrame of votes. With ``model``, they update its scores of the voted photos.
    out
        The output directory, or a CSV file; by default nothing is written.
    **options
        ``photos`` (a path, DataFrame or GeoDataFrame; required with ``model``), ``progress``,
        ``cancel``, and the other fields of `PerceptionOptions`.

    Returns
    -------
    geopandas.GeoDataFrame
        For each listed photo: ``id``, ``score``, its 90% interval ``lower`` and ``upper``,
        ``dissimilarity``, ``basis``, ``n_votes`` and ``status``. Scores are percentages of votes
        won, or in the unit of the model's ratings; ``attrs["scale"]`` says which.

    Raises
    ------
    GeolivError
        If an input or option is invalid, ``model`` and ``votes`` are both None or answer different
        questions, ``out`` can't be written, or the run is cancelled.
    """
    (config, context), target = _parse_options(options), Path(out or "")
    identity = _format_identity(config, votes, config.photos)
    if is_csv := target.suffix.lower() == ".csv":
        directory, names, owner = target.parent, [target.name], _format_file_owner("score", target)
    else:
        directory, names, owner = target, [_SCORES_NAME, maps.GEOPACKAGE_NAME], "perception score"
    if out:
        validate_output_directory(directory, owner, names, identity)
    scored = score_photos(model, votes, config, context)
    if out:
        portable = maps.make_paths_relative(scored, directory)
        with publish_outputs(directory, owner, identity) as staging_directory:
            maps.write_photo_table(staging_directory / names[0], portable.photos)
            if not is_csv and scored.photos.geometry.notna().any():
                maps.write_photo_layer(staging_directory, portable)
    scored.photos.attrs = dict(scored.tags)
    return scored.photos


def map_scores(
    *,
    model: str | Path | None = None,
    votes: TableSource | None = None,
    out: str | Path | None = None,
    ramp: str = DEFAULT_RAMP,
    zones: str | Path | gpd.GeoDataFrame | None = None,
    **options: Any,
) -> gpd.GeoDataFrame:
    """Average the photo scores of `score` over 100 m cells, and write maps.

    Parameters
    ----------
    model, votes
        As in `score`.
    out
        The output directory; by default nothing is written.
    ramp
        The colour ramp of every output: ``"red-green"`` or ``"colour-blind"``.
    zones
        Polygons, as a vector file or in memory, for borders, labels and summaries.
    **options
        The options of `score`.

    Returns
    -------
    geopandas.GeoDataFrame
        For each cell with a scored photo: ``cell_id``, ``score``, ``lower`` and ``upper`` in the
        unit of `score`, ``status``, ``basis``, ``n_photos``, ``n_unfamiliar``, ``n_voted`` and
        ``n_votes``.

    Raises
    ------
    GeolivError
        As in `score`, and if the photos have no positions or lie in several regions.
    """
    from geoliv.perception.figures import Legend, draw_contact_sheet, draw_map

    config, context = _parse_options(options)
    identity = _format_identity(config, votes, config.photos)
    if ramp not in COLOUR_RAMPS:
        raise InputError(f"There is no colour ramp {ramp!r}. {suggest_match(ramp, COLOUR_RAMPS)}")
    if out:
        names = [_SCORES_NAME, *maps.GIS_FILE_NAMES, _MAP_IMAGE_NAME, _CONTACT_SHEET_NAME]
        names += list_deliverable_files(zones is not None)
        validate_output_directory(Path(out), "perception map", names, identity)
    zones_spec = (
        None if zones is None else ZonesSpec(path=stage_input(zones, "zones", context.cache))
    )
    if zones_spec:  # The grid is not known yet, but an unreadable file must fail before scoring.
        read_vector(zones_spec.path)
    scored = score_photos(model, votes, config, context)
    grid, cells = aggregate_to_cells(scored.photos)
    is_unlocated = scored.photos["score"].notna() & scored.photos.geometry.isna()
    log_exclusions("scored photos", {"without a position": int(is_unlocated.sum())})
    layer, points = build_cell_layer(grid, cells), mask_unfamiliar(scored.photos).to_crs(grid.crs)
    if out:
        perception_map = build_perception_map(grid, cells, scored.tags | {"ramp": ramp})
        polygons = read_zones(zones_spec, grid, cells) if zones_spec else None
        legend = Legend(
            scored.tags["question"], scored.legends, perception_map.style.scale or Scale(())
        )
        portable = maps.make_paths_relative(scored, Path(out))
        with publish_outputs(Path(out), "perception map", identity) as staging_directory:
            maps.write_photo_table(staging_directory / _SCORES_NAME, portable.photos)
            maps.write_gis_files(staging_directory, portable, perception_map, polygons)
            draw_map(staging_directory / _MAP_IMAGE_NAME, points, layer, legend)
            if "path" in points and len(drawable := points.dropna(subset=["path", "score"])):
                draw_contact_sheet(staging_directory / _CONTACT_SHEET_NAME, drawable, legend)
    layer.attrs = dict(scored.tags)
    return layer


def _parse_options(arguments: dict[str, Any]) -> tuple[PerceptionOptions, ExecutionContext]:
    options = PerceptionOptions.parse(arguments)
    context = ExecutionContext.from_options(options)
    context.raise_if_cancelled()
    return options, context


def _format_identity(options: PerceptionOptions, *sources: object) -> str:
    """Name the input files and the question, so that other data never replaces the outputs."""
    names = [Path(source).name for source in sources if isinstance(source, str | Path)]
    return ", ".join(filter(None, [*names, options.question or options.rating])) or "in memory"


def _format_file_owner(command: str, path: Path) -> str:
    """Return a manifest key specific to ``path``, so that a run for a sibling file keeps it."""
    return f"perception {command} --out {path.name}"
