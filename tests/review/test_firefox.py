"""The main path in Firefox. Playwright needs a patched build, so this speaks WebDriver BiDi."""

import itertools
import json
import shutil
import subprocess

import pytest
from batch_helpers import wait_until
from review_helpers import MISSED_HEMORRHAGE_CENTRE
from websockets.sync.client import connect

from funduscope.corrections import load_reviewed

ENTER, SHIFT = "\ue006", "\ue008"  # WebDriver's key codes


class Firefox:
    def __init__(self, connection):
        self.errors = []
        self._connection, self._ids = connection, itertools.count()
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self._connection.send(
            json.dumps({"id": next(self._ids), "method": method, "params": params})
        )
        while (message := json.loads(self._connection.recv(120)))["type"] == "event":
            if message["params"]["type"] == "javascript":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def evaluate(self, expression):
        target, expression = {"context": self.context}, f"JSON.stringify({expression} ?? null)"
        result = self.send(
            "script.evaluate", expression=expression, target=target, awaitPromise=False
        )
        return json.loads(result["result"]["value"])

    def wait_for(self, selector):
        wait_until(lambda: self.errors or self.evaluate(f"!!document.querySelector({selector!r})"))
        assert not self.errors

    def press(self, *keys):
        """Press `keys` together."""
        actions = [{"type": "keyDown", "value": key} for key in keys]
        actions += [{"type": "keyUp", "value": key} for key in reversed(keys)]
        self._perform("key", actions)

    def click_image_point(self, x, y):
        box = self.evaluate("viewer.getBoundingClientRect()")
        left, top, right, _ = map(float, self.evaluate("viewer.dataset.bounds").split(","))
        scale = box["width"] / (right - left)
        position = {
            "x": round(box["x"] + (x - left) * scale),
            "y": round(box["y"] + (y - top) * scale),
        }
        clicks = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", **position}, *clicks])

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])


@pytest.fixture
def firefox(tmp_path):
    if not (executable := shutil.which("firefox")):
        pytest.skip("firefox is not on the PATH")
    (profile := tmp_path / "profile").mkdir()
    command = [executable, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            address_path = profile / "WebDriverBiDiServer.json"
            wait_until(lambda: address_path.exists() and address_path.stat().st_size)
            port = json.loads(address_path.read_bytes())["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as connection:
                yield Firefox(connection)
        finally:
            process.terminate()


def test_correct_grade_and_sign_an_eye(firefox, serve, clinic_directory):
    viewport = {"width": 1024, "height": 650}
    firefox.send("browsingContext.setViewport", context=firefox.context, viewport=viewport)
    url = serve(clinic_directory)
    firefox.send("browsingContext.navigate", context=firefox.context, url=url, wait="complete")
    firefox.wait_for("#viewer[data-image='n_R1.jpg']")
    assert firefox.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [
        1024,
        650,
    ]
    firefox.press("c")
    firefox.press("2")
    firefox.click_image_point(*MISSED_HEMORRHAGE_CENTRE)
    firefox.wait_for("#viewer[data-version^='1 ']")
    for image in ("n_R2.jpg", "n_L.jpg"):
        firefox.press(SHIFT, "3")
        firefox.press(ENTER)
        firefox.wait_for(f"#viewer[data-image='{image}']")
    analysis, review = load_reviewed(clinic_directory / "images/n_R1.jpg")
    assert len(analysis.findings.get_lesions("hemorrhages")) == 2
    assert (review.verdict.grade, review.signed_by) == (3, "grader")
