"""Grades, signatures, blind reads and downloads over HTTP."""

import csv
import io
import json
import zipfile

from api_helpers import (
    RIGHT_FIELDS,
    Client,
)
from report_helpers import read_pdf_text

from funduscope import evaluate
from funduscope.corrections import read_review
from funduscope.review.service import Reviewer


def test_worklist_has_one_entry_for_each_visit(clinic):
    entries = clinic.get("api/worklist").json()
    assert [(entry["patient"], entry["category"], len(entry["images"])) for entry in entries] == [
        ("Núñez", "refer", 3),
        ("Müller", "routine", 2),
    ]


def test_grade_signature_and_undo_cover_the_eye(clinic, clinic_directory):
    def get_eye_row():
        return clinic.service.cohort.get_visits("Núñez")[0].eyes["right"].row

    clinic.edit(*RIGHT_FIELDS, action="grade", value=1)
    clinic.edit(*RIGHT_FIELDS, action="sign")
    assert (get_eye_row()["result"], get_eye_row()["signed_by"]) == ("clear", "login")
    assert read_review(clinic_directory / "images/n_L.jpg") is None
    clinic.edit(*reversed(RIGHT_FIELDS), action="undo")
    clinic.edit(RIGHT_FIELDS[0], action="note", text="only here")
    clinic.edit(*RIGHT_FIELDS, action="undo")  # The note, and nothing of the other field.
    reviews = [read_review(clinic_directory / "images" / image) for image in RIGHT_FIELDS]
    assert [(item.verdict.grade, item.finished, item.note) for item in reviews] == [
        (1, False, "")
    ] * 2


def test_graded_field_without_the_macula_does_not_clear_an_eye(clinic):
    clinic.edit("m_R.jpg", action="fovea", position=None)
    clinic.edit("m_R.jpg", action="grade", value=0)
    assert clinic.get_visit("m_R.jpg")["entry"]["category"] == "retake"
    clinic.edit("m_R.jpg", action="edema", value=0)  # The reviewer vouches for the macula.
    assert clinic.get_visit("m_R.jpg")["entry"]["category"] == "routine"


def test_sign_on_an_ungradable_image_refers_the_patient(clinic):
    clinic.edit("m_R.jpg", action="ungradable_reason", value="media_opacity")
    clinic.edit("m_R.jpg", action="mark", sign="vitreous_hemorrhage", x=500, y=500)
    assert clinic.get_visit("m_R.jpg")["entry"]["category"] == "refer_urgent"


def test_blind_mode_sends_no_result_until_the_reader_has_graded(create_service, clinic_directory):
    service = create_service(clinic_directory)
    Client(service, "first").edit(RIGHT_FIELDS[0], action="note", text="secret")
    blind = Client(service, "second", is_always_blind=True)
    responses = [blind.get("api/worklist").json(), blind.get_visit(RIGHT_FIELDS[0])]
    for word in ("hemorrhage", "refer", "routine", "secret", "first"):
        assert word not in json.dumps(responses).lower()
    assert [entry["patient"] for entry in responses[0]] == ["Müller", "Núñez"]
    assert blind.post_edit(blind.get_photograph("n_L.jpg"), action="sign").status_code == 400
    assert blind.get("api/download/summary").status_code == 400
    revealed = blind.edit(*RIGHT_FIELDS, action="read", grade=2)
    assert (revealed["review"]["note"], len(revealed["lesions"])) == ("secret", 3)
    assert blind.get_photograph("n_L.jpg")["is_masked"]
    assert blind.post_edit(revealed, action="read", grade=0).status_code == 400


def test_blind_grades_hold_agreed_and_arbitrated_reads(client, output_directory):
    def download_grades():
        text = client.get("api/download/grades").content.decode("utf-8-sig")
        return {row["image"]: row["grade"] for row in csv.DictReader(io.StringIO(text))}

    for reviewer, grade in (("a", 1), ("b", 3)):
        query = {"reviewer": reviewer, "blind": True}
        client.edit("eye.jpg", query=query, action="read", grade=grade)
        client.edit("clear.jpg", query=query, action="read", grade=0)
    entries = client.get("api/worklist").json()
    assert [entry["images"] for entry in entries if entry["needs_arbitration"]] == [["eye.jpg"]]
    assert download_grades() == {"clear.jpg": "0"}
    archive = zipfile.ZipFile(io.BytesIO(client.get("api/download/dataset").content))
    assert len(archive.read("dataset/labels.csv").splitlines()) == 2  # The header, and clear.jpg.
    client.edit("eye.jpg", action="grade", value=2)
    client.edit("eye.jpg", action="sign")
    assert download_grades() == {"clear.jpg": "0", "eye.jpg": "2"}
    client.edit("mild.jpg", query=query, action="read", ungradable=True)
    download_grades()
    evaluation = evaluate(output_directory, labels=output_directory / "blind-grades.csv")
    counts = evaluation["levels"]["photograph"]["counts"]
    assert (counts["referable"]["referred"], counts["not_referable"]["cleared"]) == (1, 1)


def test_downloads_include_the_latest_edit(clinic):
    clinic.edit("m_R.jpg", action="grade", value=4)
    for kind in ("summary", "eyes", "patients"):
        assert "Grade 4 given on review" in clinic.get(f"api/download/{kind}").text
    archive = zipfile.ZipFile(io.BytesIO(clinic.get("api/download/dataset").content))
    assert "patient_1" in archive.read("dataset/labels.csv").decode()
    assert not any("key" in name for name in archive.namelist())


def test_report_and_letter_name_the_signer(clinic):
    clinic.edit("m_R.jpg", "m_L.jpg", query={"reviewer": "Kim"}, action="sign")
    for kind in ("report", "letter"):
        content = clinic.get(f"api/download/{kind}", params={"image": "m_R.jpg"}).content
        assert "Kim" in read_pdf_text(content)


def test_reviewer_name_survives_a_restart(create_service, output_directory):
    Client(create_service(output_directory), None).post("api/reviewer", params={"reviewer": "Kim"})
    restarted = create_service(output_directory)
    assert Client(restarted, None).get("api/config").json()["reviewer"] == "Kim"
    assert Client(restarted, "given").get("api/config").json()["reviewer"] == "given"


def test_worklist_is_cached_until_the_cohort_changes(clinic):
    entries = clinic.service.get_worklist(Reviewer("Kim"))
    assert clinic.service.get_worklist(Reviewer("Lee")) is entries
    assert all(entry["is_masked"] for entry in clinic.service.get_worklist(Reviewer("Kim", True)))
    assert clinic.service.get_worklist(Reviewer("Kim"))[0]["patient"] == "Núñez"
    clinic.edit("m_L.jpg", action="grade", value=4)
    assert clinic.service.get_worklist(Reviewer("Kim"))[0]["patient"] == "Müller"
