import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from funduscope.methods.isri.classifier import IntervalVoter, VotingClassifier
from funduscope.methods.isri.settings import CLASSES, REGIONS, VOTE_THRESHOLD
from funduscope.methods.isri.training.box_table import BoxTable
from funduscope.methods.isri.training.example_selection import select_examples
from funduscope.methods.isri.training.greedy_selection import fit_greedy_classifier
from funduscope.methods.isri.training.learning_set import LearningSet, TrainingTables
from funduscope.methods.isri.training.selection import (
    compute_class_means,
    compute_confusion_matrices,
    fit_paper_classifier,
    select_features,
)

# The diagonals in the paper's Table 5, a digit for each class.
TABLE_5 = """
ImR 55485 ImG 85845 ImB 64545 ImH 44554 ConR 45545 ConG 98954 ConB 34544 ConH 45456
EntR 44434 EntG 33445 EntB 45443 EntH 44433 EnR 45455 EnG 68846 EnB 45456 EnH 43436
HomR 43345 HomG 43855 HomB 53444 HomH 34434 CorR 54336 CorG 33445 CorB 54553 CorH 34344
VarR 43445 VarG 45347 VarB 34435 VarH 33446 LBPR 55345 LBPG 65535 LBPB 43444 LBPH 95546
FDR 45485 FDG 86855 FDB 45355 FDH 44555 LR 45486 LG 48655 LB 48685 LH 45554
"""


def create_confusion_matrix(diagonal):
    """Return a confusion matrix with ten boxes per class; errors go to the next class."""
    correct_counts = np.array([int(digit) for digit in diagonal])
    return np.diag(correct_counts) + np.roll(np.diag(10 - correct_counts), 1, axis=1)


def create_table(**features):
    features = {name: np.array(values, float) for name, values in features.items()}
    return BoxTable(features, np.arange(len(next(iter(features.values())))))


def test_the_papers_table_5_gives_its_table_6():
    tokens = TABLE_5.split()
    matrices = dict(zip(tokens[::2], map(create_confusion_matrix, tokens[1::2]), strict=True))
    selected = {region: select_features(region, matrices, None) for region in REGIONS}
    assert selected == {
        "disc": {"ImG": 0.8, "ConG": 0.9, "FDG": 0.8, "LBPH": 0.9},
        "macula": {"ConG": 0.8, "EnG": 0.8, "LG": 0.8, "LB": 0.8},
        "exudate": {"ImG": 0.8, "ConG": 0.9, "EnG": 0.8, "HomG": 0.8, "FDG": 0.8},
        "hemorrhage": {"ImR": 0.8, "FDR": 0.8, "LR": 0.8, "LB": 0.8},
    }


@pytest.mark.parametrize(("diagonal", "expected"), [("59888", {"ImG": 0.5}), ("58888", {})])
def test_a_high_trace_selects_a_feature_for_every_region(diagonal, expected):
    assert select_features("disc", {"ImG": create_confusion_matrix(diagonal)}) == expected


def test_next_best_features_complete_a_classifier_of_four():
    diagonals = {"ImR": "91111", "ImG": "72222", "ImB": "63333", "ImH": "54444", "LR": "45555"}
    matrices = {name: create_confusion_matrix(diagonal) for name, diagonal in diagonals.items()}
    assert list(select_features("disc", matrices, min_count=4)) == ["ImR", "ImG", "ImB", "ImH"]
    assert select_features("macula", matrices, min_count=4) == {"LR": 0.5, "ImH": 0.4}


def test_redundant_feature_with_lower_recall_is_dropped():
    matrices = {
        "ImR": create_confusion_matrix("85555"),
        "ImG": create_confusion_matrix("95555"),
        "ImB": create_confusion_matrix("83355"),
    }
    assert list(select_features("disc", matrices)) == ["ImG", "ImB"]


def test_vessel_density_supports_only_the_disc():
    matrices = {"ImVessel": create_confusion_matrix("99999")}
    assert [region for region in REGIONS if select_features(region, matrices)] == ["disc"]


def test_ls1_sets_means_and_intervals_and_ls2_the_weights():
    ls1 = {
        label: create_table(ImG=[10 * i, 10 * i + 2], ImR=[1, 1]) for i, label in enumerate(CLASSES)
    }
    ls2 = {label: create_table(ImG=[10 * i] * 5, ImR=[1] * 5) for i, label in enumerate(CLASSES)}
    ls2["macula"] = create_table(ImG=[9, 9, 9, 9, 29], ImR=[1] * 5)
    learning_set = LearningSet(ls1, ls2, {})
    means = compute_class_means(learning_set)
    matrices = compute_confusion_matrices(learning_set, means)
    assert means["ImG"].ravel().tolist() == [1, 11, 21, 31, 41]
    assert matrices["ImG"][1].tolist() == [0, 4, 0, 1, 0]
    classifiers = {region: fit_paper_classifier(region, learning_set) for region in REGIONS}
    assert classifiers["macula"].voters == (IntervalVoter("ImG", 0.8, (10,), (12,)),)
    assert classifiers["disc"].feature_names == ["ImG"]  # ImR is constant


def test_example_search_keeps_outliers_out_of_the_intervals():
    rng = np.random.default_rng(0)
    values = {label: rng.normal(10 * index, 1, 60) for index, label in enumerate(CLASSES)}
    values["disc"][::3] = 40  # a third of the boxes are background by mistake
    positives = {("disc", label): create_table(ImG=values[label]) for label in CLASSES}
    negatives = {"disc": create_table(ImG=rng.uniform(5, 50, 300))}
    learning_set = select_examples("disc", TrainingTables(positives, negatives, [], []), rng)
    (voter,) = fit_paper_classifier("disc", learning_set).voters
    assert -5 < voter.low[0] < -1 < 1 < voter.high[0] < 5
    for label in CLASSES:
        assert learning_set.ls1[label].box_count == learning_set.ls2[label].box_count == 10
        assert not set(learning_set.ls1[label].box_ids) & set(learning_set.ls2[label].box_ids)


def test_histogram_votes_only_if_every_bin_is_in_its_interval():
    voter = IntervalVoter("LBPH", 1, (0.1, 0.6), (0.3, 0.9))
    values = np.array([[0.1, 0.9], [0.2, 0.5], [0.4, 0.7]])
    assert voter.cast_votes({"LBPH": values}).tolist() == [True, False, False]


@given(st.sampled_from([0.1, 0.8, 0.85, 0.9, 1.0]), st.integers(0, 10))
def test_a_vote_must_exceed_seven_tenths(weight, vote_count):
    voters = tuple(IntervalVoter("ImG", weight, (index,), None) for index in range(1, 11))
    vote_fraction = VotingClassifier(voters).compute_vote_fraction({"ImG": np.array([vote_count])})
    assert (vote_fraction > VOTE_THRESHOLD).item() == (vote_count > 7)


def fit_on_gaussian_data(shift, seed=0):
    rng = np.random.default_rng(seed)

    def sample_table(count, centre):
        directions = enumerate([1, -1, 0] * 6)  # a third of the features are noise
        return create_table(
            **{f"F{i}": rng.normal(direction * centre, 1, count) for i, direction in directions}
        )

    tables = ({"exudate": sample_table(200, centre)} for centre in (shift, shift, 0))
    return fit_greedy_classifier("exudate", LearningSet(*tables)), sample_table


@pytest.mark.parametrize("seed", range(3))
def test_greedy_classifier_separates_unseen_boxes(seed):
    classifier, sample_table = fit_on_gaussian_data(4, seed)
    assert (
        classifier.compute_vote_fraction(sample_table(500, 4).features) > VOTE_THRESHOLD
    ).mean() > 0.9
    assert (
        classifier.compute_vote_fraction(sample_table(500, 0).features) > VOTE_THRESHOLD
    ).mean() < 0.03


def test_no_voter_is_selected_for_inseparable_class():
    assert fit_on_gaussian_data(0)[0].voters == ()
