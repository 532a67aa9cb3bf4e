"""Per-photo scores from a saved model, from votes, or from both."""

from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from geoliv.core.errors import InputError
from geoliv.core.grid import Array
from geoliv.execution.context import ExecutionContext
from geoliv.execution.device import resolve_device
from geoliv.features.photos.listing import CREDIT_COLUMNS
from geoliv.perception.calibration import INTERVAL_Z_SCORE
from geoliv.perception.counters import compute_positive_percent, count_outcomes
from geoliv.perception.geography import project_to_metres
from geoliv.perception.heads import LinearScorer
from geoliv.perception.inputs import (
    MISSING_PHOTOS_MESSAGE,
    TableSource,
    get_output_ids,
    load_photos,
    load_voted_photos,
)
from geoliv.perception.likelihood import compute_win_percent
from geoliv.perception.model import PerceptionModel, load_model
from geoliv.perception.options import PerceptionOptions
from geoliv.perception.photo_collection import build_photo_collection
from geoliv.perception.ranking import Ranking, find_connected_groups, fit_bradley_terry
from geoliv.perception.votes import Votes, normalise_question

_SCORE_COLUMNS = ["score", "lower", "upper"]


@dataclass(frozen=True)
class ScoredPhotos:
    """Photos with their scores, and the metadata that describes those."""

    photos: gpd.GeoDataFrame
    legends: dict[str, str]
    """The description of each score column."""
    tags: dict[str, str]
    """The metadata for rasters and layers."""


def build_ranking_table(
    photos: gpd.GeoDataFrame, votes: Votes, options: PerceptionOptions, context: ExecutionContext
) -> gpd.GeoDataFrame:
    """Score ``photos`` from ``votes`` alone. One with neither votes nor a position gets NaN."""
    vote_counts = votes.count_by_photo()
    if options.recipe == "paper":
        scores, attrs = pd.DataFrame({"score": compute_positive_percent(votes)}), {}
    else:
        ranking, standard_error = _rank_photos(photos, votes, None, context)
        percent = compute_win_percent(ranking.score, ranking.fit.margin)
        scores = pd.DataFrame({"score": ranking.score, "se": standard_error, "percent": percent})
        scores[(vote_counts == 0) & photos.geometry.isna()] = np.nan
        attrs = {"spreads": ranking.prior_stds, "margin": ranking.fit.margin}
    counters = count_outcomes(votes).assign(group=find_connected_groups(votes))
    columns = [get_output_ids(photos), scores.assign(n_votes=vote_counts), counters]
    table = gpd.GeoDataFrame(pd.concat(columns, axis=1), geometry=photos.geometry)
    table.attrs = {"n_votes": len(votes), **attrs}
    return table


def score_photos(
    model_directory: str | Path | None,
    vote_source: TableSource | None,
    options: PerceptionOptions,
    context: ExecutionContext,
) -> ScoredPhotos:
    """Score the photos that have votes in ``vote_source`` by those, and the others by the model.

    Raises
    ------
    InputError
        If both ``model_directory`` and ``vote_source`` are None, or their scales are incompatible.
    """
    model = None
    if model_directory:
        model = load_model(Path(model_directory), resolve_device(context.device, "ONNX Runtime"))
    if vote_source is not None:
        options = _restrict_to_model_question(model, options) if model else options
        photos, vote_table = load_voted_photos(vote_source, options, context)
        votes, question = vote_table.votes, vote_table.question
    elif model:
        photos = load_photos(options.photos, options, context)
        votes, question = None, model.card.question
    else:
        raise InputError("Scoring needs a model or votes. Give --model, --votes or both.")

    scores_by_source, legends, offsets = {}, {}, None
    missing_reasons = pd.Series("no votes", photos.index)
    table = pd.DataFrame(np.nan, photos.index, [*_SCORE_COLUMNS, "dissimilarity"])
    if model:
        card, head = model.card, model.head
        limit = card.min_descriptors if options.min_descriptors is None else options.min_descriptors
        collection = build_photo_collection(photos, limit, context)
        features = collection.extract_features(model.encoder, context)
        for name, values in model.predict(features, collection.coordinates).items():
            table[name] = collection.expand_to_photos(values)
        scores_by_source["score_model"] = table["score"]
        legends["score_model"] = f"Model, from {card.learned_from}: {card.scale}"
        missing_reasons = collection.exclusion_reasons
        if isinstance(head, LinearScorer):
            offsets = np.nan_to_num(collection.expand_to_photos(head.predict_linear(features)))
    vote_counts = np.zeros(len(photos), int) if votes is None else votes.count_by_photo()
    has_votes = vote_counts > 0
    if votes is not None:
        percentages, scale = _score_votes(votes, photos, offsets, model, options, context)
        table.loc[has_votes, _SCORE_COLUMNS] = percentages[has_votes]
        scores_by_source = {"score_votes": table["score"].where(has_votes), **scores_by_source}
        legends = {"score_votes": f"Real votes: {scale}", **legends}

    has_score, is_unfamiliar = table["score"].notna(), (table["dissimilarity"] > 1) & ~has_votes
    table.insert(0, "id", get_output_ids(photos))
    table = table.assign(
        basis=pd.Series(np.where(has_votes, "votes", "model")).where(has_score),
        n_votes=vote_counts,
        **(scores_by_source if len(scores_by_source) > 1 else {}),
        status=missing_reasons.mask(has_score, "ok").mask(is_unfamiliar, "unfamiliar"),
    )
    table = table.join(photos.reindex(columns=["path", *CREDIT_COLUMNS]).dropna(axis=1, how="all"))
    tags = {
        "question": question or "",
        "scale": " | ".join(legends.values()),
        "model_made": str(model is not None).lower(),
    }
    legends = legends if len(legends) > 1 else {"score": tags["scale"]}
    scored = gpd.GeoDataFrame(table, geometry=photos.geometry)
    return ScoredPhotos(scored, legends, tags)


def _rank_photos(
    photos: gpd.GeoDataFrame, votes: Votes, offsets: Array | None, context: ExecutionContext
) -> tuple[Ranking, Array]:
    """Return the ranking and its standard errors, reporting each as a unit of progress."""
    with context.track_progress("Ranking photos", 2) as advance:
        coordinates = project_to_metres(photos.geometry)
        ranking = fit_bradley_terry(votes, coordinates, offsets, context.raise_if_cancelled)
        advance(1)
        standard_error = ranking.standard_error
        advance(1)
    return ranking, standard_error


def _score_votes(
    votes: Votes,
    photos: gpd.GeoDataFrame,
    offsets: Array | None,
    model: PerceptionModel | None,
    options: PerceptionOptions,
    context: ExecutionContext,
) -> tuple[Array, str]:
    """Return each photo's percentage and its bounds as three columns, and their description."""
    if (model.card.recipe if model else options.recipe) == "paper":
        without_bounds = compute_positive_percent(votes)[:, None] * [1, np.nan, np.nan]
        return without_bounds, "% positive; holds within this zone only"
    ranking, standard_error = _rank_photos(photos, votes, offsets, context)
    margin, scale = ranking.fit.margin, "% won against the average photo"
    if model and isinstance(model.head, LinearScorer):
        margin, scale = model.head.margin, "on the model's scale, starting from its scores"
    z_scores = [0, -INTERVAL_Z_SCORE, INTERVAL_Z_SCORE]
    log_odds = ranking.score[:, None] + standard_error[:, None] * z_scores
    return compute_win_percent(log_odds, margin), scale


def _restrict_to_model_question(
    model: PerceptionModel, options: PerceptionOptions
) -> PerceptionOptions:
    """Return ``options`` that select only the votes on the question of ``model``."""
    card = model.card
    if options.photos is None:
        raise InputError(MISSING_PHOTOS_MESSAGE)
    if card.learned_from == "ratings":
        raise InputError(
            "The model predicts ratings, whose scale differs from that of votes. Omit --votes, or "
            "train a model on those votes."
        )
    question = options.question or card.question or ""
    if card.question and normalise_question(question) != normalise_question(card.question):
        raise InputError(
            f"The model's question {card.question!r} can't be pooled with votes on {question!r}. "
            "Omit --question or --votes."
        )
    return options.model_copy(update={"question": question or None})
