"""Find the audio in folders, past the clutter that operating systems leave."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import PurePath

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.names import folded, split_named
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.decoding import is_audio

# These are meant as audio, so one that cannot be decoded is refused rather than passed over.
AUDIO_EXTENSIONS = frozenset(
    {".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".mp2"}
    | {".m4a", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".sph", ".nist", ".voc"}
    | {".aac", ".ac3", ".alac", ".amr", ".ape", ".dsf", ".dts", ".gsm", ".m4b", ".m4p", ".m4r"}
    | {".mka", ".mpc", ".pcm", ".ra", ".raw", ".shn", ".spx", ".tta", ".weba", ".wma", ".wv"}
    | {".3g2", ".3ga", ".3gp", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm", ".wmv"}
)
_SYSTEM_FOLDERS = frozenset(
    {"__MACOSX", "__pycache__", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}
)
_PROBES = 100  # of another extension's files, none of them audio, before the rest are passed over
_FOLD = re.compile(r"(.*[\W_])?(fold|cv|split)[\W_]*\d+", re.IGNORECASE)
_LAYOUT = (
    "Put each label's files in a subfolder named after it, put Raven, Audacity or Praat files "
    "beside the recordings, or give a manifest."
)

Names = tuple[str, ...]  # the steps from a tree's root


class Tree:
    """Everything below a folder, in sorted order. What might be lost audio is in `problems`."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.files: dict[str, Names] = {}
        self.folders: dict[Names, str] = {}
        self.runs: list[Names] = []
        self.problems: list[str] = []
        self._walk(root, (), (root,))

    def _walk(self, folder: str, names: Names, trail: tuple[str, ...]) -> None:
        entries = visible_entries(folder)
        if entries.get("run.json") is False and _is_run(folder):
            self.runs.append(names)
            return
        self.folders[names] = folder
        for name, is_folder in entries.items():
            try:
                path = locations.join(folder, name)
                if not is_folder:
                    self.files[path] = (*names, name)
                elif not _loops_back(path, trail):
                    self._walk(path, (*names, name), (*trail, path))
            except InputError as error:
                self.problems += error.problems

    @cached_property
    def audio(self) -> dict[str, Names]:
        """The files that have an audio extension, and the others whose content is audio."""
        found, misses, hits = {}, Counter[str](), {""}
        for path, names in self.files.items():
            extension = posixpath.splitext(names[-1])[1].lower()
            if extension in AUDIO_EXTENSIONS:
                found[path] = names
            elif os.path.islink(path) and not os.path.exists(path):
                self.problems.append(f"{path}: is a link that leads nowhere. Repair or remove it.")
            elif (extension in hits or misses[extension] < _PROBES) and is_audio(path):
                found[path] = names
                hits.add(extension)
            else:
                misses[extension] += 1
        return found

    def parts(self) -> dict[str, dict[str, str]]:
        """The `split` or `fold` that each subfolder with audio names, if they all name one."""
        tops = {names[0] if len(names) > 1 else "" for names in self.audio.values()}
        splits = {top: split for top in tops if (split := split_named(top))}
        if len(splits) == len(tops):
            is_divided = len(set(splits.values())) > 1
            return {top: {"split": split} if is_divided else {} for top, split in splits.items()}
        if all(map(_FOLD.fullmatch, tops)):
            return {top: {"fold": top} if len(tops) > 1 else {} for top in tops}
        return {}


def read_label_folders(tree: Tree) -> list[Clip]:
    """The clips of a folder with a subfolder for each label, perhaps inside splits or folds."""
    root, audio, parts = tree.root, tree.audio, tree.parts()
    problems = list(tree.problems)
    # With files directly inside, `train` is a vehicle and `test_tone` a tone.
    flat = {names[0] for names in audio.values() if len(names) == 2}
    if parts and flat >= parts.keys():
        if len(parts) > 1 and any(parts.values()):
            problems.append(
                f"{root}: its subfolders name splits or folds, but hold no labels. {_LAYOUT}"
            )
        parts = {}
    elif not parts:
        nested = {names[0] for names in audio.values() if len(names) > 2} - flat
        named = sorted(top for top in nested if split_named(top) or _FOLD.fullmatch(top))
        if len({split_named(top) or top for top in named}) > 1:
            problems.append(
                f"{root}: {' and '.join(named)} name splits or folds, but other subfolders do "
                "not. Move the others out, or give a manifest."
            )
    depth = 1 if parts else 0
    loose = [path for path, names in audio.items() if len(names) == depth + 1]
    if loose and len(loose) == len(audio):
        problems.append(f"{root}: its audio, such as {loose[0]}, is in no subfolder. {_LAYOUT}")
    else:
        problems += [f"{path}: has no label, as it is in no subfolder. {_LAYOUT}" for path in loose]
    # A folder of runs, as `pdfproj run .` leaves, is no label.
    filled = {names[: depth + 1] for names in (*audio.values(), *tree.runs)}
    problems += [
        no_audio(folder)
        for names, folder in tree.folders.items()
        if len(names) == depth + 1 and names not in filled and (not parts or names[0] in parts)
    ]
    if not audio and not problems:
        problems.append(f"{root}: holds no audio. {_LAYOUT}")
    if problems:
        raise InputError(*sorted(problems))
    return [
        Clip(path, names[depth], fold=part.get("fold"), split=part.get("split"))
        for path, names in audio.items()
        for part in [parts.get(names[0], {})]
    ]


def no_audio(folder: str) -> str:
    return f"{folder}: holds no audio. Add audio files to it, or leave it out."


class Finder:
    """Finds the files that a table names, though perhaps not as the disk spells them.

    A name may differ in case or Unicode form, or lack its extension. With `search`, it may
    also lie deeper in the folder, or be the path that it had on another machine.
    """

    def __init__(self, folder: str, search: bool) -> None:
        self.folder = folder
        self._search = search and not folder.startswith(("http://", "https://"))
        self._found: dict[str, str] = {}
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find(self, typed: str) -> str:
        """The file's location, or where it was expected. Decoding reports a missing file."""
        if typed not in self._found:
            path = locations.resolve(typed, self.folder)
            found = [] if locations.is_url(path) else self._respelled(path)
            if not found and self._search and not locations.is_url(typed):
                found = self._searched(folded(typed.replace("\\", "/")).removeprefix("./"))
            if len(found) > 1 and path not in found:
                raise InputError(f"{typed!r} may be {found[0]} or {found[1]}. Give its full path.")
            self._found[typed] = found[0] if len(found) == 1 else path
        return self._found[typed]

    def _respelled(self, path: str) -> list[str]:
        if os.path.lexists(path):
            return [path]
        parent, name = os.path.split(path)
        if parent not in self._listings:
            listing = self._listings[parent] = defaultdict(list)
            for folder in self._respelled(parent) if name else ():
                if os.path.isdir(folder) and os.access(folder, os.R_OK):
                    for each in visible_entries(folder):
                        for key in _keys(each):
                            listing[key].append(os.path.join(folder, each))
        return self._listings[parent].get(folded(name), [])

    def _searched(self, typed: str) -> list[str]:
        is_absolute = re.match("/|[a-z]:/", typed)
        return [
            path
            for relative, path in self._by_name.get(posixpath.basename(typed), ())
            if (typed.endswith(relative) if is_absolute else relative.endswith(f"/{typed}"))
        ]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, str]]]:
        index = defaultdict(list)
        for path, (*folders, name) in Tree(self.folder).files.items():
            for key in _keys(name):
                index[key].append((folded("/".join(["", *folders, key])), path))
        return index


def _keys(name: str) -> list[str]:
    stem, extension = posixpath.splitext(name := folded(name))
    return [name, stem] if extension in AUDIO_EXTENSIONS else [name]


def visible_entries(folder: str) -> dict[str, bool]:
    """The name of each entry that is not clutter, and whether it is a folder."""
    with locations.reading(folder):
        entries = sorted(locations.entries(folder).items())
    return {name: kind for name, kind in entries if name[0] != "." and name not in _SYSTEM_FOLDERS}


def _is_run(folder: str) -> bool:
    """A run's results may lie inside its source, and a synthetic run's include audio."""
    with locations.open_binary(locations.join(folder, "run.json")) as file:
        return b"pdfproj_format" in file.read(100)


def _loops_back(folder: str, trail: tuple[str, ...]) -> bool:
    """Whether a link leads to a folder that is being read, or to one that holds it."""
    if not os.path.islink(folder):
        return False
    target = os.path.realpath(folder)
    return any(PurePath(os.path.realpath(step)).is_relative_to(target) for step in trail)
