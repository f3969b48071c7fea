import io
import json
import re
import shutil
import struct
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import numpy as np
import pytest
import soundfile
from detection.test_detector import RATE, detector, recording
from scans.archive import with_chunks, write_recording

from pdfproj_dist import InputError, load_model
from pdfproj_dist.io.decoding import read_header
from pdfproj_dist.io.wav_stream import WavStream
from pdfproj_dist.model.detection import Listener

NOISE = np.random.default_rng(0).uniform(-0.9, 0.9, (1001, 3))


def wav(samples, subtype="PCM_16", kind="WAV", size=None):
    soundfile.write(file := io.BytesIO(), samples, RATE, subtype, format=kind)
    head, data, rest = file.getvalue().partition(b"data")
    return head + data + (rest[:4] if size is None else struct.pack("<I", size)) + rest[4:]


def streamed(content):
    """In reads of 7 bytes, which split frames and samples."""

    class Trickle(io.BytesIO):
        def read1(self, size):
            return self.read(min(size, 7))

    return np.concatenate(list(WavStream(Trickle(content), "the pipe")))


@pytest.mark.parametrize(
    ("subtype", "kind", "size"),
    [
        ("PCM_16", "WAV", 0x80000000),  # arecord
        ("PCM_32", "WAVEX", 0x7FFFF000),  # sox
        ("FLOAT", "WAV", 0xFFFFFFFF),  # ffmpeg
        ("PCM_24", "WAVEX", 0),
        ("PCM_U8", "WAV", None),
        ("ULAW", "WAV", None),
    ],
)
def test_a_pipe_gives_the_samples_of_a_file(subtype, kind, size):
    expected = soundfile.read(io.BytesIO(wav(NOISE, subtype, kind)), dtype="float32")[0]
    np.testing.assert_array_equal(streamed(wav(NOISE, subtype, kind, size)), expected)


def test_tags_are_not_samples_and_a_stream_goes_on_through_a_new_header():
    tagged = with_chunks(wav(NOISE, "PCM_24"), [(b"LIST", b"INFO" + b"x" * 99)])
    np.testing.assert_allclose(streamed(tagged + tagged), np.tile(NOISE, (2, 1)), atol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "WAV header"),
        (wav(NOISE)[:30], "WAV header"),
        (wav(NOISE)[:-99], "cut short"),
        (wav(NOISE[:, 0], "IMA_ADPCM"), "Send PCM"),
        (wav(NOISE) + wav(NOISE[:, 0]), "format changes"),
    ],
    ids=range(5),
)
def test_a_bad_stream_is_named(content, message):
    with pytest.raises(InputError, match=message):
        streamed(content)


def test_events_are_printed_while_the_pipe_is_open(model):
    content = wav(recording(9)[0], size=0x80000000)
    expected = load_model(model).detect(soundfile.read(io.BytesIO(content))[0])
    command = [sys.executable, "-m", "pdfproj_dist", "detect", model, "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        (patience := threading.Timer(120, process.kill)).start()
        first = 44 + 2 * round((expected[7].end + 0.45) * RATE)
        process.stdin.write(content[:first])
        process.stdin.flush()
        lines = [process.stdout.readline() for _ in range(8)]
        process.stdin.write(content[first:])
        process.stdin.close()
        lines += process.stdout.readlines()
        patience.cancel()
    assert process.returncode == 0
    assert list(map(json.loads, lines)) == [
        pytest.approx({"path": "-", **event._asdict()}, abs=2e-4) for event in expected
    ]


def test_a_listener_takes_pcm_and_refuses_what_would_spoil_its_stream():
    pcm, listener = (recording(9)[0] * 2**15).astype(np.int16), Listener(detector().model_, RATE)
    events = listener.push(pcm[:1]) + listener.push(pcm[:0])
    for block, message in (np.zeros((5, 2)), "channels"), ([np.nan], "NaN"), (["a"], "type"):
        with pytest.raises(InputError, match=message):
            listener.push(block)
    events += listener.follow([pcm[1:]])
    assert events == [pytest.approx(event, abs=2e-4) for event in detector().detect(pcm)]
    with pytest.raises(InputError, match="finished"):
        listener.push(pcm)


AUDIOMOTH = b"INFOICMT\x50\0\0\0Recorded at 19:30:00 24/02/2021 (UTC%s) by AudioMoth 247475055F"
WAMD = struct.pack("<HI2sHI25s", 0, 2, b"\1\0", 5, 25, b"2020-06-01 04:05:06-05:00")


@pytest.mark.parametrize(
    ("name", "chunk", "time"),
    [
        ("20240517_053000.WAV", None, "2024-05-17T05:30:00"),
        ("S4A01234_20240517$053000.wav", None, "2024-05-17T05:30:00"),
        ("SMU1_20240517_053000_250.wav", None, "2024-05-17T05:30:00.250000"),
        ("5E90A4D4.WAV", None, "2020-04-10T16:54:44+00:00"),
        ("20240517_053000.WAV", (b"LIST", AUDIOMOTH % b""), "2021-02-24T19:30:00+00:00"),
        ("a.wav", (b"LIST", AUDIOMOTH % b"-3:30"), "2021-02-24T19:30:00-03:30"),
        ("a.wav", (b"wamd", WAMD), "2020-06-01T04:05:06-05:00"),
        ("a.wav", (b"guan", b"Timestamp: 2019-07-01T22:10:05Z\n"), "2019-07-01T22:10:05+00:00"),
        ("20240517_053000.wav", (b"guan", b"Timestamp: 2019-13-01T22:10"), "2024-05-17T05:30:00"),
        ("a.wav", (b"wamd", WAMD[:11]), None),
        ("20241317_053000.wav", None, None),
        ("20240517_053000T.WAV", None, None),
    ],
)
def test_a_recorder_gives_its_time(tmp_path, name, chunk, time):
    (tmp_path / name).write_bytes(with_chunks(wav(NOISE), [chunk] if chunk else []))
    found = read_header(str(tmp_path / name)).time
    assert (found and found.isoformat()) == time


def test_the_manuals_listener_runs(model, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/scans.md").read_text(encoding="utf-8")
    shutil.copytree(model, tmp_path / "runs/sounds/model")
    write_recording(tmp_path / "new.wav", [9])
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    assert len(capsys.readouterr().out.splitlines()) == pytest.approx(17, abs=1)


def test_the_install_for_prediction_takes_the_projects_own_ranges():
    root = Path(__file__).parents[2]
    _, *lines = (root / "requirements-predict.txt").read_text().splitlines()
    whole = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    assert set(lines) < {re.sub(r"\[.*\]", "", each) for each in whole}
