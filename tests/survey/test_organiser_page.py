"""The organiser's page in Chromium. Screenshots stay in each test's temporary directory."""

from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from benchmarks.survey_simulation import build_lattice
from geoliv import add_survey_photos, export_survey
from geoliv.perception.votes import read_votes
from tests.survey.helpers import DESKTOP, MARKUP, PHONE, ApiClient, check_page, wait_until


@pytest.fixture
def log_in(open_page):
    def open_overview(server, path="organiser", **options):
        page = open_page(server, path, **options)
        page.clock.install()
        page.fill("#token", server.token)
        page.keyboard.press("Enter")
        expect(page.locator("#overview")).to_be_visible()
        return page

    return open_overview


def wait_for_text(page, selector, text):
    """Skip the polling intervals until `selector` contains `text`."""

    def has_text():
        page.clock.fast_forward(5000)
        page.wait_for_timeout(200)
        return text in page.locator(selector).text_content()

    wait_until(has_text)


def sum_markers(page):
    return sum(int(text) for text in page.locator(".cluster").all_inner_texts() if text != "✓")


def test_replaced_photos_count_as_missing_and_are_located_on_the_map(start_survey, log_in):
    server = start_survey(build_lattice(60)[:40], votes_per_photo=2)
    ApiClient(server).cast_votes(50)
    page = log_in(server, **DESKTOP)
    expect(page.locator("#questions")).to_contain_text("Which place looks safer?Done.")

    # The 20 replacements are in a second city.
    table = pd.read_csv(server.table)
    new = table[:20].assign(id=lambda rows: "new " + rows["id"], lon=lambda rows: rows["lon"] - 25)
    pd.concat([new, table[20:]]).to_csv(server.table, index=False)
    add_survey_photos(server.table, server.db)
    wait_for_text(page, "#questions", "Collecting.")
    expect(page.locator("#questions")).to_contain_text("20 of 40. Votes still needed: at least 20.")
    page.get_by_role("button", name="1.0°, 30.0° (photos: 20)").click()
    expect(page.locator(".cluster").first).to_have_text("✓")
    assert sum_markers(page) == 0
    page.get_by_role("button", name="1.0°, 5.0° (photos: 20)").click()
    assert sum_markers(page) == 20
    page.locator(".cluster").first.click(force=True)
    expect(page.get_by_role("tooltip")).to_contain_text("Without votes: 1")
    expect(page.locator("#gallery")).to_have_text("new p0 0 of 2 votes")
    wait_until(
        lambda: page.locator("#gallery img").evaluate("(image) => image.naturalWidth") == 640
    )
    assert page.locator("#coverage td").all_inner_texts() == ["0", "20", "", "≥ 2", "20", ""]


def test_flagged_pairs_are_issued_again_until_the_survey_is_done(start_survey, log_in):
    server = start_survey(12)
    flagged_client = ApiClient(server)
    flagged_client.cast_votes(20, "equal")
    page = log_in(server)
    expect(page.locator("#flags")).to_have_text("The voter nearly always chose “Equal”: 20")
    expect(page.locator("#questions")).to_contain_text("Votes still needed: at least 66.")

    counts = []
    # Each voter stays below the 10 votes that the flag one_side requires.
    wait_until(lambda: counts.append(ApiClient(server).cast_votes(9)) or sum(counts) == 66)
    wait_for_text(page, "#questions", "Done.")
    assert server.read_votes("flag") == ["always_equal"] * 20 + [""] * 66


def test_survey_without_a_pair_for_its_short_photos_is_out_of_pairs(start_survey, log_in):
    server = start_survey(4, nearby_m=120)  # Only the two diagonals are far enough apart.
    assert ApiClient(server).cast_votes(9) == 2
    page = log_in(server, "organiser?lang=es")
    expect(page.locator("#questions")).to_contain_text("No quedan pares.")
    page.get_by_role("button", name="Nederlands").click()
    expect(page.locator("#questions")).to_contain_text("veiliger uit?Geen paren meer.")
    for module in ("vote_texts", "organiser_texts"):
        english, dutch, spanish = page.evaluate(f"""async () => {{
            const listKeys = (value) => typeof value !== "object" ? [] :
                Object.entries(value).map(([key, child]) => [key, listKeys(child)]);
            return Object.values((await import("./{module}.js")).TEXTS).map(listKeys);
        }}""")
        assert english == dutch == spanish


def test_scores_are_mapped_and_the_page_fits_a_phone(start_survey, log_in):
    server = start_survey(25, questions={"a": "Greener?", "b": "Busier?"}, votes_per_photo=6)
    ApiClient(server).cast_votes(140)
    page = log_in(server, **DESKTOP)
    page.get_by_role("button", name="Busier?").click()
    page.get_by_role("button", name="Scores").click()
    markers = page.locator(".cluster").evaluate_all(
        "(markers) => markers.map((m) => [m.getBoundingClientRect().top, Number(m.textContent)])"
    )
    assert len(markers) == 25
    assert pd.DataFrame(markers).corr()[0][1] < -0.7  # Higher numbers win, and lie to the north.
    check_page(page, "scores")
    page.set_viewport_size(PHONE["viewport"])
    page.get_by_role("button", name="Coverage").click()
    check_page(page, "phone")


def test_unanswered_request_times_out_and_the_last_update_stays_visible(start_survey, log_in):
    page = log_in(start_survey())
    expect(page.locator("#updated")).to_contain_text("Last updated: ")
    page.route("**/api/overview", lambda route: None, times=1)
    wait_for_text(page, "#status", "The server is not answering")
    updated = page.locator("#updated").text_content()
    expect(page.locator("#totals")).to_contain_text("Photos16")
    wait_until(lambda: page.clock.fast_forward(5000) or page.inner_text("#updated") != updated)
    expect(page.locator("#status")).to_be_empty()


def test_wrong_token_is_rejected(start_survey, open_page):
    page = open_page(start_survey(), "organiser")
    for token in ("wrong", "ongeldig €"):
        page.fill("#token", token)
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_have_text("That is not the token.")
    expect(page.locator("#overview")).to_be_hidden()


def test_markup_and_formulas_stay_text_on_the_page_and_in_the_download(start_survey, log_in):
    formula, name = "=HYPERLINK(A1)", f"@SUM(1) {MARKUP}'); DROP TABLE votes; --"
    photos = build_lattice(2).assign(id=[formula, MARKUP], lat=[1, None], lon=[30, None])
    server = start_survey(photos, questions={name: MARKUP})
    ApiClient(server).cast_votes(1)
    page = log_in(server)
    expect(page.locator("#questions h2")).to_have_text(MARKUP)
    expect(page.locator("#gallery strong")).to_have_text([formula, MARKUP])
    expect(page.locator("#unlocated")).to_contain_text("not on the map: 1")
    expect(page.locator("b, img[src=x]")).to_have_count(0)

    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(path := Path("download.csv"))
    export_survey(server.db, "votes.csv")
    assert path.read_bytes() == Path("votes.csv").read_bytes()
    (row,) = pd.read_csv(path).to_dict("records")
    assert {row["left"], row["right"], row["question"]} == {f"'{formula}", MARKUP, f"'{name}"}
    votes = read_votes(path)
    assert (set(votes.ids), votes.question) == ({formula, MARKUP}, name)
