"""The templates of the offline pages, and what all of them may use."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

# XML refuses most of these, and the rest are invisible or reorder the text around them.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LONGEST_SHORT_LABEL = 28


def render(template: str, **values: Any) -> bytes:
    """Fill in a template. Every value is shown as text, with control characters escaped."""
    return _TEMPLATES.get_template(template).render(values).encode()


def printable(value: Any) -> Any:
    """Text with Python's escapes in place of control characters. Other values pass unchanged."""
    if not isinstance(value, str) or not _UNPRINTABLE.search(value):
        return value
    escaped = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], value)
    return type(value)(escaped)  # markup stays markup


def shortened(labels: Sequence[str]) -> list[str]:
    """Labels without the middles of long ones, unless two would then look alike."""
    half, whole = _LONGEST_SHORT_LABEL // 2, [printable(label) for label in labels]
    short = [f"{s[: half - 1]}…{s[-half:]}" if len(s) > 2 * half else s for s in whole]
    counts = Counter(short)
    return [own if counts[own] == 1 else label for own, label in zip(short, whole, strict=True)]


def percent(share: float) -> str:
    """A share to a tenth of a percent, which is never rounded to none or to all."""
    text = f"{share:.1%}".replace(".0%", "%")
    return {"0%": "under 0.1%", "100%": "over 99.9%"}.get(text, text) if 0 < share < 1 else text


def counted(count: int, noun: str) -> str:
    """As in "1 clip" and "1,200 clips"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


_TEMPLATES = Environment(
    loader=PackageLoader("pdfproj_dist.reporting"),
    autoescape=True,
    finalize=printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["zip"] = zip
_TEMPLATES.filters |= {
    "percent": percent,
    "counted": counted,
    "shortened": shortened,
    "grouped": "{:,}".format,
    "base64": _base64,
    "sha256": lambda text: _base64(hashlib.sha256(text.encode()).digest()),
}
