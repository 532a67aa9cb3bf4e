"""Tests of the report in headless Chromium."""

import base64
import io
import json
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pypdfium2
import pytest
import shapely
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect

from geoliv.analysis.results import RunResults
from geoliv.analysis.summaries import add_summary
from geoliv.core.grid import RD, Extent
from geoliv.outputs.canvas import build_canvases
from geoliv.outputs.map_layers import build_prediction_map, list_caveats
from geoliv.outputs.regions import split_regions
from geoliv.outputs.report import Document, write_report


def decode_image(data_url):
    image = Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))
    return np.array(image.convert("RGBA"), int)


def read_text(page):
    return " ".join(page.inner_text("body").replace("\N{MINUS SIGN}", "-").split())


@pytest.fixture(scope="module")
def prediction(run_directories):
    return RunResults.read(run_directories["trained"]).maps[0]


@pytest.fixture(scope="module")
def open_report(browser, run_directories):
    page, requested_urls = browser.new_page(offline=True, has_touch=True), []
    page.on("request", lambda request: requested_urls.append(request.url))

    def load_page(name):
        requested_urls.clear()
        page.set_viewport_size({"width": 1000, "height": 900})
        page.goto(report_url := (run_directories[name] / "report.html").as_uri())
        expect(page.locator("#map-legend li").first).to_be_visible()
        assert [url for url in requested_urls if not url.startswith("data:")] == [report_url]
        metrics = json.loads((run_directories[name] / "metrics.json").read_text())
        return page, read_text(page), metrics

    return load_page


@pytest.mark.parametrize("name", ["trained", "noise", "photos", "applied", "hold-out", "targets"])
def test_each_run_type_renders_completely_with_its_warnings(open_report, name):
    page, text, _ = open_report(name)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert not {"None", "nan", "inf"} & set(text.replace("%", " ").replace(".", " ").split())
    assert "Synthetic data" in text
    assert ("Accuracy here is unmeasured" in text) == (name == "applied")
    assert ("Observed against held-out prediction" in text) == (name != "applied")
    assert ("set aside for one test" in text) == (name == "hold-out")
    assert ("Of 61 street photos, 60 were used" in text) == (name == "photos")
    assert ("from aerial imagery" in text) == (name != "photos")
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate(
        "[...document.querySelectorAll('.stacked')].every(t => t.scrollWidth < 360)"
    )


def test_report_states_the_metrics(open_report):
    page, text, metrics = open_report("trained")
    cv, interpolation = metrics["cv"], metrics["baselines"]["interpolation"]
    for name, row in (("from images alone", cv), ("No images: nearby known scores", interpolation)):
        tau, (low, high) = row["kendall_tau"], row["kendall_tau_ci"]
        assert (
            f"{name} {50 + 50 * tau:.0f}% {row['mae']:.3f} {tau:.2f} {low:.2f} to {high:.2f}"
            in text
        )
    assert "600 independent scores" in text
    assert f"they held {metrics['intervals']['coverage']:.0%}" in text
    assert f"{metrics['cells']['unfamiliar']} look unlike anything" in text
    assert page.locator(".points circle").count() == 600
    assert "no skill" not in text
    assert "The model has shown no skill" in open_report("noise")[1]


def test_map_hatches_unfamiliar_cells(open_report, run_directories):
    cells = gpd.read_file(run_directories["trained"] / "prediction.gpkg", layer="cells")
    cells = cells.assign(x=cells.centroid.x, y=-cells.centroid.y).sort_values(["y", "x"])
    image = decode_image(open_report("trained")[0].get_attribute("#cells-0-0", "href"))
    zoom = len(image) // cells["y"].nunique()
    pixels = image[::zoom, 1::zoom].reshape(-1, 4)
    assert ((np.ptp(pixels[:, :3], axis=1) == 0) == (cells["status"] == "unfamiliar")).all()
    assert {0x80, 0xC4} <= set(image[np.ptp(image[..., :3], axis=2) == 0][:, 0])
    familiar_predictions = cells["prediction"].where(cells["status"] != "unfamiliar").to_numpy()
    low, high = pixels[[np.nanargmin(familiar_predictions), np.nanargmax(familiar_predictions)]]
    assert low[0] > low[2]
    assert high[0] < high[2]


def test_observed_map_is_paired_with_the_held_out_map(open_report):
    page, *_ = open_report("trained")
    captions = page.locator(".figures:has(figcaption:text-matches('^Observed <')) figcaption")
    assert [text.split()[0] for text in captions.all_inner_texts()] == ["Held-out", "Observed"]


def render_report(browser, prediction, zones=None, **metrics):
    prediction = build_prediction_map(
        prediction.grid, prediction.cells, prediction.metrics | metrics
    )
    maps = [prediction if zones is None else add_summary(prediction, zones)]
    write_report(Path(), Document("report.html", "Town", []), maps, split_regions(prediction.cells))
    page = browser.new_page(offline=True, java_script_enabled=False)
    page.goto(Path("report.html").absolute().as_uri())
    return page


def test_zone_table_shows_held_out_values_and_reasons_for_blanks(browser, prediction):
    boxes = shapely.box([150_500, 0], 541_200, 151_000, 543_200)
    zones = gpd.GeoDataFrame({"name": ["West", "Coast"], "code": "1"}, geometry=boxes, crs=RD)
    text = read_text(render_report(browser, prediction, zones))
    held_out = prediction.cells.query("col < 1510 and status != 'unfamiliar'")["held_out"].mean()
    assert f"West 1 1 to 1 {held_out:.3f}" in text
    assert "Coast Mostly outside the map" in text


def test_sources_are_named_with_their_gains_and_not_as_images(browser, prediction):
    gains = {
        "buildings": {"alone": 0.5, "without": 0.2},
        "tree_cover": {"alone": 0.2, "without": 0.5},
    }
    metrics = {"inputs": [*gains], "cells": {"ok": 9, "no_features": 1}, "source_gains": gains}
    text = read_text(render_report(browser, prediction, **metrics))
    assert "An estimate from building data and tree cover for each square" in text
    assert "Building data 75% 60%" in text
    assert "Some input data missing: 1 of the cells" in text
    assert not {"images", "photos", "imagery"} & set(text.split())


def test_saved_model_report_leads_with_the_local_test(browser, prediction):
    test = prediction.metrics["cv"] | {"kendall_tau": 0.24, "bias": -0.5, "coverage": 0.4}
    calibration = {"n": 44, "before": test}
    page = render_report(
        browser, prediction, model=prediction.metrics, test=test, calibration=calibration
    )
    assert page.locator(".key-figures b").first.inner_text() == "62%"
    text = read_text(page)
    assert "it was 0.500 too low, and its 90% intervals held 40%" in text
    assert "corrected with 44 local cells" in text
    assert "unmeasured" not in text


def test_pdf_and_page_without_scripts_have_every_zone_and_a_labelled_map(browser, prediction):
    west, south = np.mgrid[150_500:153_500:300, 541_200:543_200:200].reshape(2, -1)
    names = [f"Zone{number:03}" for number in range(len(west))]
    boxes = shapely.box(west, south, west + 300, south + 200)
    zones = gpd.GeoDataFrame({"name": names, "code": names}, geometry=boxes, crs=RD)
    page = render_report(browser, prediction, zones)
    expect(page.locator(".static-maps .labels text").first).to_be_visible()
    expect(page.locator("#interactive-map")).to_be_hidden()
    with pypdfium2.PdfDocument(page.pdf()) as pdf:
        text = " ".join(pdf_page.get_textpage().get_text_bounded() for pdf_page in pdf)
    table_text = text.partition("All 100 zones")[2]
    assert [name for name in names if name not in table_text] == []


def test_map_works_by_keyboard_mouse_and_touch(open_report, run_directories, special_text):
    page, *_ = open_report("targets")
    cells = gpd.read_file(run_directories["targets"] / "won/prediction.gpkg", layer="cells")
    cell = cells.cx[150_875:150_875, 541_550:541_550].iloc[0]  # At the centre of the first zone.
    value, lower, upper = (
        f"{cell[name]:z.3f}".replace("-", "\N{MINUS SIGN}")
        for name in ("prediction", "lower", "upper")
    )
    expected = f"This cell: {value} points. 90% interval: {lower} to {upper}"
    page.get_by_label("Find a zone").fill("o'neil")
    page.keyboard.press("Enter")
    expect(page.locator("#zone-result")).to_contain_text(f"{special_text}. Zone rank")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(page.locator(".map-live-region")).to_contain_text(f"{special_text}. {expected}")
    page.get_by_label("Find a zone").focus()
    page.locator("#map-view").hover()
    expect(page.get_by_role("tooltip")).to_contain_text(f"{value} points")
    page.get_by_role("button", name=special_text).tap()
    expect(page.locator("#map-legend")).to_contain_text(f"Predicted {special_text}")
    expect(page.locator(".map-swatch").first).to_have_css("background-color", "rgb(33, 102, 172)")
    page.locator("#map-view").tap()
    expect(page.get_by_role("tooltip")).to_contain_text(f"{value}90% interval")
    expect(page.locator("#map-view .imagery")).to_be_visible()
    assert page.locator("#zone-table th *, .zone-label span *").count() == 0
    assert [violation["id"] for violation in Axe().run(page).response["violations"]] == []


def test_user_text_is_escaped_and_the_page_is_accessible(open_report, special_text):
    page, *_ = open_report("trained")
    assert page.inner_text("h1") == f"{special_text}: predicted {special_text}"
    assert page.locator("h1 *, th *, figcaption *").count() == 0
    assert [violation["id"] for violation in Axe().run(page).response["violations"]] == []


def test_map_of_another_year_has_a_caveat():
    metrics = {"synthetic": False, "skill": True, "scores_year": 2024}
    assert list_caveats(metrics | {"imagery_year": 2025}) == ["an estimate for 2025"]
    assert list_caveats(metrics | {"imagery_year": 2024}) == []
    assert list_caveats({"synthetic": False, "buildings_year": 2010}) == ["an estimate for 2010"]


def test_towns_far_apart_get_a_frame_each_at_full_resolution(prediction):
    cells = pd.concat([prediction.cells, prediction.cells.eval("col = col + 60_000")])
    extent, regions = Extent.from_cells(prediction.cells), split_regions(cells)
    assert regions == [
        extent,
        extent._replace(west=extent.west + 60_000, east=extent.east + 60_000),
    ]
    canvases = build_canvases([replace(prediction, cells=cells)], regions, [])
    first, second = (canvas.render_png(cells, prediction.style) for canvas in canvases)
    assert (first, canvases[0].stride) == (second, 1)


def test_large_map_is_downsampled_without_dropping_isolated_cells(prediction):
    cells = pd.DataFrame({"col": [1, 60_000], "row": [1, 30_000], "prediction": 0, "status": "ok"})
    (canvas,) = build_canvases([replace(prediction, cells=cells)], [Extent.from_cells(cells)], [])
    alpha = decode_image(canvas.render_png(cells, prediction.style))[..., 3]
    assert alpha.shape == (600, 1200)
    assert np.argwhere(alpha).tolist() == [[0, 1199], [599, 0]]
