"""Print the API reference from the docstrings: python docs/api.py > docs/api.md"""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import pdfproj_dist
from pdfproj_dist.projection.branch import Extractor, Kind
from pdfproj_dist.reporting.accessor import CubeAccessor

ERRORS = pdfproj_dist.InputError, pdfproj_dist.RunError
HEAD = """# API reference

`python docs/api.py > docs/api.md` writes this page from the docstrings. The names import from
`pdfproj_dist`, except that `CubeAccessor` is `cube.pdfproj`, and `Kind` and `Extractor` are in
`pdfproj_dist.projection.branch`.
"""


def entries(name: str, item: Any, level: int = 2) -> Iterator[str]:
    """An object's heading, call and docstring, and then those of a class's public members."""
    yield f"{'#' * level} {name}"
    if call := signature(item):
        lines = textwrap.wrap(name + call, 96, subsequent_indent="    ")
        yield "\n".join(["```text", *lines, "```"])
    yield from sections(inspect.getdoc(item) or "")
    for key, member in vars(item).items() if inspect.isclass(item) else ():
        function = member.fget if isinstance(member, property) else inspect.unwrap(member)
        is_ours = inspect.isfunction(function) and function.__module__.startswith("pdfproj_dist")
        if is_ours and not key.startswith("_") and function.__doc__:
            yield from entries(f"{name}.{key}", member, level + 1)


def signature(item: Any) -> str | None:
    """The parameters and their defaults, without `self`, for what a user calls."""
    if isinstance(item, property) or item in (Extractor, CubeAccessor, *ERRORS):
        return None
    bare = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(item).parameters.values()
        if each.name != "self"
    ]
    return re.sub("<function .*? at 0x\\w+>", "...", str(inspect.Signature(bare)))


def sections(docstring: str) -> Iterator[str]:
    """NumPy's docstring sections, as Markdown."""
    text, *rest = re.split(r"\n\n(\w+)\n-+\n", docstring)
    yield text
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{body}\n```"
            continue
        rows = (
            (name, " ".join(meaning.split()).replace("|", r"\|"))
            for name, meaning in re.findall(r"^(\S.*)\n((?: .*\n?)+)", body, re.MULTILINE)
        )
        table = (f"| `{name}` | {meaning} |" for name, meaning in rows)
        yield "\n".join([f"| {title} | |", "|---|---|", *table])


def page() -> str:
    public = {name: getattr(pdfproj_dist, name) for name in pdfproj_dist.__all__}
    public |= {each.__name__: each for each in (CubeAccessor, Kind, Extractor)}
    names = sorted(public, key=str.lower)
    index = textwrap.fill(" · ".join(f"[{name}](#{name.lower()})" for name in names), 100)
    parts = (part for name in names for part in entries(name, public[name]))
    return "\n\n".join([HEAD + "\n" + index, *parts]) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
