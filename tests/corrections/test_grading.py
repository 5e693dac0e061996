import pytest
from hypothesis import given
from hypothesis import strategies as st
from review_helpers import (
    HEMORRHAGE,
    MICROANEURYSM,
    make_analysis,
    make_signature,
    make_verdict_edit,
)

from funduscope.core.analysis import Quality
from funduscope.core.errors import InputError
from funduscope.core.history import EditHistory
from funduscope.core.review import replay_edits
from funduscope.core.verdict import Sign, SignMark, UngradableReason, Verdict
from funduscope.corrections import Review, apply_review, edits, grading
from funduscope.corrections.blind_reading import get_reference_verdict, record_blind_read

HEALTHY = make_analysis()
VERDICTS = st.sampled_from(
    [
        *(Verdict(grade) for grade in range(5)),
        Verdict(0, 0),
        Verdict(2, 2),
        Verdict(0, other_disease=True),
        Verdict(ungradable=True),
        Verdict(ungradable=True, other_disease=True),
    ]
)


def get_review(history):
    return replay_edits(history.edits, {}) or Review("", "")


def mark_signs(*marks, history=None):
    history = history or EditHistory(None)
    for sign, x, y in marks:
        edit = grading.toggle_mark(get_review(history), HEALTHY.findings, SignMark(sign, x, y))
        history = history.append(edit, "first")
    return history


def read_blind(history, reviewer, verdict, automatic=HEALTHY):
    review = get_review(history)
    edit = record_blind_read(review, apply_review(automatic, review), verdict)
    return history.append(edit, reviewer)


@given(
    st.lists(st.tuples(st.sampled_from(["sign", "note", "undo", "redo"]), st.sampled_from("ab")))
)
def test_signature_covers_exactly_the_signed_state_and_no_event_is_lost(actions):
    history, signed_notes = EditHistory(None), set()
    for index, (action, author) in enumerate(actions):
        previous = history
        if action == "note":
            history = history.append(edits.set_note(str(index)), author)
        elif action == "sign":
            signed_notes.add((author, get_review(history).note))
            history = history.append(make_signature({}), author)
        elif action == "undo" and history.edits:
            history = history.undo(author)
        elif action == "redo" and history.undone:
            if history.undone[-1].is_signature and history.undone[-1].by != author:
                with pytest.raises(InputError, match="own name"):
                    history.redo(author)
            else:
                history = history.redo(author)
        review = get_review(history)
        assert history.events[: len(previous.events)] == previous.events
        assert review.finished == ((review.signed_by, review.note) in signed_notes)


@pytest.mark.parametrize(
    ("marks", "expected_grade"),
    [
        ([(Sign.NEW_VESSELS, 400, 400)], 4),
        ([(Sign.VITREOUS_HEMORRHAGE, 400, 400)], 4),
        ([(Sign.IRMA, 400, 400)], 3),
        ([(Sign.VENOUS_BEADING, 400, 400), (Sign.VENOUS_BEADING, 420, 380)], 2),
        ([(Sign.VENOUS_BEADING, 400, 400), (Sign.VENOUS_BEADING, 600, 400)], 3),
        ([(Sign.LASER_SCARS, 400, 400)], 0),
    ],
)
def test_marked_sign_refers_with_its_icdr_grade(marks, expected_grade):
    screening = apply_review(HEALTHY, get_review(mark_signs(*marks))).screening
    label = marks[0][0].label
    assert (screening.referable, screening.min_grade) == (True, expected_grade)
    assert screening.evidence.startswith(f"Marked on review: {label}.")
    assert label not in screening.not_assessed


def test_grade_never_contradicts_a_mark():
    graded = EditHistory(None).append(make_verdict_edit(1), "first")
    review = get_review(mark_signs((Sign.NEW_VESSELS, 400, 400), history=graded))
    assert review.verdict.grade is None
    with pytest.raises(InputError, match="grade 4 or more, got 3"):
        grading.set_grade(review, HEALTHY.findings, 3)


def test_ungradable_image_is_referred_for_a_mark_or_another_disease():
    blurred = make_analysis(quality=Quality(False, "blurred"))
    marked = apply_review(blurred, get_review(mark_signs((Sign.VITREOUS_HEMORRHAGE, 400, 400))))
    assert (marked.screening.referable, marked.screening.min_grade) == (True, 4)
    verdict = Verdict(None, None, True, UngradableReason.MEDIA_OPACITY, other_disease=True)
    referred = apply_review(HEALTHY, Review("", "", verdict=verdict))
    assert referred.quality.reason == "judged ungradable on review: media opacity"
    assert (referred.screening.referable, referred.screening.min_grade) == (True, None)


@given(VERDICTS, VERDICTS)
def test_disagreement_needs_arbitration_and_never_clears(first, second):
    history = read_blind(read_blind(EditHistory(None), "a", first), "b", second)
    review = get_review(history)
    agrees = first == second or {first, second} == {Verdict(0), Verdict(0, 0)}
    assert review.needs_arbitration != agrees
    assert get_reference_verdict(review) == (first if agrees else None)
    outcomes = {first.referable, second.referable}
    expected = True if True in outcomes else None if None in outcomes else False
    screening = apply_review(HEALTHY, review).screening
    assert (screening and screening.referable) == expected


def test_agreeing_read_keeps_the_signature_and_cannot_be_undone():
    history = EditHistory(None).append(make_verdict_edit(2), "a").append(make_signature({}), "a")
    history = read_blind(history, "b", Verdict(2))
    assert get_review(history).signed_by == "a"
    with pytest.raises(InputError, match="cannot be undone"):
        history.undo("b")


def test_blind_read_does_not_overrule_a_signed_referral():
    automatic = make_analysis(HEMORRHAGE, MICROANEURYSM)
    signed = EditHistory(None).append(make_signature({}), "a")
    review = get_review(read_blind(signed, "b", Verdict(0), automatic))
    assert (review.needs_arbitration, review.finished) == (True, False)
    assert apply_review(automatic, review).screening.referable


def test_arbitration_needs_a_grade_and_a_signature():
    history = read_blind(read_blind(EditHistory(None), "a", Verdict(1)), "b", Verdict(2))
    with pytest.raises(InputError, match="disagree"):
        grading.sign_review(get_review(history), {})
    history = history.append(grading.set_grade(get_review(history), HEALTHY.findings, 2), "c")
    assert get_reference_verdict(get_review(history)) is None
    history = history.append(grading.sign_review(get_review(history), {}), "c")
    assert get_reference_verdict(get_review(history)) == Verdict(2)
