"""The benchmarks run at toy size. Their figures are not judged here."""

import re

import pytest

from benchmarks import accuracy, detection, engines, interfaces, speed, sweeps
from pdfproj_dist.data.synthetic import demo_recording_files

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def test_accuracy(small_set, client):
    table = accuracy.as_markdown({"knocks": accuracy.our_errors(small_set, client=client)})
    assert re.search(r"regression on the spectrum \| \d+\.\d\d \|", table)


def test_detection(tmp_path, capsys):
    (folder := tmp_path / "finch").mkdir()
    rows = ["path,start,end,label,split"]
    for number, split in enumerate(["train"] * 3 + ["test"]):
        (name, audio), (_, marks) = demo_recording_files(number, labels=2, seed=0)
        (folder / name).write_bytes(audio)
        rows += [",".join([name, *x.split("\t"), split]) for x in marks.decode().splitlines()]
    (folder / "events.csv").write_text("\n".join(rows))
    detection.main(tmp_path, ["table", "clips", "more"], sets=["finch"])
    assert len(re.findall(r"F1 \d\.\d{4}", capsys.readouterr().out)) == 3


def test_engines(small_set, capsys):
    engines.main(small_set, ["ours", "hmmlearn"], labels=1)
    assert len(re.findall(r"hmmlearn +\d+\.\d\d s", capsys.readouterr().out)) == 24


@pytest.mark.parametrize(
    ("part", "lines"), [("jobs", 16), ("workers", 11), ("tenfold", 2), ("large", 1)]
)
def test_speed(part, lines, capsys):
    speed.main([part], labels=2, clips=6)
    assert len(capsys.readouterr().out.splitlines()) == lines


def test_interfaces(capsys):
    interfaces.main([10], labels=2)
    assert len(re.findall(r"\| \d+\.\d \|", capsys.readouterr().out)) == 20


def test_speed_of_a_sweep(small_set, capsys):
    sweeps.main(small_set, [1])
    assert len(re.findall(r"\d\.\d\d jobs", capsys.readouterr().out)) == 2
