"""From what the user names to the clips or files that it means."""

from collections.abc import Mapping, Sequence

from pdfproj_dist.data import annotations
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.folders import Tree, no_audio, read_label_folders
from pdfproj_dist.data.manifest import (
    MANIFEST_EXTENSIONS,
    OTHER_NAMES,
    NoHeaderError,
    read_manifest,
)
from pdfproj_dist.data.names import merge_spellings, settle_splits, words
from pdfproj_dist.data.tables import read_table
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations


def read_source(
    source: str, columns: Mapping[str, str] | None = None, audio: str | None = None
) -> list[Clip]:
    """The labelled clips of a source, its `(checked)` rows included.

    Parameters
    ----------
    source
        The path or URL of a manifest, a folder of label subfolders, an annotation file, or a
        folder of recordings with annotation files.
    columns
        A table's own name for each of our columns, or "" to leave one unread. In annotation
        files, `label` names Raven's column or Praat's tier.
    audio
        The folder that holds the audio of a manifest or of annotation files.
    """
    location, named = locations.absolute(source), columns or {}
    audio = locations.absolute(audio) if audio else None
    if audio and not locations.is_url(audio) and not locations.is_folder(audio):
        raise InputError(f"{audio}: is not a folder. Give --audio the one that holds the audio.")
    read = _read_folder if locations.is_folder(location) else _read_file
    return merge_spellings(settle_splits(read(location, named, audio)))


def _read_folder(folder: str, named: Mapping[str, str], audio: str | None) -> list[Clip]:
    tree = Tree(folder)
    if () in tree.runs:
        raise InputError(f"{folder}: is a run's folder. To run its job again, give its job.toml.")
    if annotations.is_annotated(tree, named):
        return annotations.read_annotated_folder(tree, named, audio)
    if named or audio:
        raise InputError(
            f"{folder}: holds no annotation files, so --columns and --audio do not apply. "
            "Leave them out, or give a manifest as the source."
        )
    return read_label_folders(tree)


def _read_file(path: str, named: Mapping[str, str], audio: str | None) -> list[Clip]:
    extension = locations.extension(path)
    if extension not in (*MANIFEST_EXTENSIONS, *annotations.ANNOTATION_EXTENSIONS):
        with locations.open_binary(path):  # so that a missing source is called missing
            raise InputError(
                f"{path}: is not a source of labelled clips. Give a folder with one subfolder for "
                "each label, a manifest (.csv, .tsv, .xlsx), or Raven, Audacity or Praat files."
            )
    if extension == ".textgrid":  # which may be UTF-16
        return annotations.read_annotation_file(path, named, audio)
    try:
        return read_manifest(path, named, audio)
    except NoHeaderError:
        if "path" in named or annotations.read_marks(path, named.get("label")) is None:
            raise
    return annotations.read_annotation_file(path, named, audio)


def find_audio(
    paths: Sequence[str],
    columns: Mapping[str, str] | None = None,
    audio: str | None = None,
    spans: bool = True,
) -> tuple[list[Clip], list[tuple[str, str]]]:
    """Unlabelled clips in the order given; and each path that may hide some, with the cause.

    A file that is missing or is not audio is left for decoding to report.

    Parameters
    ----------
    paths
        Files, which are kept as typed; folders; and manifests, which need no labels.
    columns, audio
        As for `read_source`.
    spans
        Whether a manifest's `start` and `end` are read.
    """
    clips: list[Clip] = []
    problems: list[tuple[str, str]] = []
    manifests = {path for path in paths if locations.extension(path) in MANIFEST_EXTENSIONS}
    if (columns or audio) and not manifests:
        raise InputError("--columns and --audio are for manifests. Give one, or leave them out.")
    for path in paths:
        locations.refuse_credentials(path)
        if path in manifests:
            clips += _listed_audio(locations.absolute(path), columns or {}, audio, spans)
            continue
        try:
            if locations.is_folder(path):
                tree = Tree(path)
                clips += (Clip(each, "") for each in tree.audio)
                causes = tree.problems or ([] if tree.audio else [no_audio(path)])
                problems += ((path, cause) for cause in causes)
            else:
                clips.append(Clip(path, ""))
        except InputError as error:
            problems += ((path, cause) for cause in error.problems)
    return clips, problems


def _listed_audio(
    manifest: str, named: Mapping[str, str], audio: str | None, spans: bool
) -> list[Clip]:
    """A manifest's clips, with its column of paths standing in for the labels."""

    def path_columns(cells: list[str]) -> list[str]:
        exact = [cell for cell in cells if cell.lower() == named.get("path", "path").lower()]
        others = [cell for cell in cells if OTHER_NAMES["path"].fullmatch(words(cell))]
        return exact if exact or "path" in named else others

    if (table := read_table(manifest, path_columns)) is None:
        raise InputError(
            f"{manifest}: no row names the column `{named.get('path', 'path')}`. Add a header, or "
            "say which column holds the files with --columns path=NAME."
        )
    unread = ("group", "fold", "split", *(() if spans else ("start", "end", "duration")))
    own = dict.fromkeys(("path", "label"), path_columns(table.header)[0])
    named = {**named, **own, **dict.fromkeys(unread, "")}
    return read_manifest(manifest, named, audio and locations.absolute(audio))
