"""Feature sources and heads that are defined outside geoliv."""

import numpy as np
import pandas as pd
import pytest

import geoliv
from geoliv.core.errors import InputError


def compute_wave(x, y):
    """A signal that is absent from the synthetic town's imagery."""
    return np.sin(x / 170) * np.cos(y / 130)


class WaveSource(geoliv.FeatureSource):
    name = "wave"

    def compute_cache_key(self):
        return "wave"

    def extract_features(self, grid, cells, context):
        return compute_wave(*grid.get_centres(cells).T)[:, None]


class LineHead(geoliv.Head):
    """Fits a straight line to the feature of `WaveSource`."""

    def fit(self, inputs, context):
        features = inputs.features.compute_matrix(context)
        wave, observed = features["wave"][:, 0], inputs.targets["observed"].to_numpy()
        fold_predictions = [
            np.polyval(np.polyfit(wave[train], observed[train], 1), wave)
            for train in inputs.folds.train_mask
        ]
        line, column = np.polyfit(wave, observed, 1), features.columns["wave"].start
        return geoliv.FitResult(
            lambda rows: np.polyval(line, rows[:, column]), np.array(fold_predictions), features
        )


@pytest.fixture
def expected(trained_cells):
    """A linear function of the wave in each cell of the town."""
    return 3 + 2 * compute_wave(trained_cells.centroid.x, trained_cells.centroid.y)


@pytest.fixture
def dataset(town_catalog, trained_cells, expected):
    """The town's imagery, with noisy samples of `expected` in 400 of its 600 cells."""
    noise = np.random.default_rng(0).normal(0, 0.05, len(expected))
    scores = pd.DataFrame({"cell_id": trained_cells["cell_id"], "score": expected + noise})
    return {
        "imagery": town_catalog.with_name("imagery"),
        "scores": {"data": scores.sample(400, random_state=0), "column": "score"},
    }


def test_custom_source_and_head_map_their_signal(dataset, expected, encoder):
    cells = geoliv.predict_grid(dataset, encoder=encoder, sources=[WaveSource()], head=LineHead())
    np.testing.assert_allclose(cells["prediction"], expected, atol=0.02)
    assert cells.attrs["cv"]["rmse"] == pytest.approx(0.05, abs=0.01)
    assert cells["observed"].count() == cells["held_out"].count() == 400


def test_default_head_uses_custom_source_and_its_model_requires_it(dataset, encoder):
    assert geoliv.evaluate(dataset, encoder=encoder).attrs["cv"]["kendall_tau"] < 0.2
    cells = geoliv.predict_grid(dataset, encoder=encoder, sources=[WaveSource()], out="out")
    assert cells.attrs["cv"]["kendall_tau"] > 0.8
    reloaded = geoliv.predict_grid(dataset, model="out", sources=[WaveSource()])
    np.testing.assert_allclose(reloaded["prediction"], cells["prediction"], atol=1e-6)
    with pytest.raises(InputError, match="wave"):
        geoliv.predict_grid(dataset, model="out")


def test_larger_context_radius_widens_buffer(town_catalog, encoder):
    source = WaveSource()
    source.context_radius = 3
    metrics = geoliv.evaluate(catalog=town_catalog, encoder=encoder, sources=[source]).attrs
    # Windows of 7 x 7 cells are disjoint when their centres are 7 cells apart.
    assert metrics["min_train_test_distance_m"] == 700


def test_source_with_wrong_row_count_raises_input_error(town_catalog, encoder):
    source = WaveSource()
    source.extract_features = lambda grid, cells, context: np.ones((2, 1))
    with pytest.raises(InputError, match=r"'wave' returned shape \(2, 1\)"):
        geoliv.extract_features(catalog=town_catalog, encoder=encoder, sources=[source])
