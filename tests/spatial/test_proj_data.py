import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import make_solid_image, write_raster, write_text

SCRIPT = """
import os, sys
from concurrent.futures import ThreadPoolExecutor

import rasterio
from geoliv.spatial.rasters import open_raster

def read_epsg_codes(_):
    with open_raster("a.tif") as raster, rasterio.open("a.tif") as direct:
        return raster.crs.to_epsg(), direct.crs.to_epsg(), rasterio.CRS.from_epsg(3035).to_epsg()

with ThreadPoolExecutor(4) as pool:
    print({read_epsg_codes(0), *pool.map(read_epsg_codes, range(40))})
print({name: os.environ[name] for name in ("PROJ_DATA", "PROJ_LIB") if name in os.environ})
"""


@pytest.mark.parametrize("variable", ["PROJ_DATA", "PROJ_LIB"])
def test_foreign_proj_database_is_bypassed_without_changing_environment(variable):
    write_raster("a.tif", make_solid_image([1], 2, 2), 120_000, 480_000)
    write_text("proj.db", "")
    setting = {variable: str(Path.cwd())}
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PROJ_")} | setting
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=True
    )
    assert process.stdout.splitlines() == ["{(28992, 28992, 3035)}", str(setting)]
    assert process.stderr == ""
