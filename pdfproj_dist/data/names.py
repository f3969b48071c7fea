"""The many ways in which people spell one label, group, split or column."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.errors import InputError

logger = logging.getLogger("pdfproj")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_SYMBOL_LENGTH = 2  # up to here, as in `a` and `A` or `Am` and `AM`, case often has a meaning


def folded(name: str) -> str:
    """What is left of a name without its case and Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold()


def words(name: str) -> str:
    """A column's name without case or punctuation: `begin time s` for `Begin.Time..s.`."""
    return " ".join(re.findall(r"[^\W_]+", folded(name)))


def split_named(name: str) -> str | None:
    """`train`, `val` or `test`, if a name such as `Training set` or `esc_dev` says just one."""
    found = {_SPLITS.get(re.sub("(set|data)$", "", word)) for word in words(name).split()} - {None}
    return found.pop() if len(found) == 1 else None


def settle_splits(clips: list[Clip]) -> list[Clip]:
    """Validation clips are trained on if there are test clips, and otherwise tested."""
    role = "train" if any(clip.split == "test" for clip in clips) else "test"
    return [replace(clip, split=role) if clip.split == "val" else clip for clip in clips]


def merge_spellings(clips: list[Clip]) -> list[Clip]:
    """Give one spelling to labels, groups or folds that differ in case, spacing or Unicode form."""
    for field in ("label", "group", "fold"):
        if spelling := _commonest((getattr(clip, field) for clip in clips), field):
            changes: dict[str, Any] = {rare: {field: usual} for rare, usual in spelling.items()}
            clips = [replace(clip, **changes.get(getattr(clip, field), {})) for clip in clips]
    return clips


def _commonest(values: Iterable[str | None], field: str) -> dict[str, str]:
    """Maps each rarer spelling of a value to its commonest."""
    alike = defaultdict(list, {CHECKED: [CHECKED]})
    for value, _ in Counter(values).most_common():
        if value and value != CHECKED:
            alike[_unspaced(folded(value))].append(value)
    spelling: dict[str, str] = {}
    problems = []
    for key, (first, *others) in alike.items():
        if not others:
            continue
        shown = " and ".join(map(repr, (first, *others)))
        cases = {_unspaced(unicodedata.normalize("NFC", each)) for each in (first, *others)}
        if field == "label" and len(key) <= _SYMBOL_LENGTH and len(cases) > 1:
            problems.append(
                f"The labels {shown} differ only in case, so they may be one label or several. "
                "Spell them alike, or make them differ in more than case."
            )
        else:
            logger.warning(f"The {field}s {shown} are taken as one, {first!r}.")
            spelling |= dict.fromkeys(others, first)
    if problems:
        raise InputError(*problems)
    return spelling


def _unspaced(name: str) -> str:
    return re.sub(r"[\s\u200b\ufeff]", "", name)
