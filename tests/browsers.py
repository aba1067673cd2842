"""Chromium and Firefox behind one small interface, both with the dark theme. A test skips if its browser is absent."""

import base64
import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

NAMES = ["chromium", "firefox"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]} on PATH")


class Chromium:
    def __init__(self, page):
        self.page, self.evaluate, self.back, self.pdf = page, page.evaluate, page.go_back, page.pdf

    def open(self, address, width=1280):
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.goto(address)

    def type(self, selector, keys):
        self.page.locator(selector).press_sequentially(keys)

    def press_right(self, selector):
        self.page.press(selector, "ArrowRight")


class Firefox:
    """By its Marionette protocol, since Playwright drives only its own build of Firefox."""

    def __init__(self, stream):
        self.stream = stream
        self._read()
        self.send("NewSession", capabilities={})

    def _read(self):
        length = b"".join(iter(lambda: self.stream.read(1).strip(b":"), b""))
        return json.loads(self.stream.read(int(length)))

    def send(self, command, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self.stream.write(b"%d:%b" % (len(message), message))
        self.stream.flush()
        *_, error, result = self._read()
        assert error is None, error
        return result and result.get("value")

    def open(self, address, width=1280):
        """A window is never narrower than about 500 pixels."""
        self.send("SetWindowRect", width=width, height=800)
        self.send("Navigate", url=address)

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return ({expression})", args=[])

    def back(self):
        self.send("Back")

    def type(self, selector, keys):
        (element,) = self.send("FindElement", using="css selector", value=selector).values()
        self.send("ElementSendKeys", id=element, text=keys)

    def press_right(self, selector):
        self.evaluate(f"document.querySelector('{selector}').focus()")
        presses = [{"type": kind, "value": "\ue014"} for kind in ("keyDown", "keyUp")]
        self.send("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": presses}])

    def pdf(self):
        return base64.b64decode(self.send("Print"))


def wait_for(look, seconds=60):
    """The first thing that `look` finds."""
    end = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < end, "it did not come"
        time.sleep(0.1)
    return found


@contextmanager
def launched(name, profile):
    if name == "chromium":
        from playwright.sync_api import sync_playwright

        path = program("chromium", "chromium-browser")
        with sync_playwright() as playwright:
            yield Chromium(playwright.chromium.launch(executable_path=path, args=QUIET).new_page(color_scheme="dark"))
        return
    settings = {
        "marionette.port": 0,
        "network.dns.disabled": True,
        "layout.css.prefers-color-scheme.content-override": 0,
    }
    (profile / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in settings.items()))
    command, port = [program("firefox-esr", "firefox"), "--headless", "--marionette"], profile / "MarionetteActivePort"
    with subprocess.Popen([*command, "--profile", profile], stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT) as run:
        try:
            address = "127.0.0.1", int(wait_for(lambda: port.exists() and port.read_text()))
            with socket.create_connection(address, 120) as connection, connection.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            run.terminate()
