import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
from classifier.demo_sounds import LABELS, classifier, clips

from benchmarks import uses
from pdfproj_dist.cli import main
from pdfproj_dist.model.denoising import denoise
from pdfproj_dist.model.detection import detect
from pdfproj_dist.model.events import Cut, find_events


def test_events_are_found_and_labelled():
    figures = uses.detection(classifier(), clips(15, 17))
    assert [value for name, value in figures.items() if name.startswith("F1")] == [1] * 4


@pytest.mark.parametrize("rate", [8000, 32000])
def test_noise_alone_gives_no_events(rate):
    for kind, noise in uses.noises(rate, 30):
        assert not list(find_events([noise[:, None]], rate, Cut(0.03, 0.4, 0.5))), kind


@pytest.mark.parametrize("rate", [16000, 44100])
def test_rate_channels_and_blocks_do_not_matter(rate):
    recording, truth = uses.assemble(clips(15, 17), 12, normalised=False)
    mono = soxr.resample(recording, 32000, rate)
    channels = np.column_stack([0 * mono, mono + 0.1, -mono])
    whole = detect(classifier().model_, [channels], rate)
    assert uses.event_f1(whole, truth) == 1
    edges = np.sort(np.random.default_rng(0).integers(len(mono), size=200))
    assert detect(classifier().model_, np.split(channels, edges), rate) == whole


def test_an_event_is_found_once_wherever_it_lies():
    burst, cut = np.random.default_rng(0).normal(size=2400), Cut(0, 0.3, 0.3)
    for onset in [0, *np.arange(20.9, 21.8, 0.1), 29.7]:  # the first step ends at 21.5 s
        recording = np.zeros((240_000, 1))
        recording[round(onset * 8000) :][:2400, 0] = burst
        (event,) = find_events([recording], 8000, cut)
        assert (event.start, event.end) == pytest.approx((onset, onset + 0.3), abs=0.1)


@pytest.mark.parametrize("frames", [1, 2, 300, 5000])
def test_a_tiny_recording_has_no_events(frames):
    assert classifier().detect(np.full(frames, 0.1), 48000) == []


def test_denoising_without_noise_changes_nothing():
    waveform = np.random.default_rng(0).normal(size=1001)
    for version in denoise(waveform, np.empty((0, 256))):
        np.testing.assert_allclose(version, waveform, atol=1e-5)


def test_memory_does_not_grow_with_length():
    figures = uses.detection_cost(classifier(), clips(15, 16), lengths=(50, 150))
    assert figures["peak MB, 150 s"] < 1.2 * figures["peak MB, 50 s"]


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
    assert events == [event._asdict() for event in classifier().detect(command[2])]
    assert {event["label"] for event in events} == set(LABELS)
    starts = [event["start"] for event in events]
    rows = list(csv.DictReader(lines("--csv")))
    assert [float(row["start"]) for row in rows] == starts
    assert "'=1+1" in [row["label"] for row in rows]
    assert [float(start) for start, _, _ in (x.split("\t") for x in lines("--audacity"))] == starts
    assert len(lines()) == 1 + len(events)
    assert main([*command, "--json", "--csv"]) == 2


def test_the_commands_import_no_heavy_library(command, tmp_path):
    synth = ["synth", command[1], "--label=tin", f"--out={tmp_path}"]
    script = (
        f"import sys; from pdfproj_dist.cli import main; assert main({command}) == 0; "
        f"assert main({synth}) == 0; assert not {{'dask', 'mlflow', 'sklearn'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
