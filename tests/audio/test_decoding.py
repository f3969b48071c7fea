import subprocess
import sys
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.sources import find_audio
from pdfproj_dist.data.survey import digest, header_problems, inspect_clips
from pdfproj_dist.errors import InputError
from pdfproj_dist.io.decoding import CutShortError, decode, read_header, stream
from pdfproj_dist.io.waveforms import check_waveform

FORMATS = Path(__file__).parents[3] / "shared" / "data" / "formats"
RATE = 16_000
PCM = np.random.default_rng(0).integers(-9000, 9000, (10 * RATE, 2), dtype=np.int16)
WAVE = PCM / np.float32(32768)


def write(path, samples=WAVE, rate=RATE, **options):
    if path.suffix != ".m4a":
        soundfile.write(path, samples, rate, **options)
        return str(path)
    return write_with_av(path, samples, options.get("subtype") or "alac")


def write_with_av(path, samples, codec, kind=None, rate=RATE, **options):
    with av.open(str(path), "w", kind, options=options) as container:
        track = container.add_stream(codec, rate=rate, layout="stereo")
        track.codec_context.bit_rate = 128_000
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout="stereo")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(track.encode(frame) + track.encode(None))
    return str(path)


def claim_frames(flac, frames):
    content = bytearray(flac.read_bytes())
    content[22:26] = frames.to_bytes(4, "big")
    flac.write_bytes(content)


@pytest.mark.skipif(not FORMATS.is_dir(), reason="the real recordings are absent")
def test_files_from_real_tools_decode():
    files = [clip.path for clip in find_audio([str(FORMATS)])[0]]
    assert len(files) == len(list(FORMATS.iterdir()))
    for file in files:
        header = read_header(file)
        assert decode(file)[0].shape == (header.frames, header.channels)


def test_one_waveform_has_one_digest_in_every_lossless_format(tmp_path):
    formats = {"a.wav": "PCM_16", "b [1].WAV": "PCM_24", "é.wav": "FLOAT", "d.flac": None}
    paths = [write(tmp_path / name, subtype=subtype) for name, subtype in formats.items()]
    paths.append(write(tmp_path / "e.m4a"))
    facts = inspect_clips([Clip(path, "a") for path in paths])
    assert {(f.digest, f.frames, f.lossy) for f in facts} == {(digest(WAVE, RATE), len(PCM), False)}


def test_digest_tells_rate_and_channels_apart_but_not_signed_zeros():
    assert len({digest(WAVE, RATE), digest(WAVE, 8000), digest(WAVE.reshape(-1, 1), RATE)}) == 3
    assert digest(-np.zeros(4), RATE) == digest(np.zeros((4, 1), np.float32), RATE)


@pytest.mark.parametrize(
    ("name", "subtype", "lossy"),
    [
        ("a.wav", None, False),
        ("a.flac", None, False),
        ("a.m4a", "alac", False),
        ("a.m4a", "aac", True),
        ("a.mp3", None, True),
        ("a.ogg", None, True),
        ("a.wav", "GSM610", True),  # cannot seek
    ],
)
def test_spans_and_streams_agree_with_the_whole_file(tmp_path, name, subtype, lossy):
    path = write(tmp_path / name, WAVE[:, :1] if subtype == "GSM610" else WAVE, subtype=subtype)
    whole, rate = decode(path)
    assert (rate, whole.dtype, read_header(path).lossy) == (RATE, np.float32, lossy)
    span, expected = decode(path, 3.25, 8.5)[0], whole[52_000:136_000]
    # AAC fills some bands with fresh noise at each decoding.
    assert np.std(span - expected) <= (0.5 if subtype == "aac" else 1e-5) * np.std(expected)
    blocks = list(stream(path, 3))
    assert [len(block) for block in blocks[:-1]] == [3 * RATE] * 3
    np.testing.assert_array_equal(np.concatenate(blocks), whole)


def test_mp3_read_in_blocks_matches_one_read(tmp_path):
    path = write(tmp_path / "a.mp3", np.sin(np.arange(10 * RATE) / 9) / 2)
    np.testing.assert_allclose(decode(path)[0][:, 0], soundfile.read(path)[0], atol=1e-5)


def test_bad_files_are_each_named(tmp_path):
    for name, content in {"empty.wav": b"", "text.wav": b"hello" * 9, "text.m4a": b"hi"}.items():
        (tmp_path / name).write_bytes(content)
    write(tmp_path / "header.wav", WAVE[:0])
    write(tmp_path / "slow.wav", WAVE[:9], 10)
    write(tmp_path / "wide.wav", np.zeros((9, 65)))
    write(tmp_path / "nan.wav", np.full(9, np.nan), subtype="FLOAT")
    causes = {"empty.wav": "empty", "text.wav": "not audio", "text.m4a": "not audio"}
    causes |= {"header.wav": "no samples", "slow.wav": "10 Hz", "wide.wav": "65 channels"}
    causes |= {"missing.wav": "not found", "nan.wav": "NaN"}
    clips = [Clip(str(tmp_path / name), "a", origin="row 2") for name in causes]
    problems = inspect_clips(clips)
    for clip, cause, problem in zip(clips, causes.values(), problems, strict=True):
        assert problem.startswith(f"row 2: {clip.path}: ")
        assert cause in problem.partition(clip.path)[2]
    assert header_problems(clips) == [*problems[:-1], None]


def test_a_span_must_lie_in_its_file(tmp_path):
    path = write(tmp_path / "a.wav")
    assert len(decode(path, 9, 10.01)[0]) == RATE
    for start, end in [(9, 11), (10, None), (500, 900)]:
        with pytest.raises(InputError, match="lasts only 10 s"):
            decode(path, start, end)


def test_long_or_lying_files_take_little_memory(tmp_path):
    long = write(tmp_path / "long.flac", np.zeros(600 * RATE, np.int16))
    liar = write(tmp_path / "liar.flac", np.zeros((100, 8)), 96_000)
    claim_frames(Path(liar), 11_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="pdfproj detect"):
            decode(long)
        assert len(decode(long, 500, 501)[0]) == RATE
        assert sum(map(len, stream(long, 5))) == 600 * RATE
        with pytest.raises(InputError, match="cut short"):
            decode(liar)
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()


def test_flac_written_to_a_pipe_states_no_length(tmp_path):
    path = write(tmp_path / "a.flac")
    claim_frames(Path(path), 0)
    np.testing.assert_array_equal(decode(path)[0], WAVE)


@pytest.mark.parametrize("suffix", ["wav", "rf64", "w64", "aiff", "au", "flac", "ogg", "mp3"])
@pytest.mark.parametrize("kept", [0.6, 0.9])
def test_an_interrupted_copy_is_refused_but_can_be_scanned(tmp_path, suffix, kept):
    path = Path(write(tmp_path / f"a.{suffix}"))
    whole, content, blocks = decode(str(path))[0], path.read_bytes(), []
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match="cut short"):
        decode(str(path))
    with pytest.raises(CutShortError):
        blocks.extend(stream(str(path), 1))
    left = np.concatenate(blocks)[:-1152]  # half an MP3 frame may decode to anything
    assert len(left) > (kept - 0.25) * len(whole)
    np.testing.assert_allclose(left, whole[: len(left)], atol=1e-5)


def test_an_m4a_that_is_cut_short_is_refused_but_can_be_scanned(tmp_path):
    path = Path(write_with_av(tmp_path / "a.m4a", WAVE[:RATE], "alac", movflags="faststart"))
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux()]
    for kept in (starts[-2] + 99, starts[2]):
        path.write_bytes(path.read_bytes()[:kept])
        with pytest.raises(InputError, match="cut short"):
            decode(str(path))
    blocks = []
    with pytest.raises(CutShortError):
        blocks.extend(stream(str(path), 1))
    np.testing.assert_array_equal(np.concatenate(blocks), WAVE[:8192])


@pytest.mark.parametrize(
    ("riff", "data"), [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (0x7FFFF024, 0x7FFFF000)]
)
def test_a_wav_whose_sizes_were_never_filled_in_is_read(tmp_path, riff, data):
    path = Path(write(tmp_path / "a.wav", PCM))
    content = bytearray(path.read_bytes())
    content[4:8], content[40:44] = riff.to_bytes(4, "little"), data.to_bytes(4, "little")
    path.write_bytes(content)
    np.testing.assert_array_equal(decode(str(path))[0], WAVE)
    np.testing.assert_array_equal(decode(path.as_uri(), 9)[0], WAVE[9 * RATE :])


def test_the_tags_of_an_empty_wav_are_not_samples(tmp_path):
    path = Path(write(tmp_path / "a.wav", PCM[:0]))
    body = path.read_bytes()[8:] + b"LIST\4\0\0\0INFO"
    path.write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    with pytest.raises(InputError, match="no samples"):
        decode(str(path))


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.mp3", b"the end of a frame", b""),
        ("a.mp3", b"ID3\3\0\0\0\4\0\0" + bytes(4 << 14) + bytes(99), b""),
        ("a.mp3", b"", b"APETAGEX" + bytes(9000)),
        ("a.ogg", b"", b"TAG" + bytes(125)),
    ],
    ids=["junk", "padded tag", "trailing tag", "tagged ogg"],
)
def test_bytes_around_the_audio_change_nothing(tmp_path, name, before, after):
    path = Path(write(tmp_path / name, WAVE[:RATE]))
    clean, _ = decode(str(path))
    path.write_bytes(before + path.read_bytes() + after)
    np.testing.assert_array_equal(decode(str(path))[0], clean)


@pytest.mark.parametrize("order", [1, -1], ids=["guessed short", "guessed long"])
def test_an_mp3_that_states_no_length_is_read_whole(tmp_path, order):
    samples = np.concatenate([WAVE[:RATE], np.zeros((4 * RATE, 2))][::order])
    content = Path(path := write(tmp_path / "a.mp3", samples)).read_bytes()
    Path(path).write_bytes(content[content.index(content[:2], 4) :])
    assert read_header(path).frames == len(decode(path)[0]) == pytest.approx(5 * RATE, abs=2304)


def test_m4a_tags_need_not_be_utf8(tmp_path):
    path = Path(write(tmp_path / "a.m4a", WAVE[:RATE]))
    path.write_bytes(path.read_bytes().replace(b"SoundHandler", b"Ger\xe4uschspur"))
    np.testing.assert_array_equal(decode(str(path))[0], WAVE[:RATE])


@pytest.mark.parametrize(
    "samples", [PCM, PCM.astype(np.int32) << 16, PCM.T, WAVE.astype(float), PCM.tolist()]
)
def test_arrays_come_out_as_files_do(samples):
    np.testing.assert_array_equal(check_waveform(samples, RATE, "x"), WAVE, strict=True)


def test_unsigned_pcm_is_centred():
    assert check_waveform(np.uint8([0, 128, 192]), RATE, "x").tolist() == [[-1], [0], [0.5]]


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([], "no samples"),
        ([0.0, np.nan], "NaN"),
        ([1e300], "infinite"),
        ([[1.0], [1.0, 2.0]], "differ in length"),
        ("a.wav", "real numbers"),
        (np.zeros((2, 9)), "more channels than frames"),
        ([1 << 20], "full scale"),
        (np.zeros(121 * RATE), "pdfproj detect"),
    ],
)
def test_bad_arrays_are_refused(samples, cause):
    with pytest.raises(InputError, match=f"waveform 3: .*{cause}"):
        check_waveform(samples, RATE, "waveform 3")


def test_finding_and_decoding_import_nothing_slow():
    code = (
        "import sys, pdfproj_dist.data.sources; sys.exit(bool({'pandas', 'av'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_companion_file_of_an_mp3_from_a_mac_does_no_harm(tmp_path):
    alone, _ = decode(path := write(tmp_path / "a.mp3", WAVE[:RATE]))
    (tmp_path / "._a.mp3").touch()
    np.testing.assert_array_equal(decode(path)[0], alone)
