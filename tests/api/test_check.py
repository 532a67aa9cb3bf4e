import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio

import geoliv
from geoliv.core.errors import InputError
from tests.helpers import (
    make_solid_image,
    run_cli,
    write_catalog,
    write_photo,
    write_raster,
    write_text,
)

SCORES = {"path": "scores.csv", "column": "won"}

pytestmark = pytest.mark.usefixtures("town_copy")


def get_messages(level, **options):
    findings = geoliv.check(**options)
    return " ".join(findings["message"][findings["level"] == level])


def test_valid_dataset_passes_with_cost_estimates_and_no_outputs():
    result = run_cli("check", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (0, True)
    assert {finding["level"] for finding in report["findings"]} == {"ok"}
    assert min(report[key] for key in ("seconds", "cache_bytes", "output_bytes")) > 0
    assert "pixels of 1 m reach 600 of the cells" in run_cli("check").stdout
    assert not Path("outputs").exists()


def test_errors_of_all_inputs_are_reported_together():
    write_text("imagery/junk.tif", "junk")
    write_photo("photos/untagged.jpg")
    write_catalog(imagery="imagery", photos="photos", scores=SCORES | {"column": "wonen"})
    write_text("report.html", "user content")
    result = run_cli("check", "--out", ".")
    assert result.exit_code == 1
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [
        ["ERROR", topic] for topic in ("imagery", "scores", "photos", "output")
    ]


def test_invalid_catalog_is_reported_as_finding():
    write_text("data_catalog.yaml", "datasets: {a: {imagry: x}}")
    result = run_cli("check", "--json")
    assert result.exit_code == 1
    assert "Did you mean 'imagery'" in json.loads(result.stdout)["findings"][0]["message"]


def test_input_warnings_appear_in_findings_and_report(encoder):
    for west, north in ((153_500, 543_200), (153_500, 542_200)):
        write_raster(f"imagery/{north}.tif", make_solid_image([90] * 3, 100, 200), west, north, 4)
    write_raster("imagery/east.tif", make_solid_image([90] * 3, 1400, 200), 154_300, 543_200)
    scores = pd.read_csv("scores.csv")
    scores.loc[5, "won"] = 123
    scores.loc[600] = ["E1000N4000", 2024, 0]
    scores.to_csv("scores.csv")
    write_photo("photos/inside.jpg", 0, lon=5.35, lat=52.866)
    write_photo("photos/outside.jpg", 1, lon=5.0, lat=52.0)
    write_photo("photos/untagged.jpg", 2)
    write_catalog(imagery="imagery", photos="photos", scores=SCORES)
    warnings = get_messages("warning")
    for expected in (
        "pixels of 4 m",
        "1 gap(s), at E1539N5425",
        "1 scores in scores.csv lie outside",
        "far from all others: 123",
        "(no position): untagged.jpg",
        "1 photo(s) lie outside",
    ):
        assert expected in warnings
    write_catalog(imagery="imagery", scores=SCORES)
    assert len(geoliv.predict_grid(encoder=encoder, out="out").attrs["problems"]) == 4
    assert "far from all others" in Path("out/report.html").read_text("utf-8")


def test_cells_without_tiles_produce_warning(model):
    write_catalog(imagery="imagery", area=[150_300, 541_200, 150_600, 541_300])
    assert "No tile reaches 2 of the cells, such as E1503N5412" in get_messages(
        "warning", model=model
    )


@pytest.mark.parametrize(("range_maximum", "appearance"), [(65535, "black"), (255, "white")])
def test_incorrect_pixel_range_raises_input_error(range_maximum, appearance):
    with rasterio.open("imagery/synthetic_1505_5420.tif") as tile:
        write_raster("uint16.tif", tile.read().astype(np.uint16) * 16, 150_500, 543_200)
    write_catalog(imagery={"path": "uint16.tif", "range": [0, range_maximum]}, scores=SCORES)
    with pytest.raises(InputError, match=f"nearly {appearance}"):
        geoliv.predict_grid()
    assert geoliv.check().query("level == 'error'")["topic"].tolist() == ["imagery"]


def test_photos_with_swapped_coordinates_are_diagnosed():
    write_text("photos.csv", f"path,lat,lon\n{write_photo('a.jpg')},5.35,52.866")
    write_catalog(imagery="imagery", photos="photos.csv", scores=SCORES)
    assert "Swap latitude and longitude" in get_messages("error")


def test_datum_shift_is_applied_when_imagery_crs_has_no_datum():
    bessel = "+proj=sterea +lat_0=52.1561605555556 +lon_0=5.38763888888889 +k=0.9999079 "
    bessel += "+x_0=155000 +y_0=463000 +ellps=bessel +units=m"
    write_raster("bessel.tif", make_solid_image([90] * 3, 2000, 3000), 150_500, 543_200, crs=bessel)
    write_photo("photos/a.jpg", lon=5.35, lat=52.866)
    write_catalog(imagery="bessel.tif", photos="photos", scores=SCORES)
    # The photo is at (152494, 542093). Without the datum shift it would be 100 m further south.
    assert geoliv.photos()["cell_id"].tolist() == ["E1524N5420"]
