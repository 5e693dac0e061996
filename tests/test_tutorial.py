"""Run the tutorial's code blocks, in order, on a cohort painted on the sample image."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from batch_helpers import read_csv_rows
from docs_helpers import ROOT, read_code_blocks
from factories import BLOOD_GAIN, EXUDATE_GAIN, paint_lesions
from PIL import Image
from report_helpers import list_files

TUTORIAL = ROOT / "docs/tutorial.md"
LESIONS = [
    ([(980, 580), (1160, 680), (1000, 780), (900, 420), (620, 980)], 16, BLOOD_GAIN),
    ([(860, 640), (882, 660), (855, 675), (910, 630), (800, 620), (822, 600)], 6, EXUDATE_GAIN),
]
GRADES = {f"P{index:03}": 2 * (index < 5) for index in range(10)}  # the fewest that calibrate
RETAKE_PATIENT = "P999"


def write_inputs(directory, retina):
    """Write the photographs, and both tables under the tutorial's own headers."""
    left_eyes = {0: retina, 2: paint_lesions(retina, LESIONS), "U": cv2.blur(retina, (81, 81))}
    visit_lines, grade_lines = (
        table.splitlines()[:1] for table in read_code_blocks(TUTORIAL, "csv")
    )
    (directory / "photographs").mkdir()
    for index, (patient, grade) in enumerate([*GRADES.items(), (RETAKE_PATIENT, "U")]):
        image = left_eyes[grade][index:]  # identical images of two patients would clear neither
        for eye, pixels in ("left", image), ("right", np.fliplr(image)):
            name = f"{patient}-{eye}.jpg"
            Image.fromarray(pixels).save(directory / "photographs" / name, quality=95)
            visit_lines.append(f"{name},{patient},2027-01-05,{eye}")
        grade_lines.append(f"{patient},{grade},{grade}")
    (directory / "visits.csv").write_text("\n".join(visit_lines))
    (directory / "grades.csv").write_text("\n".join(grade_lines))


@pytest.mark.skipif(sys.platform == "win32", reason="runs POSIX shell commands")
def test_tutorial_leads_from_photographs_to_letters(tmp_path, retina):
    write_inputs(tmp_path, retina)
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": search_path}, "text": True}
    subprocess.run(["sh", "-ec", "".join(read_code_blocks(TUTORIAL, "sh"))], check=True, **options)
    (script,) = read_code_blocks(TUTORIAL, "python")
    retakes = subprocess.check_output([sys.executable, "-c", script], **options)

    assert [line.split()[0] for line in retakes.splitlines()] == [RETAKE_PATIENT]
    rows = read_csv_rows(tmp_path / "results", "patients.csv")
    expected = {patient: "refer" if grade else "clear" for patient, grade in GRADES.items()}
    assert {row["patient"]: row["result"] for row in rows} == expected | {
        RETAKE_PATIENT: "incomplete"
    }
    assert (tmp_path / "audit/evaluation.html").is_file()
    assert len(list_files(tmp_path / "results/letters")) == 2 * len(rows)
    assert "Refer" in (tmp_path / "results/letters/P000_2027-01-05.html").read_text("utf-8")
