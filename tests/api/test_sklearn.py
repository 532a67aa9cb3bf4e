"""Interoperability with scikit-learn."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import cross_val_predict, cross_val_score

import geoliv
from tests.helpers import make_solid_image, write_raster


class LeastSquaresRegressor(RegressorMixin, BaseEstimator):
    """A regressor for which no ONNX converter exists."""

    def fit(self, features, targets):
        self.mean_ = features.mean(axis=0)
        self.weights_ = np.linalg.lstsq(features - self.mean_, targets)[0]
        return self

    def predict(self, features):
        return (features - self.mean_) @ self.weights_


@pytest.fixture
def options(town_catalog, encoder):
    return {"catalog": town_catalog, "encoder": encoder}


@pytest.fixture
def scores(trained_cells):
    return trained_cells.set_index("cell_id")["observed"]


def test_extract_features_returns_named_ring_means(encoder):
    pixels = make_solid_image([55, 90, 70], 500, 500)
    pixels[0, 200:300, 200:300] = 235
    write_raster("ortho.tif", pixels, 100_000, 400_500)
    features = geoliv.extract_features({"imagery": "ortho.tif"}, encoder=encoder)
    assert (features.index.name, features.shape) == ("cell_id", (25, 3 * 12))
    red = features.loc["E1002N4002", ["imagery_1x1_0", "imagery_3x3_0", "imagery_5x5_0"]]
    assert red.tolist() == pytest.approx([235, 55 + 180 / 9, 55 + 180 / 25])


def test_splitter_tests_each_cell_once_and_buffers_training_cells(scores):
    shuffled = scores.sample(frac=1, random_state=0)
    positions = shuffled.index.str.extract(r"E(\d+)N(\d+)").to_numpy(int)
    splits = list(geoliv.BufferedBlockKFold(3, block_size=1000).split(shuffled.to_frame()))
    assert len(splits) == 3
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(600))
    for train, test in splits:
        assert cdist(positions[train], positions[test], "chebyshev").min() == 5


def test_sklearn_head_matches_cross_val_predict_with_splitter(options, scores):
    features = geoliv.extract_features(**options).loc[scores.index]
    splitter, ridge = geoliv.BufferedBlockKFold(), Ridge(100)
    assert cross_val_score(ridge, features, scores, cv=splitter).mean() > 0.6
    cells = geoliv.evaluate(**options, head=ridge).set_index("cell_id")
    expected = cross_val_predict(ridge, features, scores, cv=splitter)
    np.testing.assert_allclose(cells["held_out"][scores.index], expected, atol=1e-4)
    assert not hasattr(ridge, "coef_")


def test_exported_sklearn_head_gives_same_map_after_reloading(options, town_catalog):
    head = ExtraTreesRegressor(10, min_samples_leaf=3, random_state=0)
    cells = geoliv.predict_grid(**options, head=head, out="out")
    assert cells.attrs["cv"]["kendall_tau"] > 0.6
    assert 0.8 < cells.attrs["intervals"]["coverage"] < 0.98
    reloaded = geoliv.predict_grid(catalog=town_catalog, model="out", cache="empty_cache")
    columns = ["prediction", "lower", "upper"]
    np.testing.assert_allclose(reloaded[columns], cells[columns], rtol=0, atol=1e-7)


def test_head_without_onnx_export_maps_and_saves_no_model(options, caplog):
    expected = geoliv.predict_grid(**options, head=LinearRegression(), out="out")
    assert Path("out/model/head.onnx").is_file()
    cells = geoliv.predict_grid(**options, head=LeastSquaresRegressor(), out="out")
    assert np.corrcoef(cells["prediction"], expected["prediction"])[0, 1] > 0.999
    assert cells.attrs["model_saved"] is False
    assert "no model was saved" in caplog.text.lower()
    assert not list(Path("out/model").glob("*"))
    assert Path("out/report.html").is_file()


def test_grid_regressor_matches_predict_grid_and_saves_its_model(
    trained_cells, town_catalog, options
):
    regressor = geoliv.GridRegressor("town", options=options)
    with pytest.raises(NotFittedError):
        regressor.predict(trained_cells["cell_id"])
    regressor.fit()
    expected = trained_cells.sample(50, random_state=0)
    predictions = regressor.predict(expected["cell_id"])
    np.testing.assert_allclose(predictions, expected["prediction"], atol=1e-6)
    held_out = regressor.held_out_.set_index("cell_id")["held_out"][expected["cell_id"]]
    np.testing.assert_allclose(held_out, expected["held_out"], atol=1e-6)
    assert regressor.metrics_["cv"]["rmse"] == pytest.approx(trained_cells.attrs["cv"]["rmse"])
    assert not Path("outputs").exists()

    regressor.save("saved")
    cells = geoliv.predict_grid(catalog=town_catalog, model="saved")
    np.testing.assert_allclose(cells["prediction"], trained_cells["prediction"], atol=1e-6)
    assert not hasattr(clone(regressor), "metrics_")


def test_grid_regressor_fits_given_targets_in_cross_val_score(town_catalog, encoder, scores):
    dataset = {"imagery": town_catalog.with_name("imagery")}
    regressor = geoliv.GridRegressor(dataset, head=Ridge(100), options={"encoder": encoder})
    cell_ids, splitter = pd.DataFrame(index=scores.index), geoliv.BufferedBlockKFold(3)
    r2 = cross_val_score(regressor, cell_ids, 5 - 10 * scores, cv=splitter, error_score="raise")
    assert r2.min() > 0.5
