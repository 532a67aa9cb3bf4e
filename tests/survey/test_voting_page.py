"""The voting page in Chromium and Firefox. Screenshots stay in each test's temporary directory."""

import asyncio
import os
import shutil
import sqlite3

import numpy as np
import pytest
from PIL import Image

from benchmarks.survey_simulation import build_lattice
from geoliv import export_survey
from geoliv.survey.service import SurveyService
from tests.survey.firefox import launch_firefox
from tests.survey.helpers import DESKTOP, MARKUP, PHONE, ApiClient, check_page

QUESTIONS = {"a": "Question A?", "b": "Question B?"}


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def page_browser(request, tmp_path_factory):
    if request.param == "chromium":
        yield request.getfixturevalue("browser")
        return
    if not (executable := shutil.which("firefox-esr")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("firefox-esr is missing")
    with launch_firefox(executable, tmp_path_factory.mktemp("firefox")) as firefox:
        yield firefox


@pytest.fixture
def start_voting(open_page):
    def start(server, **options):
        page = open_page(server, **options)
        page.click("#start")
        expect_ballot(page, 0)
        return page

    return start


def expect_ballot(page, count):
    """Wait until the page accepts the vote that follows `count` votes of the round."""
    page.wait_for_function(
        """(count) => document.querySelector("#ballot:not([hidden])[aria-busy=false]")
        && document.querySelector("#progress").value === count""",
        arg=count,
    )


def expect_text(page, selector, text):
    """Wait until a visible element that matches `selector` contains `text`."""
    page.wait_for_function(
        """([selector, text]) => [...document.querySelectorAll(selector)]
        .some((element) => element.checkVisibility() && element.textContent.includes(text))""",
        arg=[selector, text],
    )


def press_key(page, key, expected_count):
    page.keyboard.press(key)
    expect_ballot(page, expected_count)


def read_displayed_colours(page):
    """Return the background colours of both photos, which identify synthetic images."""
    return page.evaluate("""() => [...document.querySelectorAll("#pair img")].map((image) => {
        const context = new OffscreenCanvas(1, 1).getContext("2d");
        context.drawImage(image, 0, 0);
        return [...context.getImageData(0, 0, 1, 1).data.slice(0, 3)];
    })""")


def patch_method(monkeypatch, name, before=None, after=None):
    """Await `before()` and `after()` around each call of an asynchronous service method."""
    method = getattr(SurveyService, name)

    async def call(*arguments):
        if before:
            await before()
        result = await method(*arguments)
        if after:
            await after()
        return result

    monkeypatch.setattr(SurveyService, name, call)


@pytest.mark.parametrize("device", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_round_by_pointer_and_keyboard(start_survey, open_page, device):
    credits = {"author": "Synthetic", "licence": "CC0", "link": "https://example.org/"}
    server = start_survey(build_lattice(7).assign(**credits), votes_per_round=3)
    page = open_page(server, **device)
    click = page.tap if device is PHONE else page.click
    expect_text(page, "#consent", "no IP address")
    check_page(page, "welcome")
    click("#start")
    expect_ballot(page, 0)
    expect_text(page, "h1", "Which place looks safer?")
    expect_text(page, "#left-credit", "Photo: Synthetic, CC0 source")
    assert (
        page.evaluate("() => document.documentElement.scrollHeight") == device["viewport"]["height"]
    )
    frame = page.evaluate("() => document.querySelector('#left').getBoundingClientRect().toJSON()")
    assert min(frame["width"], frame["height"] * 4 / 3) >= (290 if device is PHONE else 600)
    check_page(page, "ballot")

    colours = read_displayed_colours(page)
    click("#right")
    expect_ballot(page, 1)
    click("#undo")
    expect_ballot(page, 0)
    assert read_displayed_colours(page) == colours
    click("#left")
    expect_ballot(page, 1)
    press_key(page, "ArrowDown", 2)
    page.keyboard.press("ArrowRight")
    expect_text(page, "h1", "Thank you! This round is over.")
    expect_text(page, "#count", "3 of 3")
    check_page(page, "round_end")
    page.keyboard.press("ArrowLeft")
    click("#next-round")
    expect_ballot(page, 0)

    votes = export_survey(server.db)
    assert votes["winner"].tolist() == ["left", "equal", "right"]
    paths = (f"photos/{votes[side][0][1:]}.jpg" for side in ("left", "right"))
    np.testing.assert_allclose(colours, [Image.open(p).getpixel((0, 0)) for p in paths], atol=3)


def test_question_added_by_a_restart_is_displayed_before_it_gets_votes(start_survey, start_voting):
    server = start_survey(questions=QUESTIONS, votes_per_round=2)
    ApiClient(server).cast_votes(2)
    page = start_voting(server)
    server.start(questions=QUESTIONS | {"c": "Question C?"}, votes_per_round=2)
    press_key(page, "ArrowLeft", 1)
    page.keyboard.press("ArrowLeft")
    expect_text(page, "#next-question", "Question C?")
    page.click("#next-round")
    expect_ballot(page, 0)
    expect_text(page, "#question", "Question C?")
    press_key(page, "ArrowLeft", 1)
    assert server.read_votes("question") == [*"abaac"]


def test_vote_on_a_replaced_wording_is_not_counted(start_survey, start_voting):
    server = start_survey(questions={"a": "Safer?"})
    page = start_voting(server)
    server.start(questions={"a": "Less safe?"})
    page.keyboard.press("ArrowLeft")
    expect_text(page, "#status", "your last vote was not counted")
    expect_text(page, "#next-question", "Less safe?")
    assert server.read_votes("winner") == []


def test_round_count_and_undo_survive_a_reload(start_survey, start_voting):
    server = start_survey(questions=QUESTIONS)
    page = start_voting(server)
    press_key(page, "ArrowLeft", 1)
    colours = read_displayed_colours(page)
    press_key(page, "ArrowLeft", 2)
    page.reload()
    expect_ballot(page, 2)
    expect_text(page, "#question", "Question A?")
    press_key(page, "u", 1)
    assert read_displayed_colours(page) == colours
    assert server.read_votes("question") == ["a"]


def test_two_tabs_share_one_round(start_survey, start_voting):
    server = start_survey(questions=QUESTIONS)
    first = start_voting(server)
    (second := first.context.new_page()).goto(server.url)
    expect_ballot(second, 0)
    press_key(second, "ArrowLeft", 1)
    first.bring_to_front()
    expect_ballot(first, 1)
    press_key(first, "ArrowRight", 2)
    assert server.read_votes("question") == ["a", "a"]


def test_second_key_press_cannot_vote_on_an_unseen_pair(start_survey, start_voting):
    server = start_survey()
    page = start_voting(server)
    # Timers in the page keep the intervals exact on a busy machine.
    page.evaluate("""async () => {
        const options = { key: "ArrowLeft" };
        const press = () => document.dispatchEvent(new KeyboardEvent("keydown", options));
        const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
        const button = document.querySelector("#left");
        const displayed = new Promise((resolve) => {
            const observer = new MutationObserver(() => button.querySelector("img") && resolve());
            observer.observe(button, { childList: true });
        });
        press();
        await Promise.all([null, displayed].map(async (start) => {
            await start;
            await sleep(120);
            press();
        }));
    }""")
    expect_ballot(page, 1)
    assert server.read_votes("winner") == ["left"]


def test_arrow_down_scrolls_a_scrollable_page_and_does_not_vote(start_survey, start_voting):
    server = start_survey()
    page = start_voting(server, viewport={"width": 700, "height": 200})
    page.evaluate("() => scrollTo(0, 0)")
    page.keyboard.press("ArrowDown")
    page.wait_for_function("() => scrollY > 0")
    press_key(page, "ArrowRight", 1)
    press_key(page, "=", 2)
    assert server.read_votes("winner") == ["right", "equal"]


def test_undo_during_a_slow_vote_undoes_it(start_survey, start_voting, monkeypatch):
    patch_method(monkeypatch, "record_vote", before=lambda: asyncio.sleep(0.6))
    server = start_survey()
    page = start_voting(server)
    colours = read_displayed_colours(page)
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("u")
    expect_text(page, "#status", "Your last vote is undone.")
    expect_ballot(page, 0)
    assert read_displayed_colours(page) == colours
    assert server.read_votes("winner") == []


def test_vote_cast_during_an_outage_survives_a_reload(start_survey, start_voting):
    server = start_survey()
    page = start_voting(server)
    server.stop()
    page.keyboard.press("ArrowRight")
    expect_text(page, "#status", "Waiting for the server")
    page.goto("about:blank")
    server.start()
    page.goto(server.url)
    expect_ballot(page, 1)
    assert server.read_votes("winner") == ["right"]


def test_retry_after_a_failed_response_counts_once(start_survey, start_voting, monkeypatch):
    errors = [sqlite3.OperationalError("injected after the commit")]

    async def fail_once():
        if errors:
            raise errors.pop()

    patch_method(monkeypatch, "record_vote", after=fail_once)
    server = start_survey()
    press_key(start_voting(server), "ArrowLeft", 1)
    assert (errors, server.read_votes("winner")) == ([], ["left"])


def test_last_pair_survives_a_reload_and_then_the_survey_is_finished(
    start_survey, start_voting, open_page
):
    server = start_survey(6)
    ApiClient(server).cast_votes(13)
    page = start_voting(server)
    press_key(page, "ArrowLeft", 1)
    page.reload()
    expect_ballot(page, 1)
    page.keyboard.press("ArrowLeft")
    expect_text(page, "h1", "Thank you! Your answers are saved.")
    check_page(page, "finished")
    assert server.read_votes("flag") == [""] * 15

    page.evaluate("() => localStorage.clear()")
    page.reload()
    expect_text(page, "h1", "Thank you for your interest!")
    assert not page.evaluate("() => document.querySelector('#start').checkVisibility()")


def test_displayed_pair_is_not_issued_again_after_a_restart(start_survey, start_voting):
    server = start_survey(6)
    ApiClient(server).cast_votes(13)
    page = start_voting(server)
    page.wait_for_function(  # Both photos of the last pair are preloaded.
        "() => performance.getEntries().filter(({ name }) => name.includes('/images/')).length == 4"
    )
    server.start()
    press_key(page, "ArrowLeft", 1)
    page.keyboard.press("ArrowLeft")
    expect_text(page, "#finished", "no more photos")
    assert server.read_votes("flag") == [""] * 15


def test_language_survives_a_reload_and_leaves_the_keys_working(start_survey, open_page):
    server = start_survey()
    page = open_page(server, locale="es-CO", **PHONE)
    expect_text(page, "#start", "Acepto, empezar")
    page.goto(server.url + "?lang=NL")
    expect_text(page, "#start", "Akkoord, beginnen")
    page.click("#start")
    expect_ballot(page, 0)
    expect_text(page, "#question", "Welke plek ziet er veiliger uit?")
    page.click("#languages [lang=en]")
    press_key(page, "ArrowLeft", 1)
    for navigate in (page.reload, lambda: page.goto(server.url)):
        navigate()
        expect_text(page, "#question", "Which place looks safer?")
    assert page.evaluate("() => document.documentElement.lang") == "en"


def test_key_of_another_survey_requires_new_consent(start_survey, open_page):
    page = open_page(start_survey())
    stored = '{"voterKey": "from.another"}'
    page.evaluate("(stored) => localStorage.setItem('geoliv:/:voter', stored)", stored)
    page.reload()
    page.click("#start")
    expect_ballot(page, 0)


def test_markup_stays_text(start_survey, open_page):
    photos = build_lattice(2).assign(author=MARKUP, link="javascript:alert(1)")
    page = open_page(start_survey(photos, questions={MARKUP: MARKUP}, consent=MARKUP))
    expect_text(page, "#consent", MARKUP)
    page.click("#start")
    expect_text(page, "#question", MARKUP)
    expect_text(page, "#left-credit", f"Photo: {MARKUP}")
    assert page.evaluate("() => document.querySelectorAll('b, a, img[src=x]').length") == 0
