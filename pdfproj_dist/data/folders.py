"""Find the audio in folders, past the clutter that operating systems leave."""

import os
from collections.abc import Iterator
from pathlib import PurePath

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.damage import CutShortError
from pdfproj_dist.io.decoding import read_header

AUDIO_EXTENSIONS = frozenset(
    {".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".mp2"}
    | {".m4a", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".sph", ".nist", ".voc"}
)
_UNDECODABLE_EXTENSIONS = frozenset(
    {".aac", ".ac3", ".alac", ".amr", ".ape", ".dsf", ".dts", ".gsm", ".m4b", ".m4p", ".m4r"}
    | {".mka", ".mpc", ".pcm", ".ra", ".raw", ".shn", ".spx", ".tta", ".weba", ".wma", ".wv"}
    | {".3ga", ".3gp", ".avi", ".mkv", ".mov", ".mp4", ".webm"}
)
_SYSTEM_FOLDERS = frozenset(
    {"__MACOSX", "__pycache__", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}
)
_SPLIT_NAMES = frozenset({"train", "training", "test", "testing", "val", "valid", "validation"})
_LAYOUT = "Put each label's files in a subfolder named after it, or give a manifest."


def read_label_folders(root: str) -> list[Clip]:
    """The clips of a folder that has one subfolder for each label."""
    if _is_run(root, entries := _entries(root)):
        raise InputError(f"{root}: is a run's folder. To run its job again, give its job.toml.")
    clips: list[Clip] = []
    problems: list[str] = []
    loose: list[str] = []
    for name, is_folder in entries:
        path = locations.join(root, name)
        if is_folder:
            if not (_loops_back(path, (root,)) or _holds_only_results(path)):
                clips += [Clip(file, name) for file in audio_below(path, problems, (root,))]
        elif _is_audio(path, problems):
            loose.append(path)
    if loose and not clips:
        problems.append(f"{root}: its audio, such as {loose[0]}, is in no subfolder. {_LAYOUT}")
    else:
        problems += [f"{path}: has no label, as it is in no subfolder. {_LAYOUT}" for path in loose]
    labels = {clip.label.lower() for clip in clips}
    if len(labels) > 1 and labels <= _SPLIT_NAMES:
        problems.append(
            f"{root}: its subfolders name a split, not labels. Give one of them as the source, "
            "or a manifest with a `split` column."
        )
    if not clips and not problems:
        problems.append(f"{root}: holds no audio. {_LAYOUT}")
    if problems:
        raise InputError(*sorted(problems))
    return clips


def audio_below(folder: str, problems: list[str], above: tuple[str, ...] = ()) -> list[str]:
    """The audio files at any depth, sorted. What might be lost audio is added to `problems`."""
    known = len(problems)
    files = list(_walk(folder, problems, above))
    if not files and len(problems) == known:
        problems.append(f"{folder}: holds no audio. Add audio files to it, or leave it out.")
    return files


def _walk(folder: str, problems: list[str], above: tuple[str, ...]) -> Iterator[str]:
    try:
        entries = _entries(folder)
    except InputError as error:
        problems += error.problems
        return
    if _is_run(folder, entries):
        return
    trail = (*above, folder)
    for name, is_folder in entries:
        path = locations.join(folder, name)
        if is_folder:
            if not _loops_back(path, trail):
                yield from _walk(path, problems, trail)
        elif _is_audio(path, problems):
            yield path


def _is_run(folder: str, entries: list[tuple[str, bool]]) -> bool:
    """A run's results may lie inside its source, and a synthetic run's include audio."""
    if ("run.json", False) not in entries:
        return False
    with locations.open_binary(locations.join(folder, "run.json")) as file:
        return b"pdfproj_format" in file.read(100)


def _holds_only_results(folder: str) -> bool:
    """Whether it is a run, or holds runs and no audio, as `runs/` does after `pdfproj run .`."""
    try:
        entries = _entries(folder)
        inner = (locations.join(folder, name) for name, is_folder in entries if is_folder)
        has_run = _is_run(folder, entries) or any(_is_run(each, _entries(each)) for each in inner)
    except InputError:  # reported when its audio is looked for
        return False
    return has_run and not any(_walk(folder, [], ()))


def _entries(folder: str) -> list[tuple[str, bool]]:
    """The name of each entry that is not clutter, and whether it is a folder."""
    with locations.reading(folder):
        entries = locations.entries(folder).items()
    return sorted(e for e in entries if not e[0].startswith(".") and e[0] not in _SYSTEM_FOLDERS)


def _loops_back(folder: str, trail: tuple[str, ...]) -> bool:
    """Whether a link leads to a folder that is being read, or to one that holds it."""
    if not os.path.islink(folder):
        return False
    target = os.path.realpath(folder)
    return any(PurePath(os.path.realpath(step)).is_relative_to(target) for step in trail)


def _is_audio(path: str, problems: list[str]) -> bool:
    extension = locations.extension(path)
    if extension in AUDIO_EXTENSIONS:
        return True
    if extension in _UNDECODABLE_EXTENSIONS:
        problems.append(
            f"{path}: {extension} files cannot be decoded. Convert it to WAV or FLAC, or move it."
        )
    elif os.path.islink(path) and not os.path.exists(path):
        problems.append(f"{path}: is a link that leads nowhere. Repair it or remove it.")
    elif not extension[1:].isidentifier():  # "take" and "take.001" say nothing of their content
        try:
            read_header(path)
        except InputError as error:
            return isinstance(error, CutShortError)
        return True
    return False
