"""The part of Playwright's API that the voting tests use, for a stock Firefox over WebDriver BiDi.

Playwright's own moz-firefox channel sends emulation commands that Firefox ESR does not implement.
"""

import json
import subprocess
from base64 import b64decode
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from websockets.sync.client import connect

from tests.survey.helpers import DESKTOP, wait_until

KEY_CODES = {"ArrowLeft": "\ue012", "ArrowRight": "\ue014", "ArrowDown": "\ue015"}


@contextmanager
def launch_firefox(executable, profile):
    # Without name resolution, Firefox's background services cannot reach any host.
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')
    command = [executable, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    address_file = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: address_file.exists() and address_file.stat().st_size)
            url = "ws://{ws_host}:{ws_port}/session".format(**json.loads(address_file.read_text()))
            with connect(url, proxy=None, max_size=None, ping_interval=None) as connection:
                yield Browser(connection)
        finally:
            process.terminate()


class Browser:
    def __init__(self, connection):
        self._connection, self._ids, self.script_errors = connection, count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])

    def send(self, method, **params):
        request_id = next(self._ids)
        self._connection.send(json.dumps({"id": request_id, "method": method, "params": params}))
        while (message := json.loads(self._connection.recv(timeout=120))).get("id") != request_id:
            if message["params"]["type"] == "javascript" and message["params"]["level"] == "error":
                self.script_errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def new_context(self, viewport=DESKTOP["viewport"], locale=None, has_touch=False):
        return Context(self, viewport, locale)


class Context:
    def __init__(self, browser, viewport, locale):
        self.browser, self.viewport = browser, viewport
        self.id = browser.send("browser.createUserContext")["userContext"]
        if locale:
            browser.send("emulation.setLocaleOverride", locale=locale, userContexts=[self.id])

    def new_page(self):
        tab = self.browser.send("browsingContext.create", type="tab", userContext=self.id)
        return Page(self, tab["context"])

    def close(self):
        self.browser.send("browser.removeUserContext", userContext=self.id)
        errors, self.browser.script_errors = self.browser.script_errors, []
        assert not errors


class Page:
    def __init__(self, context, page_id):
        self.context, self._id, self.viewport_size = context, page_id, context.viewport
        self.keyboard = SimpleNamespace(press=self._press_key)
        self._send("browsingContext.setViewport", viewport=context.viewport)

    def on(self, event, listener):
        """Ignore listeners: `Context.close` checks for script errors."""

    def goto(self, url):
        self._send("browsingContext.navigate", url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", wait="complete")

    def bring_to_front(self):
        self._send("browsingContext.activate")

    def screenshot(self, path, full_page):
        Path(path).write_bytes(b64decode(self._send("browsingContext.captureScreenshot")["data"]))

    def evaluate(self, function, arg=None):
        call = f"({function})({json.dumps(arg)})"
        expression = f"(async () => JSON.stringify((await {call}) ?? null))()"
        options = {"target": {"context": self._id}, "awaitPromise": True}
        response = self.context.browser.send("script.evaluate", expression=expression, **options)
        assert response["type"] == "success", response
        return json.loads(response["result"]["value"])

    def wait_for_function(self, function, arg=None):
        wait_until(lambda: self.evaluate(function, arg))

    def click(self, selector):
        locate = """(selector) => {
            const element = document.querySelector(selector);
            if (!element?.checkVisibility() || element.ariaDisabled === "true") return null;
            element.scrollIntoView({ block: "nearest" });
            const { x, y, width, height } = element.getBoundingClientRect();
            return { x: Math.round(x + width / 2), y: Math.round(y + height / 2) };
        }"""
        self.wait_for_function(locate, selector)
        move = {"type": "pointerMove", **self.evaluate(locate, selector)}
        buttons = [{"type": action, "button": 0} for action in ("pointerDown", "pointerUp")]
        self._perform_actions("pointer", [move, *buttons])

    tap = click

    def _press_key(self, key):
        value = KEY_CODES.get(key, key)
        self._perform_actions("key", [{"type": t, "value": value} for t in ("keyDown", "keyUp")])

    def _perform_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", actions=[source])

    def _send(self, method, **params):
        return self.context.browser.send(method, context=self._id, **params)
