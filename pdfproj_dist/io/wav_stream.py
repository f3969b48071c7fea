"""WAV from a pipe, as `arecord`, `sox` and `ffmpeg` write it: each block as soon as it is there."""

import io
import struct
from collections.abc import Iterator

import numpy as np
import soundfile

from pdfproj_dist.errors import InputError
from pdfproj_dist.io import checks
from pdfproj_dist.io.audio_file import cut_short
from pdfproj_dist.io.sndfile import PLACEHOLDER_BYTES

_MOST_BYTES = 1 << 20  # in one read
_EXTENSIBLE = 0xFFFE
# By the format's tag and the bytes in a sample.
_SUBTYPES = {
    (1, 1): "PCM_U8",
    (1, 2): "PCM_16",
    (1, 3): "PCM_24",
    (1, 4): "PCM_32",
    (3, 4): "FLOAT",
    (3, 8): "DOUBLE",
    (6, 1): "ALAW",
    (7, 1): "ULAW",
}
_MAGIC = (b"RIFF", b"RF64")


class WavStream:
    """Reads the header at once, and is then an iterable of float32 blocks (frames, channels).

    A writer to a pipe cannot know its length, so a size of 0 or of 2 GB and more means "to the
    end". `arecord` writes a new header after each 2 GB, and the stream goes on through it.
    """

    def __init__(self, pipe: io.BufferedIOBase, name: str) -> None:
        self._pipe, self._name = pipe, name
        if pipe.read(4) not in _MAGIC:
            raise self._not_wav()
        self._format, self._size = self._header()
        self.sample_rate = self._format[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        rate, channels, width, subtype = self._format
        held = b""
        for content in self._samples():
            held += content
            if whole := len(held) - len(held) % (channels * width):
                raw, held = io.BytesIO(held[:whole]), held[whole:]
                options = {"samplerate": rate, "channels": channels, "subtype": subtype}
                yield soundfile.read(
                    raw, dtype="float32", always_2d=True, format="RAW", endian="LITTLE", **options
                )[0]

    def _samples(self) -> Iterator[bytes]:
        size, frame = self._size, self._format[1] * self._format[2]
        while True:
            is_stated, left = 0 < size < PLACEHOLDER_BYTES, size
            while left:
                if not (content := self._pipe.read1(min(left, _MOST_BYTES))):
                    if is_stated:
                        raise cut_short(self._name)
                    return
                left -= len(content)
                yield content
            following = self._pipe.read(4)
            if is_stated:
                following = self._after_chunks(following, size)
            if following in _MAGIC:
                yield bytes(-size % frame)
                form, size = self._header()
                if form != self._format:
                    raise InputError(f"{self._name}: its format changes midway. Send one format.")
            else:
                yield following
                yield from iter(lambda: self._pipe.read1(_MOST_BYTES), b"")
                return

    def _after_chunks(self, name: bytes, size: int) -> bytes:
        """Pass over the tags after a file's samples. Returns the next file's magic, if any."""
        while name:
            if size % 2 and not name[0]:  # a padding byte
                name = name[1:] + self._pipe.read(1)
            if name in _MAGIC:
                break
            self._skip(size := int.from_bytes(self._pipe.read(4), "little"))
            name = self._pipe.read(4)
        return name

    def _header(self) -> tuple[tuple[int, int, int, str], int]:
        """The rate, channels, bytes in a sample and subtype; and the samples' stated size."""
        form = b""
        if self._pipe.read(8)[4:] != b"WAVE":
            raise self._not_wav()
        while len(chunk := self._pipe.read(8)) == 8:
            name, size = struct.unpack("<4sI", chunk)
            if name == b"data" and len(form) >= 16:
                return self._parse(form), size
            content = self._pipe.read(min(size, 40))
            self._skip(size + size % 2 - len(content))
            form = content if name == b"fmt " else form
        raise self._not_wav()

    def _parse(self, form: bytes) -> tuple[int, int, int, str]:
        tag, channels, rate, _, frame, bits = struct.unpack_from("<HHIIHH", form)
        checks.check_format(self._name, rate, channels)
        tag, width = int.from_bytes(form[24:26], "little") if tag == _EXTENSIBLE else tag, bits // 8
        if (tag, width) not in _SUBTYPES or not 0 < frame == channels * width:
            raise InputError(
                f"{self._name}: its samples are in a form that cannot be streamed. Send PCM or "
                "floats, as with `arecord -f S16_LE` or `ffmpeg -c:a pcm_s16le`."
            )
        return rate, channels, width, _SUBTYPES[tag, width]

    def _skip(self, size: int) -> None:
        while size > 0 and (content := self._pipe.read(min(size, _MOST_BYTES))):
            size -= len(content)

    def _not_wav(self) -> InputError:
        return InputError(
            f"{self._name}: does not begin with a WAV header. Send WAV, as with `arecord -t wav`, "
            "`sox IN -t wav -` or `ffmpeg -i IN -f wav -`."
        )
