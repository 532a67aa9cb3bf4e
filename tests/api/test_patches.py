import geopandas as gpd
import numpy as np
import rasterio
from torch.utils.data import DataLoader

import geoliv
from tests.helpers import write_catalog, write_raster, write_text


def test_patch_files_and_torch_dataset_are_centred_on_cells():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 800, 900), np.uint8)
    write_raster("ortho/west.tif", pixels[:, :, :450], 150_600, 541_400)
    write_raster("ortho/east.tif", pixels[:, :, 450:], 151_050, 541_400)
    write_text("s.csv", "grid_id,won\nE1510N5409,1.5\nE1506N5413,-2")
    write_catalog(imagery="ortho", scores={"path": "s.csv", "column": "won"})
    geoliv.cut(out="out")

    index = gpd.read_file("out/patches.gpkg").set_index("cell_id")
    assert index["coverage"].to_dict() == {"E1506N5413": 9 / 25, "E1510N5409": 1}
    with rasterio.open("out/patches/E1510N5409.tif") as patch:
        assert (
            patch.bounds
            == index.geometry["E1510N5409"].bounds
            == (150_800, 540_700, 151_300, 541_200)
        )
        assert patch.crs == "EPSG:28992"
        np.testing.assert_array_equal(patch.read(), pixels[:, 200:700, 200:700])
    with rasterio.open("out/patches/E1506N5413.tif") as patch:
        assert np.count_nonzero(patch.dataset_mask()) == 300 * 300

    loader = DataLoader(geoliv.patches(), 2, num_workers=1, multiprocessing_context="spawn")
    (batch,) = loader
    assert (batch["cell_id"], batch["score"].tolist()) == (index.index.tolist(), [-2, 1.5])
    for image, path in zip(batch["image"], index["path"], strict=True):
        with rasterio.open(f"out/{path}") as patch:
            np.testing.assert_array_equal(image, patch.read())
