"""From what the user names to the clips or files that it means."""

from collections.abc import Mapping, Sequence

from pdfproj_dist.data import annotations
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.folders import Tree, no_audio, read_label_folders
from pdfproj_dist.data.manifest import MANIFEST_EXTENSIONS, NoHeaderError, read_manifest
from pdfproj_dist.data.names import merge_spellings, settle_splits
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


def find_audio(paths: Sequence[str]) -> list[str]:
    """Each file as typed, and the audio below each folder, in the order given.

    A file that is missing or is not audio is left for decoding to report.
    """
    files: list[str] = []
    problems: list[str] = []
    for path in paths:
        try:
            locations.refuse_credentials(path)
            if locations.extension(path) in MANIFEST_EXTENSIONS:
                raise InputError(f"{path}: is a manifest. Give audio, or use `pdfproj evaluate`.")
            if locations.is_folder(path):
                files += (tree := Tree(path)).audio
                problems += tree.problems or ([] if tree.audio else [no_audio(path)])
            else:
                files.append(path)
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return files
