"""Adding and removing photographs over HTTP."""

from cohort_helpers import run_stub, write_manifest, write_stub_image

from funduscope.cohort import Cohort
from funduscope.review import security


def test_missing_photograph_is_shown_as_a_gap_and_can_be_removed(uploader, tmp_path):
    manifest = write_manifest(tmp_path / "manifest.csv", "gone_R.png,A,right", "a_L.png,A,left")
    directory = uploader.service.cohort.output_directory
    run_stub(write_stub_image(tmp_path / "a_L.png"), directory, manifest=manifest)
    assert "never supplied" in uploader.get_photograph("gone_R.png", patient="A")["error"]
    uploader.post("api/remove", json={"image": "gone_R.png", "patient": "A"})
    assert uploader.get("api/worklist").json()[0]["images"] == ["a_L.png"]


def test_uploads_do_not_overwrite_and_duplicates_are_reused(uploader, tmp_path):
    content = write_stub_image(tmp_path / "eye.png").read_bytes()
    first, truncated, copy = (
        uploader.upload(name, content).json()
        for name, content in (("a/x.png", content), ("a/x.png", content[:900]), ("y.png", content))
    )
    assert first == {"image": "uploads/a/x.png", "notice": None}
    assert (
        truncated["notice"]
        == "A different file is already named a/x.png. This one is uploads/a/x~2.png."
    )
    assert copy["notice"] == "y.png is already in the cohort, as uploads/a/x.png."
    assert not (tmp_path / "new/uploads/y.png").exists()
    assert uploader.get_visit(truncated["image"])["entry"]["status"] == "failed"


def test_upload_restores_an_absent_source_with_its_review(uploader, tmp_path):
    path = write_stub_image(tmp_path / "old.png")
    run_stub(path, tmp_path / "new")
    uploader.edit("old.png", action="note", text="kept")
    content, query = path.read_bytes(), {"image": "old.png", "mode": "colour"}
    path.unlink()
    assert uploader.get("api/preview", params=query).status_code == 400
    assert uploader.upload("found.png", content).json()["image"] == "old.png"
    assert uploader.get("api/preview", params=query).status_code == 200
    assert uploader.get_photograph("old.png")["review"]["note"] == "kept"


def test_upload_uses_the_pixel_size_of_the_last_run(uploader, tmp_path):
    run_stub(write_stub_image(tmp_path / "old.png"), tmp_path / "new", {"pixel_size_mm": 0.01})
    uploader.upload("x.png", write_stub_image(tmp_path / "x.png").read_bytes())
    assert Cohort(tmp_path / "new").get_row("uploads/x.png")["pixel_size_mm"] == 0.01


def test_rejected_upload_leaves_no_file(client, output_directory, monkeypatch):
    monkeypatch.setattr(security, "MAX_UPLOAD_BYTES", 100)
    for name, content, status in (
        ("large.jpg", bytes(101), 413),
        ("endless.jpg", iter([bytes(10)]), 411),
        ("../outside.jpg", b"x", 400),
        ("notes.txt", b"x", 400),
    ):
        assert client.upload(name, content).status_code == status
        assert not list(output_directory.parent.rglob(name.removeprefix("../")))
