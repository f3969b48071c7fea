import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from classifier.demo_sounds import LABELS, classifier, clips

from benchmarks import uses
from pdfproj_dist import Branch, MixtureClassifier
from pdfproj_dist.cli import main
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.detection.excerpts import ExcerptSettings, denoise
from pdfproj_dist.model.detection import detect


def test_events_are_found_and_labelled():
    figures = uses.detection(classifier(), clips(15, 17))
    assert [value for name, value in figures.items() if name.startswith("F1")] == [1] * 4


@pytest.mark.parametrize("rate", [11025, 32000])
def test_noise_alone_gives_no_events(rate):
    for kind, noise in uses.noises(rate, 20):
        assert classifier().detect(noise, rate) == [], kind


@pytest.mark.parametrize("rate", [16000, 44100])
def test_rate_channels_and_blocks_do_not_matter(rate):
    recording, truth = uses.assemble(clips(15, 17), 3, normalised=False)
    mono = soxr.resample(recording, 32000, rate)
    channels = np.column_stack([0 * mono, mono + 0.1, -mono])
    whole = detect(classifier().model_, [channels], rate)
    assert uses.event_f1(whole, truth) == 1
    edges = np.sort(np.random.default_rng(0).integers(len(mono), size=40))
    split = detect(classifier().model_, np.split(channels, edges), rate)
    assert split == [pytest.approx(event, abs=2e-4) for event in whole]


def test_nine_clicks_give_nine_events():
    rng, times = np.random.default_rng(0), np.arange(160) / 32000

    def click(hertz):
        ring = np.sin(2 * np.pi * hertz * rng.normal(1, 0.02) * times) * np.exp(-times / 0.002)
        return 0.3 * ring + rng.normal(0, 1e-3, len(times))

    pitches = [3000, 6000, 9000] * 12
    model = MixtureClassifier(32000).fit([click(each) for each in pitches], pitches)
    recording = rng.normal(0, 1e-3, 5 * 32000)
    for index, hertz in enumerate(pitches[:9]):
        recording[16000 * index + 8000 :][: len(times)] = click(hertz)
    events = model.detect(recording)
    assert [event.label for event in events] == pitches[:9]
    assert [event.start for event in events] == pytest.approx(np.arange(9) / 2 + 0.25, abs=0.002)


def test_a_model_with_no_cepstral_branch_finds_events_by_their_level():
    training = clips(0, 15)
    model = MixtureClassifier(training.rate, branches=[Branch("ar", 384, 16)])
    recording, truth = uses.assemble(clips(15, 17), 1, normalised=False)
    events = model.fit(training.waveforms, training.labels).detect(recording)
    assert [event.start for event in events] == pytest.approx([t for t, _ in truth], abs=0.1)


@pytest.mark.parametrize("frames", [1, 2, 300, 5000])
def test_a_tiny_recording_has_no_events(frames):
    assert classifier().detect(np.full(frames, 0.1), 48000) == []


def test_denoising_without_noise_changes_nothing():
    waveform = np.random.default_rng(0).normal(size=1001)
    for version in denoise(ExcerptSettings(), waveform, np.zeros(8000), 8000):
        np.testing.assert_allclose(version, waveform, atol=1e-5)


def test_memory_does_not_grow_with_length():
    figures = uses.detection_cost(classifier(), clips(15, 16), lengths=(80, 200))  # past one batch
    assert figures["peak MB, 200 s"] < 1.2 * figures["peak MB, 80 s"]


@pytest.fixture
def command(tmp_path):
    classifier().save(tmp_path / "model")
    soundfile.write(tmp_path / "long.flac", uses.assemble(clips(15, 16), 1, False)[0], 32000)
    return ["detect", str(tmp_path / "model"), str(tmp_path / "long.flac")]


def test_every_format_holds_the_same_events_and_keeps_labels_as_text(command, capsys):
    def lines(*options):
        assert main([*command, *options]) == 0
        return capsys.readouterr().out.splitlines()

    events = json.loads("".join(lines("--json")))
    found = classifier().detect(command[2])
    assert events == [{"path": command[2], **event._asdict()} for event in found]
    assert {event["label"] for event in events} == set(LABELS)
    starts = [event["start"] for event in events]
    rows = list(csv.DictReader(lines("--csv")))
    assert [float(row["start"]) for row in rows] == starts
    assert "'=1+1" in [row["label"] for row in rows]
    assert [float(start) for start, _, _ in (x.split("\t") for x in lines("--audacity"))] == starts
    assert len(lines()) == 1 + len(events)
    assert main([*command, "--json", "--csv"]) == 2
    middle = sorted(event.probability for event in found)[2]
    kept = [event for event in events if event["probability"] >= middle]
    assert json.loads("".join(lines("--json", f"--threshold={middle}"))) == kept
    assert main([*command, "--threshold=50"]) == 2


@pytest.mark.parametrize(
    ("option", "name"),
    [("--csv", "long.csv"), ("--audacity", "long.txt"), ("--raven", "long.Table.1.selections.txt")],
)
def test_every_output_reads_back_as_a_source(command, tmp_path, capsys, option, name):
    assert main([*command, option]) == 0
    (tmp_path / name).write_text(capsys.readouterr().out, encoding="utf-8")
    marks, found = read_source(str(tmp_path / name)), classifier().detect(command[2])
    assert [(m.path, m.start, m.end) for m in marks] == [(command[2], *e[:2]) for e in found]
    assert {"=1+1", "../犬", "tin"} <= {mark.label for mark in marks}


def test_a_file_that_is_cut_short_gives_its_events_and_is_named(command, tmp_path, capsys):
    recording, truth = uses.assemble(clips(15, 16), 1, False)
    soundfile.write(path := tmp_path / "cut.wav", recording, 32000)
    path.write_bytes(path.read_bytes()[: 2 * round(truth[-1][0] * 32000)])
    assert main([*command[:2], str(path), "--json"]) == 2
    out, err = capsys.readouterr()
    assert [event["label"] for event in json.loads(out)] == [label for _, label in truth[:-1]]
    assert "cut.wav" in err


def test_predict_labels_the_good_files_and_names_the_bad_one(command, tmp_path, capsys):
    (tmp_path / "bad.wav").write_text("not audio")
    assert main(["predict", command[1], str(tmp_path / "bad.wav"), command[2], "--json"]) == 2
    out, err = capsys.readouterr()
    assert [each["path"] for each in json.loads(out)] == [command[2]]
    assert "bad.wav" in err


def test_the_commands_import_no_heavy_library(command, tmp_path):
    synth = ["synth", command[1], "--label=tin", f"--out={tmp_path}"]
    script = (
        f"import sys; from pdfproj_dist.cli import main; assert main({command}) == 0; "
        f"assert main({synth}) == 0; assert not {{'dask', 'mlflow', 'sklearn'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_model_of_format_1_detects_and_exits_quietly(command):
    stored = Path(__file__).parents[1] / "stored/format-1"
    arguments = [sys.executable, "-m", "pdfproj_dist", "detect", stored, command[2], "--json"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    truth = uses.assemble(clips(15, 16), 1, False)[1]
    starts = [event["start"] for event in json.loads(result.stdout)]
    assert starts == pytest.approx([start for start, _ in truth], abs=0.1)
