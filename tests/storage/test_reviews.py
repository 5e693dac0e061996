import json

import pytest
from review_helpers import (
    HEMORRHAGE,
    MICROANEURYSM,
    is_always_visible,
    make_signature,
    make_verdict_edit,
    record_edits,
    store_result,
    write_fundus_image,
)

import funduscope
from funduscope.core.errors import InputError
from funduscope.core.findings import Disc
from funduscope.core.labelled_box import LabelledBox
from funduscope.core.verdict import Sign, SignMark, UngradableReason
from funduscope.corrections import (
    REVIEW_FILE,
    Review,
    Verdict,
    edits,
    grading,
    load_reviewed,
    read_review,
)
from funduscope.corrections.blind_reading import record_blind_read
from funduscope.storage.reviews import StaleRevisionError, read_boxes, read_history, write_history


@pytest.fixture(scope="module")
def source(retina, tmp_path_factory):
    return write_fundus_image(tmp_path_factory.mktemp("eye") / "eye.jpg", retina)


@pytest.fixture
def directory(source, tmp_path):
    return store_result(tmp_path, source, MICROANEURYSM, HEMORRHAGE)


def load_history(directory):
    return read_history(directory, funduscope.load(directory).provenance.content_hash)


def test_every_edit_kind_round_trips(directory):
    findings, history = funduscope.load(directory).findings, load_history(directory)
    for edit in (
        edits.reclassify_lesion(MICROANEURYSM, "hemorrhages"),
        edits.place_disc(findings, (), Disc(700.5, 480, 110)),
        edits.place_fovea(findings, (), None),
        edits.toggle_box(findings, (), LabelledBox("macula", 0, 500, 185)),
        make_verdict_edit(0, 0, other_disease=True),
        grading.toggle_mark(Review("", ""), findings, SignMark(Sign.IRMA, 400, 400)),
        grading.mark_ungradable(Review("", ""), UngradableReason.BLURRED),
        record_blind_read(
            Review("", "", verdict=Verdict(2)), funduscope.load(directory), Verdict(1)
        ),
        edits.set_note("é <b>"),
        make_signature({}),
    ):
        history = history.append(edit, "grader")
        write_history(directory, history)
    history = history.undo("other", "request")
    write_history(directory, history)
    assert load_history(directory) == history


def test_edit_records_author_and_leaves_result_unchanged(directory):
    before = (directory / "result.json").read_bytes()
    record_edits(directory, edits.reject_lesion(HEMORRHAGE))
    reviewed, review = load_reviewed(directory)
    assert (directory / "result.json").read_bytes() == before
    assert [lesion.kind for lesion in reviewed.lesions] == ["microaneurysms"]
    assert (review.by, review.at[-6:], review.finished) == ("grader", "+00:00", False)


def test_undoing_all_edits_removes_review_and_redo_restores_it(directory):
    record_edits(directory, edits.reject_lesion(HEMORRHAGE))
    write_history(directory, load_history(directory).undo("grader"))
    assert read_review(directory) is None
    write_history(directory, load_history(directory).redo("grader"))
    assert len(load_reviewed(directory)[0].lesions) == 1


def test_boxes_alone_are_not_a_review(directory):
    findings, box = funduscope.load(directory).findings, LabelledBox("disc", 800, 500, 185)
    record_edits(directory, edits.toggle_box(findings, (), box))
    assert (read_boxes(directory), read_review(directory)) == ([box], None)
    record_edits(directory, edits.toggle_box(findings, [box], box))
    assert read_boxes(directory) == []


def test_stale_revision_is_rejected(directory):
    old = load_history(directory)
    record_edits(directory, edits.reject_lesion(HEMORRHAGE))
    with pytest.raises(StaleRevisionError):
        write_history(directory, old.append(edits.reject_lesion(MICROANEURYSM), "other"))
    assert [edit.by for edit in load_history(directory).edits] == ["grader"]


def test_review_of_replaced_image_is_archived_not_applied(directory, source, retina):
    findings = funduscope.load(directory).findings
    record_edits(directory, edits.confirm_layers(findings, is_always_visible, (), ["hemorrhages"]))
    store_result(
        directory, write_fundus_image(directory / "other.jpg", retina[::-1]), MICROANEURYSM
    )
    assert read_review(directory) is None
    assert load_reviewed(directory)[1] is None
    record_edits(directory, make_verdict_edit(ungradable=True))
    store_result(directory, source, MICROANEURYSM)
    assert read_review(directory).confirmed_layers == ("hemorrhages",)
    record_edits(directory, make_signature({}))
    assert len(load_history(directory).edits) == 2


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda stored: json.dumps(stored)[:40],
        lambda stored: json.dumps(stored | {"format": 99}),
        lambda stored: json.dumps(stored | {"events": [{"type": "edit", "what": "?"}]}),
        lambda stored: json.dumps(stored | {"events": [7]}),
        lambda stored: json.dumps(stored | {"events": [{"type": "undo", "by": "", "at": ""}]}),
        lambda stored: json.dumps(stored | {"format": 1, "edits": [7], "undone": []}),
        lambda stored: json.dumps(stored).replace('"runs": [0,', '"runs": [1,'),
        lambda stored: json.dumps(stored).replace(
            '"by"', '"sets": {"verdict": {"grade": 9}}, "by"'
        ),
    ],
)
def test_unreadable_review_raises(directory, corrupt):
    record_edits(directory, edits.reject_lesion(HEMORRHAGE))
    path = directory / REVIEW_FILE
    path.write_text(corrupt(json.loads(path.read_text())))
    with pytest.raises(InputError, match=REVIEW_FILE):
        load_reviewed(directory)


@pytest.mark.parametrize(
    ("later_authors", "expected_signer"),
    [([], "first"), (["first"], "first"), (["second"], None), (["second", "first"], None)],
)
def test_format_1_signature_survives_only_its_own_authors_edits(
    directory, later_authors, expected_signer
):
    time = "2026-01-01T00:00:00+00:00"
    signature = {"what": "Mark reviewed", "sets": {"finished": True, "models": {}}}
    note = {"what": "Note", "sets": {"note": "later"}, "at": time}
    document = {
        "format": 1,
        "content_hash": load_history(directory).content_hash,
        "revision": 7,
        "edits": [signature | {"by": "first", "at": time}]
        + [note | {"by": author} for author in later_authors],
        "undone": [note | {"what": name, "by": "first"} for name in ("newest", "older")],
    }
    (directory / REVIEW_FILE).write_text(json.dumps(document))
    review, history = read_review(directory), load_history(directory)
    assert (review.signed_by, review.finished) == (expected_signer, bool(expected_signer))
    assert [edit.by for edit in history.edits] == ["first", *later_authors]
    assert history.redo("first").edits[-1].description == "older"


def test_appended_events_equal_a_full_serialization(directory, tmp_path_factory):
    record_edits(directory, edits.reject_lesion(HEMORRHAGE), edits.set_note('"events": [{é]}'))
    history = load_history(directory).undo("Kim")
    content = write_history(directory, history)
    assert content == write_history(tmp_path_factory.mktemp("empty"), history)
    assert len(load_history(directory).events) == 3


def test_reformatted_review_is_extended(directory):
    record_edits(directory, edits.set_note("first"))
    path = directory / REVIEW_FILE
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2))
    record_edits(directory, edits.set_note("second"))
    notes = [edit.review_changes["note"] for edit in load_history(directory).edits]
    assert notes == ["first", "second"]
