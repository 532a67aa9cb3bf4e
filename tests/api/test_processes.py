"""End-to-end runs on a cluster, under signals, concurrently and under resource limits."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import filterfalse
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
from distributed import LocalCluster

import geoliv
from geoliv.core.files import is_orphaned_temporary_file
from tests.helpers import (
    make_solid_image,
    read_directory_contents,
    write_catalog,
    write_raster,
    write_text,
    write_vrt,
)

VALUE_COLUMNS = ["prediction", "held_out", "lower", "upper"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")

SIGNAL_INJECTION = """
import os, pathlib, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
replace, count = pathlib.Path.replace, 0
def replace_or_signal(source, target):
    global count
    count += {fragment!r} in str(target)
    if count == {count}:
        count += 1
        os.kill(os.getpid(), {signal})
    return replace(source, target)
pathlib.Path.replace = replace_or_signal
"""
"""Code that sends ``signal`` before the ``count``th rename to a path containing ``fragment``."""

READ_ALL_BLOCKS = """
import psutil
from geoliv.spatial.rasters import open_raster
with open_raster("a.tif") as raster:
    initial_bytes = psutil.Process().memory_info().rss
    for _, window in raster.block_windows(1):
        raster.read(1, window=window)
    print(psutil.Process().memory_info().rss - initial_bytes)
"""
"""Code that reads ``a.tif`` and prints the growth of its resident memory in bytes."""


def start_prediction(*arguments, setup_code="", **options):
    code = f"{setup_code}\nfrom geoliv.cli.main import main; main()"
    command = [sys.executable, "-c", code, "predict-grid", "--out", "out", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_for_exit(process):
    stderr = process.communicate()[1]
    assert "Traceback" not in stderr
    return process.returncode, stderr


def build_rlimit_code(name, value):
    return f"import resource; resource.setrlimit(resource.RLIMIT_{name}, ({value}, {value}))"


def assert_same_values(cells, trained):
    np.testing.assert_allclose(cells[VALUE_COLUMNS], trained[VALUE_COLUMNS], rtol=0, atol=1e-7)


def read_cells(directory="out"):
    return gpd.read_file(f"{directory}/prediction.gpkg", layer="cells")


def test_cluster_gives_same_values_even_if_worker_is_killed(trained_cells, town_catalog, encoder):
    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", **cluster_options) as cluster,
        ThreadPoolExecutor(1) as executor,
    ):
        options = {
            "catalog": town_catalog,
            "encoder": encoder,
            "scheduler": cluster.scheduler_address,
        }
        assert_same_values(geoliv.predict_grid(cache="first", **options), trained_cells)

        future = executor.submit(geoliv.predict_grid, block=2, **options)
        while not (any(Path("cache").glob("cube/*/*")) or future.done()):
            time.sleep(0.005)
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        completed_block_count = len(list(Path("cache").glob("cube/*/*")))
        assert_same_values(future.result(), trained_cells)
    assert completed_block_count < geoliv.list_cache()["files"]["cube"]


@pytest.mark.parametrize(
    ("fragment", "count"),
    [("/joins/", 1), ("/cube/", 7), ("/fits/", 1), ("/predictions/", 5), ("out/pred", 2)],
)
def test_killed_run_resumes_from_cache(trained_cells, town_catalog, encoder, fragment, count):
    setup_code = SIGNAL_INJECTION.format(fragment=fragment, count=count, signal="signal.SIGKILL")
    process = start_prediction(
        "--catalog", town_catalog, "--encoder", encoder, setup_code=setup_code
    )
    assert wait_for_exit(process)[0] == -signal.SIGKILL
    entries = filterfalse(is_orphaned_temporary_file, Path("cache").rglob("*.npz"))
    inodes = {file: file.stat().st_ino for file in entries}
    assert len(inodes) >= count - 1
    geoliv.predict_grid(catalog=town_catalog, encoder=encoder, out="out")
    assert_same_values(read_cells(), trained_cells)
    assert {file: file.stat().st_ino for file in inodes} == inodes
    assert not list(Path("out").glob(".geoliv-*"))


def test_concurrent_runs_share_cache(trained_cells, town_catalog, encoder):
    processes = [
        start_prediction("--catalog", town_catalog, "--encoder", encoder, "--out", out)
        for out in "ab"
    ]
    assert [wait_for_exit(process)[0] for process in processes] == [0, 0]
    for cells in (
        read_cells("a"),
        read_cells("b"),
        geoliv.predict_grid(catalog=town_catalog, encoder=encoder),
    ):
        assert_same_values(cells, trained_cells)


@pytest.mark.parametrize(
    ("setup_code", "message"),
    [
        (SIGNAL_INJECTION.format(fragment="out/pred", count=2, signal="signal.SIGINT"), "Aborted"),
        (build_rlimit_code("FSIZE", 150_000), "Earlier results are unchanged"),
    ],
    ids=["ctrl-c", "full disk"],
)
def test_failed_write_preserves_previous_outputs(town_catalog, model, setup_code, message):
    geoliv.predict_grid(catalog=town_catalog, model=model, out="out")
    before = read_directory_contents("out")
    exit_code, stderr = wait_for_exit(
        start_prediction("--catalog", town_catalog, "--model", model, setup_code=setup_code)
    )
    assert (exit_code, message in stderr) == (1, True)
    assert read_directory_contents("out") == before


def test_tile_count_may_exceed_open_file_limit(model):
    tile = write_raster("tile.tif", make_solid_image([110, 120, 90], 20, 20), crs=None).read_bytes()
    Path("ortho").mkdir()
    for x, y in np.ndindex(50, 40):
        Path(f"ortho/{x}_{y}.tif").write_bytes(tile)
    sources = [(f"ortho/{x}_{y}.tif", 20 * x, 20 * y, 20) for x, y in np.ndindex(50, 40)]
    write_catalog(imagery=write_vrt("all.vrt", 100_000, 400_000, 1000, sources))
    process = start_prediction("--model", model, setup_code=build_rlimit_code("NOFILE", 256))
    assert wait_for_exit(process)[0] == 0
    assert read_cells()["prediction"].count() == 80


def test_sparse_vrt_encodes_only_covered_blocks(model):
    write_raster("tile.tif", make_solid_image([110, 120, 90], 500, 500))
    corners = [("tile.tif", offset, offset, 500) for offset in (0, 99_500)]
    write_catalog(imagery=write_vrt("all.vrt", 100_000, 500_000, 100_000, corners))
    assert len(geoliv.predict_grid(model=model)) == 50
    assert geoliv.list_cache()["files"]["cube"] == 2


def test_gdal_block_cache_stays_bounded_on_large_raster():
    profile = {"count": 1, "height": 2**15, "width": 2**14, "dtype": "uint8", "crs": "EPSG:28992"}
    transform = rasterio.transform.from_origin(100_000, 500_000, 1, 1)
    rasterio.open("a.tif", "w", transform=transform, tiled=True, sparse_ok=True, **profile).close()
    environment = os.environ | {"GDAL_CACHEMAX": "4000"}  # In MB: enough for all 512 MiB.
    growth = subprocess.check_output([sys.executable, "-c", READ_ALL_BLOCKS], env=environment)
    assert 200 < int(growth) / 2**20 < 320


@pytest.mark.parametrize("variable", ["PROJ_DATA", "PROJ_LIB"])
def test_incompatible_proj_data_directory_is_ignored(trained_cells, town_catalog, model, variable):
    write_text("proj.db", "")
    environment = os.environ | {variable: str(Path.cwd()), "GDAL_DATA": str(Path.cwd())}
    write_catalog(imagery=town_catalog.with_name("imagery"))
    process = start_prediction("--model", model, env=environment)
    assert wait_for_exit(process) == (0, "")
    assert read_cells()["prediction"].equals(trained_cells["prediction"])
    with rasterio.open("out/prediction.tif") as raster:
        assert raster.crs == "EPSG:28992"


def test_oversized_area_is_rejected_within_memory_limit(town_catalog, model):
    write_catalog(imagery=town_catalog.with_name("imagery"), area=[0, 0, 9e6, 9e6])
    exit_code, stderr = wait_for_exit(
        start_prediction("--model", model, setup_code=build_rlimit_code("DATA", 2**30))
    )
    assert (exit_code, "the limit is 30,000,000" in stderr) == (1, True)
