import io
import shutil
import socket
import subprocess
import sys
import traceback
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import av
import fsspec
import numpy as np
import pytest
import soundfile

from pdfproj_dist.data.sources import read_source
from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.io.decoding import decode

RATE = 48_000
PCM = np.random.default_rng(0).integers(-9000, 9000, (100 * RATE, 1), dtype=np.int16)  # 9.6 MB
WAVE = PCM / np.float32(32768)


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder. A suffix after "~" asks for a status, or for a manner of serving."""

    def send_head(self):
        self.path, _, manner = self.path.partition("~")
        file = Path(self.translate_path(self.path))
        if manner.isdigit():
            return self.reply(int(manner), Content_Length=0)
        if manner == "redirect":
            return self.reply(302, Location="/a.wav~private?v=hunter2")
        if manner.startswith("private"):
            return self.reply(200, file.read_bytes()) if "?pass=" in manner else self.reply(401)
        if manner == "unsized":
            return self.reply(200, file.read_bytes())
        if manner == "dropped":
            return self.reply(200, file.read_bytes()[:999], Content_Length=file.stat().st_size)
        if manner.startswith("ranges") and "Range" in self.headers:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            if manner == "ranges-fail" and 0 < first < last:
                return self.reply(503)
            part = file.read_bytes()[first : last + 1]
            return self.reply(206, part, Content_Length=len(part))
        if manner == "ranges" and self.command == "GET":
            return self.reply(400)
        return super().send_head()

    def reply(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        return io.BytesIO(content)

    def copyfile(self, source, destination):
        with suppress(ConnectionError):  # a client may want only the headers
            shutil.copyfileobj(source, destination)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    soundfile.write(folder / "long.wav", PCM, RATE)
    soundfile.write(folder / "short.wav", PCM[:RATE], RATE)
    return folder


@pytest.fixture(scope="module")
def web(root):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_sources_on_a_web_server(root, web):
    for label in ("a", "tür b"):
        (root / "set" / label).mkdir(parents=True)
    shutil.copy(root / "short.wav", root / "set/a/x #1?%20::.wav")
    with av.open(str(root / "set/tür b/y.m4a"), "w") as container:
        track = container.add_stream("alac", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(PCM[:RATE].T, format="s16", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux(track.encode(frame) + track.encode(None))
    rows = "path,label\nset/a/x #1?%20::.wav,a\nset/tür b/y.m4a,tür b"
    (root / "m.csv").write_text(rows, "utf-8")
    for source in ("m.csv", "set"):
        clips = read_source(f"{web}/{source}")
        assert [clip.label for clip in clips] == ["a", "tür b"]
        for clip in clips:
            np.testing.assert_array_equal(decode(clip.path)[0], WAVE[:RATE])


@pytest.mark.parametrize("manner", ["whole", "unsized", "ranges"])
def test_a_long_file_is_read_with_or_without_ranges(web, manner):
    samples, _ = decode(f"{web}/long.wav~{manner}", 60, 61)
    np.testing.assert_array_equal(samples, WAVE[60 * RATE : 61 * RATE])


@pytest.mark.parametrize("name", ["no.wav", "a.wav~410"])
def test_a_missing_file_is_the_clips_own_fault(web, name):
    with pytest.raises(InputError, match="not found"):
        decode(f"{web}/{name}")


@pytest.mark.parametrize(
    "name",
    [
        *(f"a.wav~{manner}" for manner in (400, 403, 418, 429, 503, "redirect")),
        *("short.wav~dropped", "long.wav~ranges-fail"),
    ],
)
def test_a_failing_server_is_neither_a_bad_clip_nor_the_end_of_one(web, name):
    with pytest.raises(RunError, match="same command again") as caught:
        decode(f"{web}/{name}")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "error", [PermissionError("The token has expired."), Exception("503"), OSError("429")], ids=str
)
def test_an_unrecognised_failure_of_a_store_is_not_the_clips_fault(error):
    class Failing(fsspec.AbstractFileSystem):
        def _open(self, path, **options):
            raise error

    fsspec.register_implementation("failing", Failing, clobber=True)
    with pytest.raises(RunError, match=str(error)):
        decode("failing://bucket/a.wav")


def test_a_web_query_can_be_given_in_the_environment(web, monkeypatch):
    monkeypatch.setenv("FSSPEC_HTTP", '{"params": {"pass": "hunter2"}}')
    code = f"from pdfproj_dist.io.decoding import decode; decode('{web}/short.wav~private')"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_server_that_is_down_is_not_a_missing_file():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for source in ("set", "m.csv"):
            with pytest.raises(RunError, match="cannot be reached"):
                read_source(f"http://127.0.0.1:{deaf.getsockname()[1]}/{source}")


def test_a_name_that_fsspec_would_split_is_refused(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("x::y.wav", "z.wav"):
        (tmp_path / "a" / name).touch()
    with pytest.raises(InputError, match=r"Rename x::y\.wav"):
        read_source(tmp_path.as_uri())


@pytest.fixture
def bucket(root, web, monkeypatch):
    """The web server as S3, which reads an object by plain HEAD and GET."""
    (root / "bucket").mkdir(exist_ok=True)
    client = {"key": "a", "secret": "b", "endpoint_url": web}
    monkeypatch.setitem(fsspec.config.conf, "s3", client)
    return root / "bucket"


def test_an_earlier_listing_does_not_hide_a_new_object(root, bucket):
    fsspec.filesystem("s3").dircache["bucket"] = [{"name": "bucket/old.wav", "type": "file"}]
    shutil.copy(root / "short.wav", bucket / "new.wav")
    np.testing.assert_array_equal(decode("s3://bucket/new.wav")[0], WAVE[:RATE])


def test_a_refusal_by_s3_is_not_the_clips_fault(bucket):
    with pytest.raises(RunError, match="credentials"):
        decode("s3://bucket/a.wav~403")
