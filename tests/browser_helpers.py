"""A page object for browser tests of the review page."""

import re

from playwright.sync_api import expect

SMALLEST_WINDOW = {"width": 1024, "height": 650}
TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)

# The page ignores Enter for a second after a photograph appears. Tests skip that second.
_CLOCK_SCRIPT = """
const now = performance.now.bind(performance);
window.clock = { offset: 0, frozenAt: null };
performance.now = () => (clock.frozenAt ?? now()) + clock.offset;
"""


class ReviewPage:
    """One tab. Points are in image pixels. Other attributes are those of Playwright's page."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        page.add_init_script(_CLOCK_SCRIPT)
        page.goto(url)

    def __getattr__(self, name):
        return getattr(self.page, name)

    def expect(self, selector):
        return expect(self.page.locator(selector))

    def expect_image(self, image):
        self.expect("#viewer").to_have_attribute("data-image", image)
        self.expect("main").to_have_attribute("aria-busy", "false")
        return self

    def expect_toast(self, text):
        self.expect("#toast").to_contain_text(text)

    def expect_grade(self, grade):
        self.expect("#grades [aria-pressed=true]").to_have_text(
            [] if grade is None else [str(grade)]
        )

    def wait_until_saved(self):
        self.expect("#save-state").to_have_text(re.compile("^(All edits saved)?$"))

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def proceed(self):
        """Press Enter, after looking at the photograph for long enough."""
        self.page.evaluate("clock.offset += 2000")
        self.press("Enter")

    def set_reviewer(self, name):
        self.page.fill("#reviewer", name)
        with self.page.expect_response("**/api/reviewer?*"):
            self.press("Enter")

    def freeze_clock(self):
        """Make later key presses immediate, however slow the machine is."""
        self.page.evaluate("clock.frozenAt = performance.now() - clock.offset")

    def to_screen(self, *points):
        self.page.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        viewer = self.page.locator("#viewer")
        left, top, right, _ = map(float, viewer.get_attribute("data-bounds").split(","))
        box = viewer.bounding_box()
        scale = box["width"] / (right - left)
        return [(box["x"] + (x - left) * scale, box["y"] + (y - top) * scale) for x, y in points]

    def click_points(self, *points):
        for point in self.to_screen(*points):
            self.page.mouse.click(*point)

    def drag(self, *points):
        first, *others = self.to_screen(*points)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in others:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    def drop_files(self, *paths):
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            event = {"type": kind, "x": 600, "y": 400, "data": data}
            session.send("Input.dispatchDragEvent", event)

    def choose_from_menu(self, text):
        self.page.click("#more")
        self.page.locator("#menu").get_by_text(text).click()
