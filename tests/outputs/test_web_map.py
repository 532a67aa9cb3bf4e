"""The shared map helpers, inlined in one offline file."""

from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from geoliv.outputs.web import read_map_script, read_map_stylesheet

MARKUP = "<img src=x onerror=alert(1)>"
SETUP = """(markup) => {
  const [view, legend, regionSwitch] = document.querySelectorAll("main > div");
  const regions = [
    { label: "West", bounds: [[0, 0], [1000, 1000]] },
    { label: markup, bounds: [[0, 900000], [1000, 901000]] },
  ];
  const map = GeolivMap.createMap(view, { bounds: regions[0].bounds, projected: true });
  GeolivMap.addTooltip(map, ({ lng }) => [markup, `x=${Math.round(lng / 100)}`]);
  GeolivMap.renderLegend(legend, markup, [{ colour: "rgb(1, 2, 3)", label: markup }]);
  GeolivMap.renderRegionSwitch(regionSwitch, map, regions);
}"""


def test_inlined_map_works_offline_by_keyboard_and_touch_and_escapes_text(browser):
    path = Path("map.html").absolute()
    path.write_text(
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Map</title>'
        f"<style>{read_map_stylesheet()}</style><script>{read_map_script()}</script>"
        "<main><h1>Map</h1><div></div><div></div><div></div></main>",
        encoding="utf-8",
    )
    page, requests, errors = browser.new_page(has_touch=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    page.evaluate(SETUP, MARKUP)

    page.keyboard.press("Tab")
    expect(page.locator(".map-live-region")).to_have_text(f"{MARKUP}. x=5")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".map-live-region")).to_have_text(f"{MARKUP}. x=7")
    page.get_by_role("button", name=MARKUP).tap()
    page.locator(".map-view").tap()
    expect(page.get_by_role("tooltip")).to_have_text(f"{MARKUP}x=9005")
    expect(page.locator(".map-legend")).to_have_text(MARKUP * 2)
    expect(page.locator(".map-swatch")).to_have_css("background-color", "rgb(1, 2, 3)")
    results = Axe().run(page)
    assert not results.violations_count, results.generate_report()
    assert (requests, errors, page.locator("img").count()) == ([path.as_uri()], [], 0)
