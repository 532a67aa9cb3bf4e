from pathlib import Path

import pytest

from geoliv.api.project import CATALOG
from geoliv.config import read_dataset
from geoliv.core.errors import CatalogError
from tests.helpers import write_text


def test_windows_style_catalog_resolves_paths_against_its_directory(tmp_path):
    (tmp_path / "é x").mkdir()
    text = "\ufeffDatasets:\r\n  a:\r\n    Imagery: {path: foto's\\2018}\r\n    mask: m.gpkg\r\n"
    name, dataset = read_dataset(write_text("é x/c.yaml", text))
    assert name == "a"
    assert Path(dataset.imagery.path[0]) == tmp_path / "é x" / "foto's" / "2018"
    assert dataset.mask.path == tmp_path / "é x" / "m.gpkg"


def test_only_the_selected_dataset_is_validated():
    path = write_text("c.yaml", "default: 2018\ndatasets: {2018: {imagery: x}, b: {unknown: 1}}")
    assert read_dataset(path)[0] == "2018"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("datasets: {a: {imagry: x}}", "unknown key 'imagry'. Did you mean 'imagery'"),
        ("datasets: {a: {imagery: {path: x, band: 1}}}", "a.imagery: .* Did you mean 'bands'"),
        ("datasets: {a: {imagery: x, grid: {crs: EPSG:0}}}", "not a known CRS"),
        ("datasets: {a: {imagery: x, area: [5, 0, 1, 9]}}", "west, south, east, north"),
        ("datasets: {a: {imagery: x, scores: {path: s, geometry: g}}}", "needs a key"),
        ("datasets: {a: {imagery: x}, a: {imagery: y}}", "'a' is given twice"),
        ("datasets: {a: {imagery: x}, b: {imagery: y}}", "Name one of: a, b"),
        ("default: c\ndatasets: {a: {imagery: x}}", "no dataset 'c'"),
        ("datasets:\n\ta: 1", "not valid YAML"),
        (
            "datasets: {a: {photos: {service: flickr, since: 01/02/2016}}}",
            "since: 01/02/2016 is not a date in the form 2018-12-31",
        ),
        ("", "expected keys and values"),
        pytest.param("a: " + "[" * 5000, "over 20 levels", id="deep"),
        pytest.param("a: &a [*a]", "over 20 levels", id="cyclic"),
        pytest.param(
            "0: &0 x\n" + "".join(f"{n + 1}: &{n + 1} [{f'*{n}, ' * 9}]\n" for n in range(12)),
            "100,000 values",
            id="aliases",
        ),
        pytest.param("#" * 1_000_001, "over 1,000,000 bytes", id="oversized"),
    ],
)
def test_invalid_catalog_error_names_the_cause(text, message):
    with pytest.raises(CatalogError, match=message):
        read_dataset(write_text("c.yaml", text))


def test_repository_catalog_equals_the_init_template():
    assert (Path(__file__).parents[2] / "data_catalog.yaml").read_text() == CATALOG
