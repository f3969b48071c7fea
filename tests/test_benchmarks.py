"""The benchmarks run at toy size. Their figures are not judged here."""

import re

import pytest

from benchmarks import accuracy, engines, speed

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def test_accuracy(small_set, client):
    table = accuracy.as_markdown({"knocks": accuracy.our_errors(small_set, client=client)})
    assert re.search(r"\| Paper preset \| \d+\.\d\d \|", table)


def test_engines(small_set, capsys):
    engines.main(small_set, ["ours", "hmmlearn"], labels=1)
    assert len(re.findall(r"hmmlearn +\d+\.\d\d s", capsys.readouterr().out)) == 24


@pytest.mark.parametrize(
    ("part", "lines"), [("jobs", 15), ("workers", 11), ("tenfold", 2), ("large", 1)]
)
def test_speed(part, lines, capsys):
    speed.main([part], labels=2, clips=6)
    assert len(capsys.readouterr().out.splitlines()) == lines
