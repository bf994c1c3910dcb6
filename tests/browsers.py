"""One tab of Chromium or of Firefox, driven by real key presses and clicks.

Playwright drives only its own build of Firefox, and Debian has no geckodriver. So Debian's Firefox is driven
by Marionette, its own protocol: each message is a length, a colon and JSON, over a loopback socket.
"""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

from support import need

PATIENCE = 120  # seconds
KEYS = {"Enter": "\ue006", "Escape": "\ue00c", "ArrowLeft": "\ue012", "ArrowUp": "\ue013"}
KEYS |= {"ArrowRight": "\ue014", "ArrowDown": "\ue015"}
# The page draws on `hashchange` and `resize`, and both come before the second frame.
SETTLED = (
    "await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"
)
HELPERS = """
    const all = (selector, text) => [...document.querySelectorAll(selector)]
        .filter((each) => each.checkVisibility() && (text === undefined || each.textContent.includes(text)));
    const one = (selector, text) => all(selector, text)[0];
"""


class Tab:
    def ask(self, code):
        """The value of the last line of some JavaScript, which may call `one` and `all`."""
        before, _, last = code.strip().rpartition("\n")
        return self._evaluate(f"(async () => {{ {HELPERS}\n{SETTLED};\n{before}\nreturn {last} }})()")

    def open(self, path, state="", width=1400, height=700):
        self._go("about:blank")
        self._resize(width, height)
        self._go(f"{path.as_uri()}#{state}")
        deadline = time.monotonic() + PATIENCE
        while self.ask("document.body.dataset.state") != "loaded":
            assert time.monotonic() < deadline
        assert self.ask("innerWidth") == width
        self.ask("addEventListener('error', (event) => document.body.dataset.error = event.message)")

    def words(self, selector):
        return " ".join(
            self.ask(f"all({json.dumps(selector)}).map((each) => each.innerText).join(' ')").split()
        )

    def click(self, selector, text="", index=0):
        """It scrolls only if it must."""
        self._click(
            *self.ask(f"""
                const target = all({json.dumps(selector)}, {json.dumps(text)})[{index}];
                const corner = () => target.getClientRects()[0];
                const point = () => [corner().x + 8, corner().y + 8];
                const isInView = target.contains(document.elementFromPoint(...point()));
                if (!isInView) target.scrollIntoView({{block: "center"}});
                point().map(Math.round)
            """)
        )
        assert self.ask("document.body.dataset.error") is None


class Chromium(Tab):
    def __init__(self, page):
        self._evaluate, self._go, self._click = page.evaluate, page.goto, page.mouse.click
        self._resize = lambda width, height: page.set_viewport_size({"width": width, "height": height})
        self.press = page.keyboard.press


class Firefox(Tab):
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self._send("NewSession")

    def press(self, key):
        self._act("key", *({"type": each, "value": KEYS.get(key, key)} for each in ("keyDown", "keyUp")))

    def _click(self, x, y):
        presses = ({"type": each, "button": 0} for each in ("pointerDown", "pointerUp"))
        self._act("pointer", {"type": "pointerMove", "x": x, "y": y}, *presses)

    def _act(self, kind, *actions):
        self._send("PerformActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def _evaluate(self, code):
        return self._send("ExecuteScript", script=f"return {code}", args=[])["value"]

    def _go(self, url):
        self._send("Navigate", url=url)

    def _resize(self, width, height):
        frame = self._evaluate("outerHeight - innerHeight")
        self._send("SetWindowRect", width=width, height=height + frame)

    def _send(self, command, **parameters):
        text = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(text), text))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result

    def _receive(self):
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        return json.loads(self._stream.read(int(length)))


@contextmanager
def firefox(profile):
    """It works offline, in a new profile, and listens on a port that it chooses."""
    need("firefox-esr")
    preferences = {"marionette.port": 0, "toolkit.legacyUserProfileCustomizations.stylesheets": True}
    lines = (f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    (profile / "chrome").mkdir()
    # Its toolbars would keep the window wider than a phone.
    (profile / "chrome/userChrome.css").write_text(
        "#navigator-toolbox { display: none !important } :root, :root * { min-width: 0 !important }"
    )
    command = ["firefox-esr", "--headless", "--offline", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + PATIENCE
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), PATIENCE) as connection:
                yield Firefox(connection.makefile("rwb"))
        finally:
            process.terminate()
