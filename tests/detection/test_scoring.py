import mir_eval
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdfproj_dist.detection import scoring
from pdfproj_dist.detection.scoring import Events


def events(*rows):
    """From (recording, start, label, probability)."""
    recording, start, label, probability = np.array(rows, float).reshape(-1, 4).T
    return Events(recording.astype(int), start, start + 0.1, label.astype(int), probability)


crowded = st.lists(
    st.tuples(
        st.integers(0, 1), st.integers(0, 40).map(lambda n: n / 8), st.integers(0, 1), st.just(1)
    ),
    max_size=40,
).map(lambda rows: events(*rows))


@settings(derandomize=True, deadline=None)
@given(crowded, crowded)
def test_matching_is_as_large_as_mir_evals(found, marked):
    partners = scoring.match(found, marked, 0.25)
    expected = sum(
        len(
            mir_eval.util.match_events(
                *(
                    e.start[(e.recording == recording) & (e.label == label)]
                    for e in (marked, found)
                ),
                0.25,
            )
        )
        for recording, label in np.ndindex(2, 2)
    )
    hits, hit = found.take(partners >= 0), marked.take(partners[partners >= 0])
    assert len(hits.start) == len(set(partners) - {-1}) == expected
    assert (abs(hits.start - hit.start) <= 0.25).all()
    assert (hits.label == hit.label).all()
    assert (hits.recording == hit.recording).all()


@pytest.mark.parametrize(
    ("first", "second", "distance"),
    [("kitten", "sitting", 3), ("", "abc", 3), ("abc", "", 3), ("flaw", "lawn", 2), ("a", "a", 0)],
)
def test_edit_distance(first, second, distance):
    codes = (np.array([ord(each) for each in word], np.int64) for word in (first, second))
    assert scoring.edit_distance(*codes) == distance


def test_figures_of_a_worked_example():
    marked = events((0, 1, 0, 1), (0, 2, 1, 1), (0, 3, 0, 1), (2, 1, 0, 1))
    found = events(
        (0, 1.02, 0, 0.9), (0, 2, 0, 0.6), (1, 1, 0, 0.3), (2, 0.96, 0, 0.8), (0, 3.5, 0, 0.2)
    )
    result = scoring.score(found, marked, ["a", "b"], 0.05, 1800)
    labels = result.pop("labels")
    assert result == pytest.approx(
        {
            "found": 5,
            "marked": 4,
            "hits": 2,
            "precision": 2 / 5,
            "recall": 2 / 4,
            "f1": 4 / 9,
            "false_alarms_per_hour": 6,
            "onset_error": 0.03,
            "sequence_error": 2 / 4,
        }
    )
    assert [(each["label"], each["f1"]) for each in labels] == [("a", 0.5), ("b", 0)]


@pytest.mark.parametrize(("misplaced", "threshold"), [(100, 0.71), (1, 0.4)])
def test_the_threshold_leaves_half_of_f1_only_for_a_clear_gain(misplaced, threshold):
    marked = events(*((0, start, 0, 1) for start in range(300)))
    right = [(0, start, 0, 0.9) for start in range(200)]
    wrong = [(1, start, 0, 0.7) for start in range(misplaced)]
    assert scoring.best_threshold(events(*right, *wrong), marked, 0.05) == threshold
