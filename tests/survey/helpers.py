"""A quickly restartable server, an API client, and checks of rendered pages."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import uvicorn
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Page

from benchmarks.survey_simulation import (
    UNLIMITED,
    build_lattice,
    parse_photo_numbers,
    write_synthetic_photos,
)
from geoliv import export_survey, serve_survey

PHONE = {"viewport": {"width": 375, "height": 553}, "has_touch": True}
DESKTOP = {"viewport": {"width": 1280, "height": 720}}
MARKUP = "<img src=x onerror=alert(1)></script><b>&amp;"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "The condition was still false after 60 s."
        time.sleep(0.02)


class ThreadedServer:
    """`serve_survey` on a thread, which starts much faster than a process and keeps its port."""

    def __init__(self, photos, monkeypatch):
        photos = build_lattice(photos) if isinstance(photos, int) else photos
        self.table, self.db = write_synthetic_photos(Path("photos"), photos), Path("db").absolute()
        self.port, self._server, self._future = 0, None, None
        run = uvicorn.Server.run

        def record_and_run(server, sockets):
            self._server, self.port = server, sockets[0].getsockname()[1]
            run(server, sockets)

        monkeypatch.setattr(uvicorn.Server, "run", record_and_run)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    @property
    def token(self):
        return Path(f"{self.db}.token").read_text().strip()

    def start(self, reword=False, **settings):
        """Start or restart with `settings`."""
        self.stop()
        (path := Path("settings.yaml")).write_text(json.dumps(UNLIMITED | settings))
        options = {"port": self.port, "settings": path, "reword": reword}
        future = ThreadPoolExecutor(1).submit(serve_survey, self.table, self.db, **options)
        wait_until(lambda: future.done() or (self._server and self._server.started))
        if future.done():
            future.result()
        self._future = future

    def stop(self):
        if self._future:
            self._server.should_exit = True
            self._future.result()
        self._server = self._future = None

    def read_votes(self, column):
        return export_survey(self.db)[column].tolist()


class ApiClient(httpx2.Client):
    def __init__(self, server, key=None, address=None):
        headers = {"x-forwarded-for": address} if address else {}
        super().__init__(
            base_url=server.url, headers=headers, timeout=60, verify=False, trust_env=False
        )
        self.key = key or self.post("api/voters").json()["key"]
        self.headers["authorization"] = f"Bearer {self.key}"

    def fetch_pair(self, displayed=None):
        body = {"ticket": displayed["ticket"]} if displayed else {}
        return self.post("api/pairs", json=body).json()["pair"]

    def post_vote(self, ticket, winner="left"):
        return self.post("api/votes", json={"ticket": ticket, "winner": winner})

    def post_undo(self, ticket):
        return self.post("api/undo", json={"ticket": ticket})

    def cast_votes(self, count, winner=None):
        """Vote up to `count` times, by default for the higher photo number. Return the count."""
        for index in range(count):
            if not (pair := self.fetch_pair()):
                return index
            left, right = parse_photo_numbers(pair)
            response = self.post_vote(pair["ticket"], winner or ["right", "left"][left > right])
            response.raise_for_status()
        return count


def check_page(page, name):
    """Save the screenshot `name`.png, and check accessibility and horizontal overflow."""
    page.screenshot(path=f"{name}.png", full_page=True)
    assert (
        page.evaluate("() => document.documentElement.scrollWidth") <= page.viewport_size["width"]
    )
    if isinstance(page, Page):
        results = Axe().run(page)
        assert not results.violations_count, results.generate_report()
