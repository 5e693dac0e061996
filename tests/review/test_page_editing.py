"""Correcting lesions in Chromium."""

import numpy as np
from review_helpers import FAINT_EXUDATE, HEMORRHAGE, MICROANEURYSM

from funduscope.corrections import load_reviewed, read_review


def test_keyboard_and_pointer_edits(page, read_lesions, output_directory):
    page.press("ArrowRight", "a", "4", "x")  # Faster than the server responds.
    assert read_lesions() == [("microaneurysms", True), ("soft_exudates", True)]
    page.press("Control+z")
    page.expect("#thumbnails [aria-current=true]").to_contain_text("EX")
    page.press("Control+z", "Control+y")
    assert read_lesions()[1:] == [("soft_exudates", True), ("hard_exudates", False)]

    page.press("f", "b", "2")
    page.drag((300, 600), (400, 600))
    page.press("l")
    page.drag((500, 500), (450, 460))
    page.drag((800, 500), (780, 520))
    assert read_lesions()[0] == ("hemorrhages", True)
    reviewed, _ = load_reviewed(output_directory / "images/eye.jpg")
    coordinates = [reviewed.fovea.x, reviewed.fovea.y, reviewed.disc.x, reviewed.disc.y]
    assert np.allclose(coordinates, [450, 460, 780, 520], atol=4)

    page.press("v")
    page.click_points((HEMORRHAGE.x, HEMORRHAGE.y))
    page.expect("#thumbnails [aria-current=true]").to_contain_text("SE")
    page.click("#thumbnails button:has-text('MA')")
    (centre,) = page.to_screen((MICROANEURYSM.x, MICROANEURYSM.y))
    box = page.locator("#viewer").bounding_box()
    assert np.allclose(centre, (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2), atol=2)
    page.expect("#locator").to_be_visible()


def test_erasing_and_clicking_hidden_lesions_raise_no_count(page, read_lesions):
    page.press("e", *["["] * 6)
    page.drag((596, 670), (596, 730), (604, 730), (604, 670), (520, 520))
    kinds = ["microaneurysms", "hemorrhages", "hard_exudates"]
    assert read_lesions() == [(kind, False) for kind in kinds]
    page.click("[data-action=tab-history]")
    page.expect("#tab-history section > div").to_contain_text(["Erase hemorrhage"])

    page.click("[data-action=tab-result]")
    page.locator("#min-confidence").fill("1")
    page.press("Escape", "c")
    page.click_points((FAINT_EXUDATE.x, FAINT_EXUDATE.y), (MICROANEURYSM.x + 2, MICROANEURYSM.y))
    assert read_lesions() == [(kind, kind != "hemorrhages") for kind in kinds]


def test_brush_outside_the_field_and_click_on_plain_retina_are_refused(page, output_directory):
    page.press("n", "n")
    page.expect_image("clear.jpg")
    page.press("b", "2")
    page.click_points((40, 40))
    page.expect_toast("outside the field of view")
    page.press("c")
    page.click_points((760, 480))
    page.expect_toast("Nothing dark stands out")
    assert read_review(output_directory / "images/clear.jpg") is None


def test_slider_resets_on_the_next_photograph(page, read_lesions):
    page.locator("#min-confidence").fill("1")
    page.expect("#thumbnails button").to_have_count(0)
    page.press("Escape", "n")
    page.expect_image("mild.jpg").expect("#min-confidence").to_have_value("0.5")
    page.press("k")
    assert read_lesions("mild.jpg") == [("microaneurysms", True), ("hard_exudates", True)]


def test_numpad_arrows_navigate_and_its_digits_reclassify(page, read_lesions, output_directory):
    def press_numpad(key, code):
        page.dispatch_event("body", "keydown", {"key": key, "code": code})

    page.press("ArrowRight", "ArrowRight")
    press_numpad("ArrowLeft", "Numpad4")
    page.expect("#thumbnails [aria-current=true]").to_contain_text("MA")
    press_numpad("ArrowDown", "Numpad2")
    page.expect_image("mild.jpg")
    assert read_review(output_directory / "images/eye.jpg") is None
    page.press("ArrowRight")
    press_numpad("2", "Numpad2")
    assert read_lesions("mild.jpg")[0] == ("hemorrhages", True)


def test_rare_tools(page, read_lesions):
    page.press("m")
    page.drag((500, 500), (740, 500))
    page.expect("#actions output").to_contain_text("2.0")  # Disc diameters of 120 pixels.
    page.press("q")
    page.drag((450, 450), (700, 800))
    assert read_lesions() == [("microaneurysms", False)]
    page.check("[data-toggle=rejected] input")
    page.press("d")
    page.expect("#thumbnails button").to_have_text(["MA99 %", "HE?", "HE✕", "EX✕"])
    page.click("#thumbnails [data-group=candidates]")
    page.press("a", "f", "s", "1")
    page.click_points((300, 300))
    page.expect("#screening").to_contain_text("Marked on review: new vessels.")
    assert ("hemorrhages", True) in read_lesions()
    page.click("#adjust")
    page.locator("#brightness").fill("2")
    page.expect("#image-layer").to_have_css("filter", "brightness(2) contrast(1)")
