import subprocess
import sys

import pytest
from PIL import Image
from playwright.sync_api import expect

from funduscope.clinical.aggregation import aggregate_visit
from funduscope.core.notice import RESEARCH_NOTICE
from funduscope.report.index import update_index_links, write_index


@pytest.fixture
def open_index(browser, tmp_path):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on(
        "request", lambda request: request.url.startswith("file:") or errors.append(request.url)
    )

    def write_and_open(rows, visits=(), unassigned_rows=()):
        write_index(tmp_path, iter(rows), iter(visits), iter(unassigned_rows))
        page.goto((tmp_path / "index.html").as_uri())
        return page

    yield write_and_open
    page.close()
    assert not errors


def make_row(image, referable=False, **columns):
    return {"image": image, "status": "ok", "referable": referable, **columns}


def get_image_names(page):
    return page.locator("#rows bdi").all_text_contents()


ROWS = [
    make_row("clear", min_grade=0, hemorrhages_count=0, reviewed=True, review_finished=True),
    make_row("partial", None),
    make_row("failed", None, status="error", reason="Cut off"),
    make_row("blurred", None, status="ungradable", hemorrhages_count=0),
    make_row(
        "moderate", True, min_grade=2, dme_risk=0, referable_probability=0.99, hemorrhages_count=10
    ),
    make_row(
        "edema", True, min_grade=2, dme_risk=2, referable_probability=0.7, hemorrhages_count=9
    ),
]


def test_rows_are_sorted_by_urgency_with_unassessed_before_clear(open_index):
    page = open_index(ROWS)
    assert get_image_names(page) == ["edema", "moderate", "blurred", "failed", "partial", "clear"]
    assert page.locator("#counts strong").all_text_contents() == list("62111011")
    expect(page.locator("#rows tr").last).to_contain_text("Reviewed")
    expect(page.locator("#rows tr").nth(2)).not_to_contain_text("0")
    expect(page.locator("footer")).to_contain_text(RESEARCH_NOTICE)


def test_worklist_sorts_numerically_and_filters(open_index):
    page = open_index(ROWS)
    page.get_by_role("button", name="rhages").click()
    assert get_image_names(page)[:3] == ["moderate", "edema", "clear"]
    page.get_by_role("button", name="rhages").click()
    assert get_image_names(page)[:3] == ["clear", "edema", "moderate"]
    page.get_by_role("searchbox").fill("CUT")
    assert get_image_names(page) == ["failed"]
    page.get_by_role("searchbox").fill("")
    page.get_by_role("button", name="2 Referable").click()
    assert get_image_names(page) == ["edema", "moderate"]


def test_special_characters_in_names_are_escaped_in_text_and_urls(open_index, tmp_path):
    special_name, markup = "a b/#1 100% $data 眼.jpg", "</script><b>bold</b><!--"
    (directory := tmp_path / "images" / special_name).mkdir(parents=True)
    Image.new("RGB", (7, 7)).save(directory / "overlay.jpg")
    page = open_index([make_row(special_name), make_row(markup, reason=markup)])
    assert get_image_names(page) == [special_name, markup]
    expect(page.locator("#rows b")).to_have_count(0)
    expect(page.locator("#rows img").first).to_have_js_property("naturalWidth", 7)


def test_large_cohort_is_paginated(open_index):
    page = open_index(make_row(f"{index:06}", index == 99_999) for index in range(100_000))
    assert (len(get_image_names(page)), get_image_names(page)[0]) == (50, "099999")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#shown")).to_have_text("51–100 of 100,000")


def test_empty_cohort_renders(open_index):
    expect(open_index([]).locator("#shown")).to_have_text("None")


def test_index_module_imports_no_scientific_library():
    code = "import sys, funduscope.report.index; print({'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def make_visit(patient, visit=None, **right_eye):
    rows = [
        make_row(
            f"{patient}{visit or ''}_{side}", patient=patient, eye=side, min_grade=0, dme_risk=0
        )
        for side in ("right", "left")
    ]
    rows[0] |= right_eye
    return aggregate_visit(patient, visit, rows)


VISITS = [
    make_visit("10"),
    make_visit("100", referable=True, min_grade=2, evidence="3 hemorrhages."),
    make_visit("Núñez", status="ungradable", referable=None),
    make_visit("P4", "2026", status="missing", referable=None),
    make_visit("P4", "2027", referable=True, min_grade=2, dme_risk=2),
]
VISIT_ROWS = [
    row
    for visit in VISITS
    for eye in visit.eyes.values()
    for row in eye.images
    if row["status"] != "missing"
]


def test_grouped_cohort_opens_on_patients_most_urgent_first(open_index):
    page = open_index(VISIT_ROWS, VISITS)
    assert get_image_names(page) == ["P4", "100", "Núñez", "P4", "10"]
    assert page.locator("#rows .tag").all_text_contents() == [
        *("Refer urgently", "Refer", "Photograph again"),
        *("Supply missing photographs", "Routine screening"),
    ]
    rows = page.locator("#rows tr")
    expect(rows.nth(1)).to_contain_text("right eye: 3 hemorrhages.")
    assert rows.nth(1).locator("figcaption").all_text_contents() == ["Referable", "Not referable"]
    expect(rows.nth(3)).to_contain_text("Has a later visit")
    expect(page.locator("#unassigned")).to_be_hidden()
    page.get_by_role("button", name="Photographs", exact=True).click()
    expect(page.locator("#shown")).to_have_text("1–9 of 9")


@pytest.mark.parametrize(("query", "expected"), [("10 ", ["10", "100"]), ("nunez", ["Núñez"])])
def test_patients_are_found_by_id(open_index, query, expected):
    page = open_index(VISIT_ROWS, VISITS)
    page.get_by_role("searchbox").fill(query)
    assert get_image_names(page) == expected


def test_unassigned_images_are_announced(open_index):
    unassigned_rows = [make_row("upload", True), make_row("unread", None, status="pending")]
    page = open_index([*VISIT_ROWS, unassigned_rows[0]], VISITS, unassigned_rows)
    expect(page.get_by_role("alert")).to_contain_text("without a patient: 2 (1 referable)")
    page.get_by_role("button", name="Show them").click()
    assert get_image_names(page) == ["upload", "unread"]


def test_links_open_and_back_restores_the_filtered_list(open_index, tmp_path):
    for name in ("letters/100.html", "reports/100_right.html", "images/100_right/overlay.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    Image.new("RGB", (7, 7)).save(tmp_path / name)
    page = open_index(VISIT_ROWS, VISITS)
    page.get_by_role("combobox").select_option(label="Refer")
    for index, name in enumerate(["overlay.jpg", "reports/100_right.html", "letters/100.html"]):
        expect(page.locator("#rows a")).to_have_count(3)  # the left eye has no overlay
        page.locator("#rows a").nth(index).click()
        page.wait_for_url(f"**/{name}")
        page.go_back()
        expect(page.get_by_role("combobox")).to_have_value("Refer")
        assert get_image_names(page) == ["100"]


def test_updating_the_links_equals_writing_the_page_again(tmp_path):
    path = tmp_path / "index.html"
    assert not update_index_links(tmp_path)
    write_index(tmp_path, VISIT_ROWS, VISITS)
    (tmp_path / "letters").mkdir()
    (tmp_path / "letters/100.pdf").touch()
    assert update_index_links(tmp_path)
    content = path.read_bytes()
    write_index(tmp_path, VISIT_ROWS, VISITS)
    assert b"letters/100.pdf" in content and content == path.read_bytes()
    path.write_bytes(content[:-20])
    assert not update_index_links(tmp_path)
