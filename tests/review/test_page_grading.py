"""Grading, signing and blind reads in Chromium."""

import json

from batch_helpers import wait_until
from browser_helpers import SMALLEST_WINDOW
from review_helpers import MISSED_HEMORRHAGE_CENTRE

from funduscope.batch.editing import assign_image
from funduscope.cohort import Cohort
from funduscope.corrections import read_review


def list_signed(directory):
    return [row["image"] for row in Cohort(directory).iter_rows() if row["review_finished"]]


def test_edit_reopens_a_signed_review_and_undo_is_recorded(page, output_directory):
    directory = output_directory / "images/eye.jpg"
    page.press("Shift+Digit2", "Enter")
    page.expect_image("mild.jpg")
    page.set_reviewer("second")
    page.press("p")  # Enter has left the name field.
    page.expect("#screening").to_contain_text("Signed by grader")
    page.fill("#note", "doubtful")
    page.press("Escape")
    page.expect("#screening h2 small").to_have_text("With corrections")
    assert (read_review(directory).finished, read_review(directory).signed_by) == (False, None)

    page.press("Control+z", "Control+z", "Control+z", "Shift+Digit3")
    page.expect_grade(3)
    page.click("[data-action=tab-history]")
    page.expect("#tab-history").to_contain_text("Undo: Sign (by grader)second")
    events = json.loads((directory / "review.json").read_bytes())["events"]
    assert [(event.get("what", event["type"]), event["by"]) for event in events] == [
        *[("Grade 2", "grader"), ("Sign", "grader"), ("Note", "second")],
        *[("undo", "second")] * 3,
        ("Grade 3", "second"),
    ]


def test_laterality_mismatch_is_displayed(serve, open_page, clinic_directory):
    assign_image(Cohort(clinic_directory), "n_R1.jpg", "Other", eye="left")
    page = open_page(serve(clinic_directory)).expect_image("n_R1.jpg")
    page.expect("#subtitle").to_contain_text("Left eye · the picture shows the other eye")


def test_enter_twice_signs_nothing_unseen(page, output_directory):
    page.freeze_clock()
    page.proceed()
    page.press("Enter")  # While the signature is being saved.
    page.expect_image("mild.jpg")
    page.press("Enter")
    page.expect_toast("Not signed")
    for text in ("no such name", "mild"):
        page.evaluate("clock.offset += 2000")
        page.fill("#search", text)
        page.press("Enter", "Enter")
        page.expect_image("mild.jpg")
    page.wait_until_saved()
    assert list_signed(output_directory) == ["eye.jpg"]


def test_repeated_input_withdraws_no_grade(page):
    page.dblclick("[data-action=grade-3]")
    page.dblclick("[data-action=other-disease]")
    page.press("Shift+Digit3", "u", "u")
    page.wait_until_saved()
    page.expect_grade(3)
    page.expect("[data-action=other-disease]").to_have_attribute("aria-pressed", "true")
    page.click("#withdraw")
    page.expect_grade(None)
    page.press("u")
    page.select_option("#ungradable-reason", "blurred")
    page.expect("#rows [aria-current=true]").to_contain_text("ungradable on review: blurred")


def test_eye_is_signed_after_all_its_fields_were_shown(clinic_page, clinic_directory):
    page = clinic_page
    sizes = page.evaluate(
        """() => [document.body.scrollWidth, document.body.scrollHeight,
          ...["h1", "#actions", "#tools"].map(selector => document.querySelector(selector))
            .map(e => Math.max(e.scrollWidth - e.clientWidth, e.scrollHeight - e.clientHeight))]"""
    )
    assert sizes == [*SMALLEST_WINDOW.values(), 0, 0, 0]
    page.press("o")
    page.expect("#viewer").to_be_hidden()
    page.expect("#fields [data-eye=right] canvas:visible").to_have_count(2)
    page.press("o", "c", "2")
    page.click_points(MISSED_HEMORRHAGE_CENTRE)
    page.expect("[data-layer=hemorrhages] .count").to_have_text("2")
    page.press("Shift+Digit3", "Enter")
    page.expect_image("n_R2.jpg").expect_grade(3)
    assert list_signed(clinic_directory) == []
    page.expect("#proceed").to_contain_text("Sign right eye")
    page.proceed()
    page.expect_image("n_L.jpg").expect_grade(None)
    assert list_signed(clinic_directory) == ["n_R1.jpg", "n_R2.jpg"]
    page.proceed()
    page.expect_image("m_R.jpg").expect("#progress-text").to_have_text("1 of 2 reviewed")


def test_grade_does_not_clear_a_referable_field_that_was_not_shown(clinic_page):
    page = clinic_page
    page.press(".")
    page.expect_image("n_R2.jpg").reload()  # Forgets that the first field was shown.
    page.expect_image("n_R2.jpg").press("Shift+Digit0")
    page.expect_grade(0)
    page.expect("#visit-result b").to_have_text("Refer")
    page.press("Enter")
    page.expect_image("n_R1.jpg").expect("#screening").to_contain_text("until you give it again")
    page.press("Shift+Digit0")
    page.expect("#visit-result b").to_have_text("Routine screening")


def test_blind_second_read_is_arbitrated(page, output_directory):
    page.press("Shift+Digit1", "Enter")
    page.expect_image("mild.jpg")
    page.set_reviewer("second")
    page.choose_from_menu("Enter blind mode")
    page.expect("#rows .name").to_have_text(["clear.jpg", "eye.jpg", "mild.jpg"])
    page.click("#rows >> text=eye.jpg")
    page.expect_image("eye.jpg").expect_grade(None)
    page.expect("#screening h2").to_have_text("Blind read")
    page.press("Shift+Digit3", "Enter")
    page.expect("#reads").to_contain_text("grader: grade 1second, blind: grade 3")

    page.choose_from_menu("Leave blind mode")
    page.click("#shortcuts >> text=1 to arbitrate")
    page.set_reviewer("senior")
    page.expect_image("eye.jpg").proceed()
    page.expect_toast("The graders disagree")
    page.press("Shift+Digit2", "Enter")
    wait_until(lambda: read_review(output_directory / "images/eye.jpg").signed_by == "senior")
