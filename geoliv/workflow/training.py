"""The training stage: fit a head, evaluate it on held-out cells, and assemble the model."""

from collections.abc import Sequence

import pandas as pd

from geoliv import __version__
from geoliv.config.scores import ScoreMeaning
from geoliv.encoders.onnx_model import OnnxModel
from geoliv.estimators.persistence import (
    Card,
    GraphCard,
    Model,
    store_bytes,
    store_graph,
)
from geoliv.estimators.training_region import compute_training_region
from geoliv.evaluation.folds import Folds
from geoliv.execution.context import ExecutionContext
from geoliv.features.feature_set import FeatureSet
from geoliv.features.source import FeatureSource
from geoliv.outputs.styles import Scale
from geoliv.workflow.built_up import choose_built_up_rules
from geoliv.workflow.fitting import fit_head
from geoliv.workflow.input_loading import Inputs
from geoliv.workflow.request import Request
from geoliv.workflow.sources import find_photo_selection
from geoliv.workflow.targets import Targets


def train_model(
    request: Request,
    inputs: Inputs,
    sources: Sequence[FeatureSource],
    targets: Targets,
    folds: Folds,
    run_id: str,
    context: ExecutionContext,
) -> tuple[Model, pd.DataFrame]:
    """Fit the head of ``request`` to ``targets`` on the features of ``sources``.

    Returns
    -------
    model, scored_cells
        The second has ``col``, ``row``, ``observed``, ``held_out``, ``residual`` and ``fold``.
    """
    head, table = request.training.build_head(len(inputs.kept_cells)), targets.table
    features = FeatureSet.build(sources, inputs.grid, table, context)
    fit = fit_head(head, features, table, folds, context)

    encoders = {stem: e for source in sources for stem, e in source.get_encoders().items()}
    graphs: dict[str, OnnxModel] = {stem: encoder.model for stem, encoder in encoders.items()}
    graphs |= {k: store_graph(graph, context) for k, graph in fit.files.items() if k != "examples"}
    names = {stem: encoder.name for stem, encoder in encoders.items()} | {"head": head.name}
    examples_path = store_bytes(fit.files["examples"], ".npz", context.cache)
    dataset, selection = request.dataset, find_photo_selection(sources)
    flight, made_by_model = dataset.get_provenance("imagery"), targets.file.is_model_made()
    card = Card(
        geoliv=__version__,
        run_id=run_id,
        dataset=dataset.name,
        synthetic=dataset.config.synthetic,
        recipe=request.training.recipe,
        inputs=tuple(features.sources),
        photo_filter=selection.spec.filter if selection else (),
        column=targets.file.spec.column,
        year=targets.file.spec.year,
        imagery_year=flight.get("year"),
        imagery_series=flight.get("series"),
        sources=dataset.provenance,
        crs=inputs.grid.crs.to_string(),
        cell=inputs.grid.cell_size,
        graphs={stem: GraphCard(name=names[stem], sha256=g.digest) for stem, g in graphs.items()},
        examples_sha256=context.cache.hash_file(examples_path),
        meaning=_add_default_breaks(targets.file.spec.meaning, table["observed"]),
        source_states={s.name: state for s in sources if (state := s.get_state()) is not None},
        built_up_rules=choose_built_up_rules(targets, inputs, sources, context),
        training_region=compute_training_region(table),
        intervals=fit.card_fields["intervals"],
        evaluation=fit.card_fields["evaluation"] | {"scores_model_made": made_by_model},
    )
    predictor = fit.predictor or graphs.pop("head")
    scored_cells = table[["col", "row", "observed"]].assign(
        held_out=fit.held_out, residual=table["observed"] - fit.held_out, fold=folds.get_names()
    )
    return Model(card, graphs, predictor, examples_path), scored_cells


def _add_default_breaks(meaning: ScoreMeaning, scores: pd.Series) -> ScoreMeaning:
    """Give ``meaning`` round breaks if it has none, so that all maps of the model share colours."""
    breaks = meaning.breaks or Scale.from_values(scores).breaks or None
    return meaning.model_copy(update={"breaks": breaks})
