"""When a recording began, by its recorder's metadata or its name."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

from pdfproj_dist.io import locations
from pdfproj_dist.io.audio_file import AudioFile

_MOST_CHUNKS, _MOST_BYTES = 64, 1 << 16
_WAMD_TIMESTAMP = 5
_GUANO = re.compile(r"^\s*Timestamp\s*:\s*(\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.Z+-]*)", re.MULTILINE)
_AUDIOMOTH = re.compile(
    r"Recorded at (\d\d:\d\d:\d\d \d\d/\d\d/\d{4}) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)"
)
_IN_NAME = re.compile(r"(?<!\d)((?:19|20)\d{6})[_$T-](\d{6})(?:_(\d{3}))?(?!\d)")
_UNIX_NAME = re.compile(r"([56][0-9A-F]{7})\.WAV")  # AudioMoth's early firmware
_TRIGGERED_NAME = re.compile(r"\d{8}_\d{6}T\.WAV$")  # AudioMoth has cut the silences out


def recorder_time(audio: AudioFile) -> datetime | None:
    """The time of a file's first sample, with its offset from UTC if the recorder gives one."""
    name = locations.base_name(audio.path)
    if _TRIGGERED_NAME.search(name):
        return None
    chunks = dict(_metadata(audio))
    for read, text in (
        (_from_guano, chunks.get(b"guan")),
        (_from_wamd, chunks.get(b"wamd")),
        (_from_audiomoth, chunks.get(b"LIST")),
        (_from_name, name),
    ):
        with suppress(ValueError, struct.error):  # no such date
            if text and (time := read(text)) and 1900 < time.year < 2200:  # type: ignore[arg-type]
                return time
    return None


def _metadata(audio: AudioFile) -> Iterator[tuple[bytes, bytes]]:
    """A WAV file's chunks that may hold a time. Some follow the samples."""
    start = 12
    for _ in range(_MOST_CHUNKS if audio.head[:4] + audio.head[8:12] == b"RIFFWAVE" else 0):
        if len(head := audio.read_at(start, 8)) < 8:
            return
        name, size = struct.unpack("<4sI", head)
        if name in (b"guan", b"wamd", b"LIST"):
            content = audio.read_at(start + 8, min(size, _MOST_BYTES))
            if name != b"LIST" or content.startswith(b"INFO"):
                yield name, content
        start += 8 + size + size % 2


def _from_guano(chunk: bytes) -> datetime | None:
    found = _GUANO.search(chunk.decode(errors="replace"))
    return datetime.fromisoformat(found[1]) if found else None


def _from_wamd(chunk: bytes) -> datetime | None:
    """Wildlife Acoustics' own chunk, of numbered fields."""
    start = 0
    while start < len(chunk):
        field, size = struct.unpack_from("<HI", chunk, start)
        start += 6 + size
        if field == _WAMD_TIMESTAMP:
            return datetime.fromisoformat(chunk[start - size : start].decode().strip("\0 "))
    return None


def _from_audiomoth(chunk: bytes) -> datetime | None:
    if not (found := _AUDIOMOTH.search(chunk.decode(errors="replace"))):
        return None
    clock, sign, hours, minutes = found.groups("0")
    offset = timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1)
    return datetime.strptime(clock, "%H:%M:%S %d/%m/%Y").replace(tzinfo=timezone(offset))


def _from_name(name: str) -> datetime | None:
    if found := _IN_NAME.search(name):
        return datetime.strptime("{} {}.{}".format(*found.groups("0")), "%Y%m%d %H%M%S.%f")
    found = _UNIX_NAME.fullmatch(name)
    return datetime.fromtimestamp(int(found[1], 16), UTC) if found else None
