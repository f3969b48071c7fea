"""The rule for every stored format: a release opens earlier versions, and refuses later ones."""

from pdfproj_dist.errors import InputError


def refuse_later_format(location: str, what: str, found: int, latest: int) -> None:
    if found > latest:
        raise InputError(
            f"{location}: the {what} has format {found}, and this release reads up to {latest}. "
            "Upgrade pdfproj."
        )
