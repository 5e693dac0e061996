"""The page in Chromium, against `funduscope review` in a subprocess."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from batch_helpers import read_csv_rows, run_command, start_command
from review_helpers import MISSED_HEMORRHAGE_CENTRE

from funduscope import load
from funduscope.datasets.labelled import read_labelled_directory
from funduscope.methods.isri.settings import CLASSES


@pytest.fixture
def start_server():
    """A function that starts `funduscope review` and returns its process and URL."""
    processes = []

    def start_server(directory):
        processes.append(start_command("review", directory, "--no-browser"))
        line = processes[-1].stdout.readline()
        assert "http://127.0.0.1:" in line, line + processes[-1].stdout.read()
        return processes[-1], line.split()[-1]

    yield start_server
    for process in processes:
        if process.poll() is None:
            process.kill()
        process.communicate()


def mark_boxes(page):
    """Twenty of each class. The photograph has one disc and few lesions, so boxes overlap."""
    offsets = [(7 * column, 7 * row) for column in range(-2, 3) for row in range(-2, 2)]
    centres = ((160, 455), (500, 493), (190, 440), MISSED_HEMORRHAGE_CENTRE, (700, 560))
    page.evaluate("import('./edits.js').then(module => window.queueEdit = module.queueEdit)")
    page.press("t")
    for key, (label, (x, y)) in enumerate(zip(CLASSES, centres, strict=True), 1):
        page.press(str(key))
        page.click_points((x + 3, y + 3))
        boxes = [{"label": label, "x": x + dx, "y": y + dy, "size": 46} for dx, dy in offsets[1:]]
        page.evaluate("boxes => boxes.forEach(box => queueEdit({action: 'box', box}))", boxes)
    page.wait_until_saved()


def test_upload_correct_restart_train_and_export(start_server, open_page, eye_file, tmp_path):
    directory, image = tmp_path / "new", "uploads/clinic/eye.jpg"
    (tmp_path / "clinic").mkdir()
    shutil.copy(eye_file, tmp_path / "clinic")
    (tmp_path / "notes.txt").write_text("no image")
    server, url = start_server(directory)
    page = open_page(url)
    page.expect("#placeholder h2").to_have_text("Drop fundus photographs here")
    page.set_reviewer("Kim")
    page.drop_files(tmp_path / "clinic", tmp_path / "notes.txt")
    page.expect_image(image)
    page.expect("#uploads").to_contain_text("notes.txt: Unsupported file type")
    assert server.children(), "the analysis must run in a worker"

    page.press("c", "2")
    page.click_points(MISSED_HEMORRHAGE_CENTRE)
    page.expect("#screening h2").to_have_text("ReferableWith corrections")
    page.click("[data-layer=hemorrhages] .confirm")
    page.press("Shift+Digit3")
    page.fill("#note", "<b>seen</b>")
    page.press("Escape")
    page.proceed()
    page.expect("#progress-text").to_have_text("1 of 1 reviewed")
    mark_boxes(page)

    server.kill()
    server.wait()
    page.press("u")
    page.expect("#save-error").to_contain_text("Not saved. The server does not respond")
    server, url = start_server(directory)
    page = open_page(url).expect_image(image)
    page.expect("#reviewer").to_have_value("Kim")
    page.expect("#note").to_have_value("<b>seen</b>")
    page.expect_grade(3)

    page.press("t")
    page.expect("#tab-teach .count").to_have_text(["20 / 20"] * 5)
    page.click("#train")
    page.expect("#tab-teach table").to_have_count(2)  # The features, and the findings.
    page.expect("#tab-teach code").to_contain_text("new-isri --method isri")

    if sys.platform != "win32":
        server.send_signal(signal.SIGINT)
        assert server.wait() == 0
    (row,) = read_csv_rows(directory)
    assert (row["min_grade"], row["referable"], row["signed_by"]) == ("3", "True", "Kim")
    status, output = run_command("export", directory, "--format", "dataset")
    assert status == 0, output
    (sample,) = read_labelled_directory(directory / "dataset")
    assert (list(sample.masks), sample.grade, len(sample.boxes)) == (["hemorrhages"], 3, 100)
    x, y = MISSED_HEMORRHAGE_CENTRE
    window = np.s_[y - 20 : y + 20, x - 20 : x + 20]
    labelled = sample.read_mask("hemorrhages", (1000, 1000))[window]
    # The clicked region is merged with the network's detection.
    clicked = labelled & ~load(directory / "images" / image).masks["hemorrhages"][window]
    assert labelled.sum() > 100 and clicked.sum() < 400


def test_server_starts_without_importing_numba():
    code = "import sys, funduscope.review.server; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
