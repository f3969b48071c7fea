"""From what the user names to the clips or files that it means."""

from collections.abc import Mapping, Sequence

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.folders import audio_below, read_label_folders
from pdfproj_dist.data.manifest import MANIFEST_EXTENSIONS, read_manifest
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations


def read_source(
    source: str, columns: Mapping[str, str] | None = None, audio: str | None = None
) -> list[Clip]:
    """The clips of a folder of label subfolders or of a manifest, at a path or URL."""
    location = locations.absolute(source)
    if locations.is_folder(location):
        return read_label_folders(location)
    if locations.extension(location) in MANIFEST_EXTENSIONS:
        return read_manifest(location, columns or {}, audio and locations.absolute(audio))
    with locations.open_binary(location):  # so that a missing source is called missing
        raise InputError(
            f"{source}: is not a source of labelled clips. Give a folder with one subfolder for "
            "each label, or a manifest saved as .csv or .tsv."
        )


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
            files += audio_below(path, problems) if locations.is_folder(path) else [path]
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return files
