"""`pdfproj cache`."""

lazy from rich.filesize import decimal

from pdfproj_dist.cli.output import print_json, print_table, short_location
lazy from pdfproj_dist.io import locations
lazy from pdfproj_dist.storage import run
lazy from pdfproj_dist.storage.cache import CACHE, Cache, bound


def cache(folder: str = "runs", /, *, clear: bool = False, json: bool = False) -> None:
    """Show or clear the cache of features, HMMs and scores that the runs in a folder share.

    Parameters
    ----------
    folder
        A folder of runs, or one run's, at a path or URL.
    clear
        Delete all but what running jobs need. No finished run loses anything.
    json
        Print one object in place of the table.
    """
    home = run.folder_at(folder)
    with locations.reading(home.location):
        found = Cache(home / CACHE)
        if home.exists(run.IDENTITY) and not found.folder.names():
            found = Cache.choices_for(home)[0]
        if clear:
            found.trim(0)
        sizes = found.sizes()
    location, size = found.folder.location, sum(sizes.values())
    if json:
        print_json({"cache": location, "pieces": len(sizes), "bytes": size, "bound": bound()})
    else:
        rows = [["Pieces", f"{len(sizes):,}"], ["Size", decimal(size)], ["Bound", decimal(bound())]]
        print_table(["Cache", short_location(location)], rows)
