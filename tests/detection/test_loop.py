import numpy as np
import pytest

from pdfproj_dist.detection.loop import BACKGROUND, Decoder, Loop
from pdfproj_dist.hmm.viterbi import Arcs


@pytest.mark.parametrize(
    ("again", "spans"),
    [(10, [(50, 100)]), (35, [(50, 100)]), (45, [(50, 95), (95, 100)])],
    ids=["early", "past the middle", "past the spacing"],
)
def test_a_second_entry_within_the_spacing_gives_no_second_event(again, spans):
    arcs = Arcs.of(3, (0, [0, 1], 0.5), (1, 2, 1.0), (2, [0, 1, 2], 1 / 3))
    label, entry = np.array([BACKGROUND, 0, 0]), np.array([False, True, False])
    loop = Loop(arcs, label, entry, beam=40.0, lag=10, stride=4, longest=100, spacing=40)
    path = np.repeat([0, 2, 0], [49, 50, 200])
    path[[49, 49 + again]] = 1
    found = Decoder(loop, 1).push(10 * np.eye(5, dtype=np.float32)[path], True)
    assert found[["start", "end"]].tolist() == spans
