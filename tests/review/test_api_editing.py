"""Edits over HTTP: validation, conflicts and storage failures."""

import errno
import shutil
from pathlib import Path

import pytest
from api_helpers import (
    RIGHT_FIELDS,
    Client,
    get_lesion_key,
    read_row,
)
from batch_helpers import wait_until
from review_helpers import HEMORRHAGE, MICROANEURYSM, record_edits, store_result

from funduscope.core.errors import InputError
from funduscope.corrections import edits, read_review
from funduscope.review import service as service_module
from funduscope.review import state, table_writer


def test_edit_updates_screening_worklist_and_table(client, output_directory):
    before = client.get_photograph()
    after = client.edit("eye.jpg", action="reject", lesion=get_lesion_key(before, "hemorrhages"))
    assert (before["screening"]["referable"], after["screening"]["referable"]) == (True, False)
    assert (after["result"]["status"], after["automatic"]["tone"]) == ("begun", "refer")
    assert client.get_visit("eye.jpg")["entry"] in client.get("api/worklist").json()
    client.edit("eye.jpg", query={"reviewer": "Kim"}, action="sign")
    wait_until(lambda: read_row(output_directory, "eye.jpg")["signed_by"] == "Kim")
    row = read_row(output_directory, "eye.jpg")
    assert (row["referable"], row["hemorrhages_count"]) == ("False", "0")
    assert (
        row["signed_at"]
        == row["reviewed_at"]
        == read_review(output_directory / "images/eye.jpg").at
    )


def test_stale_version_is_rejected_even_after_undo(client):
    original = client.get_photograph()
    client.edit("eye.jpg", action="grade", value=4)
    assert client.post_edit(original, action="grade", value=0).status_code == 409
    assert client.get_photograph()["screening"]["min_grade"] == 4
    client.edit("eye.jpg", action="undo")
    assert client.post_edit(original, action="grade", value=0).status_code == 409


def test_version_from_before_reanalysis_is_rejected(client, output_directory):
    photograph, cohort = client.get_photograph("clear.jpg"), client.service.cohort
    source = cohort.get_source_path("clear.jpg")
    store_result(cohort.get_result_directory("clear.jpg"), source, HEMORRHAGE)
    assert client.post_edit(photograph, action="confirm", layers=["hemorrhages"]).status_code == 409
    assert len(client.get_photograph("clear.jpg")["lesions"]) == 1


def test_changed_permissions_are_no_conflict(client, output_directory):
    photograph = client.get_photograph()
    for mode in (0o400, 0o600):
        (output_directory / "images/eye.jpg/result.json").chmod(mode)
    assert client.post_edit(photograph, action="sign").status_code == 200


def test_stale_row_is_repaired_on_open(client, output_directory):
    record_edits(output_directory / "images/eye.jpg", edits.reject_lesion(MICROANEURYSM))
    assert client.get_visit("eye.jpg")["entry"]["status"] == "begun"
    assert client.service.cohort.get_row("eye.jpg")["microaneurysms_count"] == 0


def test_rows_of_format_1_get_their_reviewer(create_service, tmp_path):
    fixtures = shutil.copytree(Path(__file__).parents[1] / "fixtures/v1", tmp_path / "v1")
    Client(create_service(fixtures / "cohort")).get("api/worklist")
    wait_until(lambda: read_row(fixtures / "cohort", "0001_OS.jpg").get("signed_by") == "grader")


def test_full_disk_is_reported_and_a_retry_completes_the_eye(clinic, clinic_directory, monkeypatch):
    write_history = state.write_history

    def fail_on_second_field(directory, history):
        if directory.name == RIGHT_FIELDS[1]:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_history(directory, history)

    fields = [clinic.get_photograph(image) for image in RIGHT_FIELDS]
    with monkeypatch.context() as patch:
        patch.setattr(state, "write_history", fail_on_second_field)
        response = clinic.post_edit(fields, id="same", action="grade", value=4)
    assert response.status_code == 507
    assert "No space left on device" in response.json()["detail"]
    visit = clinic.post_edit(fields, id="same", action="grade", value=4).json()
    assert [len(item["history"]) for item in visit["photographs"]] == [1, 1, 0]
    wait_until(lambda: read_row(clinic_directory, RIGHT_FIELDS[1])["min_grade"] == "4")


def test_row_catches_up_after_a_failed_update_and_a_restart(
    client, create_service, output_directory, monkeypatch
):
    def fail(*arguments):
        raise InputError("database or disk is full")

    with monkeypatch.context() as patch:
        for module in (service_module, table_writer):
            patch.setattr(module, "refresh_row", fail)
        visit = client.post_edit(client.get_photograph(), action="grade", value=4).json()
        assert "disk is full" in visit["table_error"]
        with pytest.raises(InputError, match="disk is full"):
            client.service.close()
    create_service(output_directory)
    wait_until(lambda: read_row(output_directory, "eye.jpg")["min_grade"] == "4")


def test_locked_summary_is_reported_and_catches_up_without_another_edit(
    client, output_directory, monkeypatch
):
    replace_file = Path.replace

    def fail_on_summary(path, target):  # As on Windows, while a spreadsheet has it open.
        if Path(target).name == "summary.csv":
            raise PermissionError(errno.EACCES, "Permission denied", str(target))
        return replace_file(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_on_summary)
        client.edit("eye.jpg", action="grade", value=4)
        wait_until(lambda: "summary.csv" in (client.get("api/tables").json()["error"] or ""))
        assert read_row(output_directory, "eye.jpg")["min_grade"] == "2"
    wait_until(lambda: client.get("api/tables").json() == {"is_pending": False, "error": None})
    assert read_row(output_directory, "eye.jpg")["min_grade"] == "4"


@pytest.mark.parametrize(
    "command",
    [
        {"action": "grade", "value": 5},
        {"action": "reject", "lesion": "gone"},
        {"action": "reject_layer", "layer": "soft_exudates"},
        {"action": "click", "kind": "disc", "x": 1, "y": 1},
        {"action": "fovea", "position": {"x": float("nan"), "y": 1}},
        {"action": "fovea", "position": {"x": 20, "y": 20}},
        {"action": "disc", "position": {"x": 500, "y": 500, "diameter_px": 9000}},
        {"action": "brush", "kind": "hemorrhages", "points": [], "radius": 3},
        {"action": "brush", "kind": "hemorrhages", "points": [[-90, -90]], "radius": 3},
        {"action": "mark", "sign": "new_vessels", "x": 20, "y": 20},
        {
            "action": "confirm",
            "layers": ["hemorrhages"],
            "visibility": {"hidden_layers": ["hemorrhages"]},
        },
        {"action": "read", "grade": 1},
        {"action": "unknown"},
    ],
)
def test_invalid_edit_returns_message_and_is_not_stored(client, output_directory, command):
    response = client.post_edit(client.get_photograph(), **command)
    assert (response.status_code, type(response.json()["detail"])) == (400, str)
    assert not (output_directory / "images/eye.jpg/review.json").exists()


def test_rejected_lesions_are_listed_and_can_be_restored(client):
    corners = [[700, 800], [450, 450]]
    hidden = {"min_confidence": 0.9}
    photograph = client.edit("eye.jpg", action="reject_region", corners=corners, visibility=hidden)
    assert [lesion["kind"] for lesion in photograph["rejected"]] == ["hemorrhages"]
    photograph = client.edit("eye.jpg", action="reject_layer", layer="microaneurysms")
    assert [lesion["kind"] for lesion in photograph["lesions"]] == ["hard_exudates"]
    photograph = client.edit("eye.jpg", action="accept", lesion=photograph["rejected"][1]["key"])
    assert [lesion["kind"] for lesion in photograph["rejected"]] == ["microaneurysms"]
    assert photograph["screening"]["referable"]


def test_click_accepts_a_candidate(client):
    (candidate,) = client.get_photograph("clear.jpg")["candidates"]
    photograph = client.edit("clear.jpg", action="click", kind="hemorrhages", x=302, y=501)
    assert [lesion["key"] for lesion in photograph["lesions"]] == [candidate["key"]]
    assert (photograph["candidates"], photograph["screening"]["referable"]) == ([], True)
