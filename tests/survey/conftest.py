from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from benchmarks.survey_simulation import build_lattice, write_synthetic_photos
from tests.survey.helpers import ThreadedServer

expect.set_options(timeout=30_000)


@pytest.fixture
def table(tmp_path):
    """A table of 16 synthetic photos, 111 m apart."""
    return write_synthetic_photos(tmp_path / "photos", build_lattice(16))


@pytest.fixture
def start_survey(monkeypatch):
    """Start a `ThreadedServer` for a DataFrame of photos, or for a lattice of that many."""
    with ExitStack() as stack:

        def start(photos=16, **settings):
            server = ThreadedServer(photos, monkeypatch)
            stack.callback(server.stop)
            server.start(**settings)
            return server

        yield start


@pytest.fixture
def page_browser(browser):
    return browser


@pytest.fixture
def open_page(page_browser):
    """Open a page in a new profile. A script error or a request to another host fails the test."""
    contexts, errors = [], []

    def open_url(server, path="", **options):
        contexts.append(page_browser.new_context(**options))
        page, prefixes = contexts[-1].new_page(), (server.url, f"blob:{server.url}")
        page.on("pageerror", errors.append)
        page.on("console", lambda line: "Content Security" in line.text and errors.append(line))
        page.on("request", lambda sent: sent.url.startswith(prefixes) or errors.append(sent))
        page.goto(server.url + path)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert not errors
