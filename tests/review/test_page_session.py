"""The worklist, uploads, a second tab and storage failures in Chromium."""

import unicodedata

import numpy as np
from batch_helpers import read_csv_rows, wait_until
from PIL import Image


def write_upload(path, eye_file, marker):
    """Write a copy of `eye_file` that the stub pipeline accepts, distinct for each `marker`."""
    rgb = np.array(Image.open(eye_file))
    rgb[0, 0], rgb[-1, 0] = 0, marker
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(rgb).save(path, compress_level=1)
    return path


def test_end_of_the_list_returns_to_unread_rows(page):
    page.press("n")
    for image in ("mild.jpg", "clear.jpg"):
        page.expect_image(image).proceed()
    page.expect_image("eye.jpg").expect_toast("1 still to review")
    page.proceed()
    page.expect_toast("Nothing is left to review")


def test_search_ignores_accents_and_reload_keeps_the_session(clinic_page):
    page = clinic_page
    searches = {
        unicodedata.normalize("NFD", "Núñez"): "Núñez",
        "m_L": "Müller",
        "muller ": "Müller",
    }
    for text, expected in searches.items():
        page.fill("#search", text)
        page.expect("#rows .name").to_have_text([expected])
    page.press("Enter")
    page.expect_image("m_R.jpg").press(".")
    page.expect_image("m_L.jpg").select_option("#status-filter", "pending")
    page.reload()
    page.expect_image("m_L.jpg").expect("#rows .name").to_have_text(["Müller"])
    page.expect("#status-filter").to_have_value("pending")


def test_different_file_under_a_used_name_is_announced_and_opened(page, eye_file, tmp_path):
    page.drop_files(write_upload(tmp_path / "a/new.png", eye_file, 1))
    page.expect_image("uploads/new.png")
    page.drop_files(write_upload(tmp_path / "b/new.png", eye_file, 2))
    page.expect_image("uploads/new~2.png")
    page.expect("#uploads").to_contain_text("A different file is already named new.png")


def test_upload_is_assigned_and_a_failed_file_is_removed(clinic_page, eye_file, tmp_path):
    page = clinic_page
    page.drop_files(write_upload(tmp_path / "new.png", eye_file, 1))
    page.expect_image("uploads/new.png").expect("#shortcuts").to_have_text("1 without a patient")
    page.click("#visit-result button")
    page.fill("[name=patient]", "Müller")
    page.select_option("[name=eye]", "left")
    page.click("#assign-dialog .primary")
    page.expect("#fields [data-eye=left] .field").to_have_count(2)

    (tmp_path / "broken.jpg").write_text("no image")
    page.drop_files(tmp_path / "broken.jpg")
    page.click("#placeholder >> text=Remove…")
    page.click("#remove-dialog .danger")
    page.expect("#rows .name").to_have_text(["Núñez", "Müller"])
    with page.expect_download() as download:
        page.choose_from_menu("Table of photographs")
    table = download.value.path().read_text(encoding="utf-8")
    assert "uploads/new.png" in table and "broken" not in table
    page.click("#rows >> text=Müller")
    page.expect("#title").to_have_text("Müller")
    page.expect("main").to_have_attribute("aria-busy", "false")
    with page.expect_download() as download:
        page.choose_from_menu("Letter for this visit")
    assert download.value.path().read_bytes().startswith(b"%PDF")


def test_second_tab_is_never_overwritten_nor_shown_stale(serve, open_page, output_directory):
    url = serve(output_directory)
    page = open_page(url).expect_image("eye.jpg")
    is_prefetched = "performance.getEntries().some(entry => /preview.*mild/.test(entry.name))"
    wait_until(lambda: page.evaluate(is_prefetched))
    other = open_page(url).expect_image("eye.jpg")
    other.press("Shift+Digit4", "n")
    other.expect_image("mild.jpg").press("Shift+Digit3")
    other.wait_until_saved()

    page.press("Shift+Digit0")
    page.expect("#save-error").to_contain_text("changed elsewhere")
    page.click("text=Drop the edit and reload")
    page.expect_grade(4)
    page.press("n")  # It was prefetched before the other tab graded it.
    page.expect_image("mild.jpg").expect_grade(3)

    other.press("Shift+Digit1")
    other.wait_until_saved()
    page.evaluate("dispatchEvent(new Event('focus'))")
    page.expect_grade(1)


def test_storage_failures_name_their_cause_and_can_be_retried(page, output_directory, tmp_path):
    output_directory.rename(tmp_path / "away")
    page.press("Shift+Digit4", "n")
    page.expect("#save-error").to_contain_text("is not available")
    page.expect("#rows [aria-current=true] .name").to_have_text("eye.jpg")
    (tmp_path / "away").rename(output_directory)

    # A directory in a file's place blocks writing, even for root.
    lock_path, table_path = (
        output_directory / "images/eye.jpg/.review.lock",
        output_directory / "summary.csv",
    )
    table_path.unlink()
    for path in (lock_path, table_path):
        path.mkdir()
    page.click("[data-action=retry]")
    page.expect("#save-error").to_contain_text("cannot be written")
    lock_path.rmdir()
    page.click("[data-action=retry]")
    page.expect_grade(4)
    page.expect("#table-error:visible").to_contain_text("summary.csv")
    table_path.rmdir()
    page.expect("#table-error").to_be_hidden()
    assert read_csv_rows(output_directory)[1]["min_grade"] == "4"
