from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import geoliv
from geoliv.core.errors import InputError
from geoliv.encoders.networks import ENCODER_BUILDERS
from tests.helpers import make_solid_image, run_cli, write_catalog, write_raster
from tests.networks import SmallPatchEncoder


def test_imagery_and_photo_effects_sum_to_prediction(multimodal_catalog, encoder):
    options = {"catalog": multimodal_catalog, "encoder": encoder}
    cells = geoliv.predict_grid(**options).set_index("cell_id")
    for cell in ("E1520N5415", "E1500N5400"):
        patch = geoliv.explain(cell.lower(), **options)
        metadata = patch.attrs
        assert metadata["prediction"] == pytest.approx(cells["prediction"][cell], abs=1e-6)
        total = metadata["base"] + patch["effect"].sum() + patch["photo_effect"].sum()
        assert total == pytest.approx(metadata["prediction"], abs=1e-5)
        assert len(metadata["photos"]) == cells["n_photos"][cell]
        assert sum(metadata["photos"].values()) == pytest.approx(patch["photo_effect"].sum())
        assert "synthetic data" in metadata["title"]
        similar_cells = cells.loc[[example["cell_id"] for example in metadata["similar"]]]
        assert similar_cells.distance(cells.geometry[cell]).min() >= 400
        assert similar_cells["observed"].tolist() == [
            example["observed"] for example in metadata["similar"]
        ]
    assert patch["effect"].count() == 9
    figure_paths = sorted(Path("outputs/town-explain").glob("*.png"))
    assert [Image.open(path).width for path in figure_paths] == [1500, 1500]


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_outlier_cell_has_largest_effect(town_catalog, encoder, recipe, monkeypatch):
    monkeypatch.setitem(ENCODER_BUILDERS, "patch", SmallPatchEncoder)
    options = {"recipe": "paper", "epochs": 1} if recipe == "paper" else {"encoder": encoder}
    geoliv.train(catalog=town_catalog, out="trained", **options)
    pixels = make_solid_image([112, 112, 100], 500, 500)
    pixels[:, 100:200, 300:400] = make_solid_image([125, 115, 60], 100, 100)
    write_raster("ortho.tif", pixels, 100_000, 400_500)
    write_catalog(imagery="ortho.tif")
    effects = geoliv.explain("E1002N4002", model="trained").set_index("cell_id")["effect"]
    neighbour_effects = effects.drop("E1002N4002")
    assert (neighbour_effects - neighbour_effects.median()).abs().idxmax() == "E1003N4003"
    assert np.isfinite(effects).all()


def test_unmapped_cell_id_raises_input_error(town_catalog, model):
    assert (
        "Wrote"
        in run_cli("explain", "E1510N5420", "--catalog", town_catalog, "--model", model).stdout
    )
    for cell in ("E0001N0001", "../x", ""):
        with pytest.raises(InputError, match=r"not a mapped cell .* such as E15"):
            geoliv.explain(cell, catalog=town_catalog, model=model)
