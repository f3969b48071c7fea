"""Audio as phones, browsers, recorders and `cat` leave it."""

import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from audio.test_decoding import PCM, RATE, WAVE, write, write_with_av

from pdfproj_dist.data.sources import find_audio
from pdfproj_dist.errors import InputError
from pdfproj_dist.io.decoding import CutShortError, decode, read_header, stream


def tones(*pitches, rate=RATE):
    """A second of each, in stereo."""
    time = np.arange(rate) / rate
    mono = np.concatenate([np.sin(2 * np.pi * pitch * time) / 2 for pitch in pitches])
    return np.c_[mono, mono].astype(np.float32)


def pitches(path):
    """The pitch in the middle of each second: the same from spans as from the whole."""
    whole, rate = decode(path)
    found = []
    for second in range(round(len(whole) / rate)):
        span = decode(path, second + 0.5, second + 0.75)[0]
        expected = whole[round((second + 0.5) * rate) :][: len(span)]
        np.testing.assert_allclose(span, expected, atol=0.02)
        found.append(4 * abs(np.fft.rfft(span[:, 0])).argmax())
    assert sum(map(len, stream(path, 1))) == len(whole)
    return found


def wav(data, size=None, bits=16, width=2, before=b"", after=b""):
    form = struct.pack("<IHHIIHH", 16, 1, 2, RATE, 2 * width * RATE, 2 * width, bits)
    size = struct.pack("<I", len(data) if size is None else size)
    body = b"WAVEfmt " + form + before + b"data" + size + data + after
    return b"RIFF" + struct.pack("<I", len(body)) + body


def saved(tmp_path, content, name="a.wav"):
    (tmp_path / name).write_bytes(content)
    return str(tmp_path / name)


@pytest.mark.parametrize(
    ("kind", "codec", "options"),
    [
        ("mov", "aac", {}),
        ("3g2", "aac", {}),
        ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "500000"}),
        ("adts", "aac", {}),
        ("webm", "libopus", {"live": "1"}),
        ("matroska", "aac", {}),
        ("asf", "wmav2", {}),
        ("mpegts", "mp2", {}),
        ("caf", "alac", {}),
        ("ogg", "flac", {}),
        ("wv", "wavpack", {}),
    ],
)
@pytest.mark.parametrize("name", ["note", "a.wav"])
def test_the_content_decides_and_not_the_name(tmp_path, kind, codec, options, name):
    path = write_with_av(tmp_path / name, tones(404, 604, 804, 1004), codec, kind, **options)
    assert [clip.path for clip in find_audio([str(tmp_path)])[0]] == [path]
    assert pitches(path) == [404, 604, 804, 1004]


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.mp3", None), ("a.ogg", "VORBIS"), ("a.ogg", "OPUS")]
)
def test_joined_files_are_read_to_the_end(tmp_path, name, subtype):
    parts = [
        Path(write(tmp_path / name, tones(p, p), subtype=subtype)).read_bytes() for p in (404, 804)
    ]
    assert pitches(saved(tmp_path, b"".join(parts))) == [404, 404, 804, 804]


@pytest.mark.parametrize(("rate", "channels"), [(RATE, 2), (44_100, 1)])
def test_an_mp3_may_change_its_format(tmp_path, rate, channels):
    first = Path(write(tmp_path / "a.mp3", tones(404, 404)[:, 0])).read_bytes()
    second = write(tmp_path / "b.mp3", tones(804, 804, rate=rate)[:, :channels], rate)
    assert pitches(saved(tmp_path, first + Path(second).read_bytes())) == [404, 404, 804, 804]


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_joined_lossless_files_are_refused(tmp_path, name):
    path = saved(tmp_path, 2 * Path(write(tmp_path / name)).read_bytes())
    for location in (path, Path(path).as_uri()):
        with pytest.raises(InputError, match="joined end to end"):
            decode(location)


def test_an_mp3_with_a_gap_or_zeros_after_it_is_read(tmp_path):
    path = write_with_av(tmp_path / "a", tones(404, 604, 804), "mp3", "mp3", write_xing="0")
    content = Path(path).read_bytes()
    damaged = content[:20_000] + bytes(2000) + content[20_000:] + bytes(8000)
    assert pitches(saved(tmp_path, damaged)) == [404, 604, 804]


def test_every_span_near_the_end_of_an_ogg_file_is_in_its_place(tmp_path):
    whole, _ = decode(path := write(tmp_path / "a.ogg", tones(*range(401, 411))))
    for first in range(5 * RATE, 10 * RATE - 800, 2400):
        span, _ = decode(path, first / RATE, (first + 800) / RATE)
        np.testing.assert_allclose(span, whole[first : first + 800], atol=1e-6)


COMMENT = b"LIST" + struct.pack("<I", 200_012) + b"INFOICMT" + struct.pack("<I", 200_000)
COMMENT += b"la " * 66_666 + b"\0\0"


@pytest.mark.parametrize(
    "changes",
    [
        {"size": 0},
        {"size": 4000},
        {"size": PCM.nbytes + 44 + len(COMMENT), "before": COMMENT},
        {"after": COMMENT},
        {"after": bytes(5000)},
        {"after": b"ID3" + bytes(range(256)) * 9},
    ],
    ids=["zero", "stale", "counts its header", "comment", "padding", "tag"],
)
def test_a_wav_gives_its_samples_and_nothing_else(tmp_path, changes):
    path = saved(tmp_path, wav(PCM.tobytes(), **changes))
    np.testing.assert_array_equal(decode(path)[0], WAVE)
    np.testing.assert_array_equal(decode(path, 7.5)[0], WAVE[120_000:])


@pytest.mark.parametrize("name", ["a.wav", "a.aiff"])
def test_a_long_comment_does_not_hide_a_missing_end(tmp_path, name):
    with soundfile.SoundFile(tmp_path / name, "w", RATE, 2) as file:
        file.comment = file.title = file.artist = "la " * 600
        file.write(PCM)
    with pytest.raises(CutShortError):
        decode(saved(tmp_path, (tmp_path / name).read_bytes()[:-1000]))


def test_a_video_container_that_is_cut_short_is_refused(tmp_path):
    content = Path(write_with_av(tmp_path / "a.webm", WAVE[: 3 * RATE], "libopus")).read_bytes()
    assert read_header(saved(tmp_path, content[: len(content) // 2])).cut_short


@pytest.mark.parametrize(("shift", "mask"), [(8, -1), (8, 0xFFFFFF), (16, -1)])
def test_24_bits_in_four_bytes(tmp_path, shift, mask):
    words = (PCM.astype("<i4") << shift | 1 << shift - 8) & mask
    path = saved(tmp_path, wav(words.tobytes(), bits=24, width=4))
    np.testing.assert_array_equal(decode(path)[0], WAVE + 2.0**-23)


@pytest.mark.parametrize(
    ("before", "after"),
    [(b"ID3\3\0\0\0\0\1\0" + bytes(128), b""), (b"", b"TAG" + bytes(125))],
    ids=["ID3v2", "ID3v1"],
)
def test_a_flac_file_may_have_an_id3_tag(tmp_path, before, after):
    content = Path(write(tmp_path / "a.flac")).read_bytes()
    np.testing.assert_array_equal(decode(saved(tmp_path, before + content + after))[0], WAVE)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.aac\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}/other.aac\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile://{}/other.aac\n",
    ],
    ids=["concat", "hls", "live hls"],
)
def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    write_with_av(tmp_path / "other.aac", tones(404), "aac")
    with pytest.raises(InputError, match="not audio"):
        decode(saved(tmp_path, playlist.format(tmp_path).encode(), "a.m3u8"))


def test_other_files_are_not_taken_for_audio(tmp_path):
    random = np.random.default_rng(0)
    np.save(tmp_path / "features.npy", random.standard_normal(9000).astype("f4"))
    saved(tmp_path, pickle.dumps(PCM), "samples.pkl")
    saved(tmp_path, "Notes on the take".encode("utf-16") * 99, "notes.txt")
    for size in (0, 100, 10_000, 300_000):
        saved(tmp_path, random.bytes(size), f"{size}.peaks")
    path = write(tmp_path / "take.dat", format="WAV")
    assert [clip.path for clip in find_audio([str(tmp_path)])[0]] == [path]
