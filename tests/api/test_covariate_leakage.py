"""Covariates must not reveal the scores of test cells."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from shapely import box
from sklearn.tree import DecisionTreeRegressor

import geoliv
from geoliv.config import SplitSpec
from geoliv.core.grid import RD, Extent, Grid
from geoliv.evaluation.folds import build_block_folds
from geoliv.features.covariates.regions import find_neighbours, iter_partitions
from geoliv.workflow.input_loading import load_inputs
from geoliv.workflow.request import resolve_request
from geoliv.workflow.targets import build_folds, load_targets

GRID = Grid(RD)
CELLS = Extent(1000, 4400, 1048, 4448).list_cells()
SCORES = {"path": "cells.csv", "column": "score"}


def write_cells(cells, path="cells.csv", **columns):
    pd.DataFrame({"cell_id": GRID.format_ids(cells), **columns}).to_csv(path, index=False)


def list_errors(covariates):
    findings = geoliv.check({"scores": SCORES, "covariates": covariates}, workers=1)
    return findings["message"][findings["level"] == "error"].tolist()


def test_copies_of_the_target_are_refused_by_name():
    cells, rng = CELLS[CELLS["row"] < 4412], np.random.default_rng(0)
    score, noise = rng.normal(size=(2, len(cells)))
    copies = {
        "rescaled": 7 - 1000 * score,
        "monotonic": np.exp(3 * score),
        "noisy": score + 0.1 * noise,
        "partial": np.where(noise > 0, score, np.nan),
        "classes": [f"class {index}" for index in pd.qcut(score, 20, labels=False)],
    }
    write_cells(cells, score=score, related=score + 0.6 * noise, **copies)

    assert list_errors([{"path": "cells.csv", "columns": "related"}]) == []
    for name in ["score", *copies]:
        [error] = list_errors([{"path": "cells.csv", "columns": ["related", name]}])
        assert f"covariate {name!r} of cells.csv is the target 'score'" in error
    covariates = [{"path": "cells.csv", "columns": "noisy"}]
    with pytest.raises(geoliv.GeolivError, match="covariate 'noisy'"):
        geoliv.predict_grid({"scores": SCORES, "covariates": covariates}, workers=1)


def compute_held_out_correlation(values, observed, folds):
    predictions = np.empty(len(observed))
    for index, train in enumerate(folds.train_mask):
        tree = DecisionTreeRegressor(random_state=0).fit(values[train], observed[train])
        predictions[folds.test_fold == index] = tree.predict(values[folds.test_fold == index])
    return np.corrcoef(predictions, observed)[0, 1]


@pytest.mark.parametrize("form", ["polygons", "cells", "names", "given folds"])
def test_noise_per_polygon_is_not_predicted_from_a_polygon_covariate(form):
    # Strips of 4.3 x 24 cells extend across the blocks and their buffers.
    rng, (x, y) = np.random.default_rng(1), GRID.get_centres(CELLS).T
    strips = [
        box(100_000 + 430 * col, 440_000 + 2400 * row, 100_430 + 430 * col, 442_400 + 2400 * row)
        for row in range(2)
        for col in range(12)
    ]
    polygon = ((y - 440_000) // 2400 * 12 + (x - 100_000) // 430).astype(int)
    income, noise = rng.normal(size=(2, len(strips)))
    gpd.GeoDataFrame({"income": income}, geometry=strips, crs=RD).to_file("zones.gpkg")
    fold = (x - 100_000) // 1000 % 2 * 2 + (y - 440_000) // 1200 % 2
    names = [f"zone {index}" for index in polygon]
    # Exactly equal scores would be kept in one fold even without a covariate.
    score = noise[polygon] + 0.35 * rng.normal(size=len(CELLS))
    write_cells(CELLS, score=score, income=income[polygon], name=names, fold=fold)
    covariate = {
        "cells": {"path": "cells.csv", "columns": "income"},
        "names": {"path": "cells.csv", "columns": "name"},
    }.get(form, {"path": "zones.gpkg", "columns": "income"})
    split = {"column": "fold"} if form == "given folds" else {"block": 1200}
    request, context = resolve_request(
        {
            "scores": SCORES,
            "covariates": [covariate],
            "split": split,
            "area": {"path": "zones.gpkg"},
        },
        {"workers": 1},
        None,
    )
    inputs = load_inputs(request.dataset, None, context)
    targets = load_targets(inputs, context)
    values = inputs.file_sources["covariates"].read_cell_values(targets.table)[0].values[:, None]
    observed = targets.table["observed"].to_numpy()

    folds = build_folds(inputs, targets, request.training)
    polygon = targets.table.merge(CELLS.assign(polygon=polygon))["polygon"].to_numpy()
    is_pure = np.isclose(values[:, 0], income[polygon]) | (form == "names")
    for index, train in enumerate(folds.train_mask):
        assert not set(polygon[train & is_pure]) & set(
            polygon[is_pure & (folds.test_fold == index)]
        )
    unprotected = build_block_folds(targets.table, GRID, SplitSpec(**split))
    assert compute_held_out_correlation(values, observed, unprotected) > 0.45
    assert compute_held_out_correlation(values, observed, folds) < 0.3


def test_counts_and_smooth_values_form_no_regions():
    rng = np.random.default_rng(0)
    counts = 5 * rng.poisson(2, len(CELLS))
    smooth = np.sin(CELLS["col"] / 7) + np.cos(CELLS["row"] / 5)
    values = np.array([counts, smooth, np.ones(len(CELLS))])
    assert list(iter_partitions(values, find_neighbours(CELLS))) == []
