"""The record that says where one labelled clip is."""

from dataclasses import dataclass

CHECKED = "(checked)"  # labels a stretch, or a whole file, in which every event is marked


@dataclass(frozen=True)
class Clip:
    """A labelled file, or the span of one from `start` to `end` seconds."""

    path: str  # absolute, or a URL
    label: str
    group: str | None = None
    fold: str | None = None
    split: str | None = None  # "train" or "test"
    start: float | None = None
    end: float | None = None
    origin: str = ""  # for messages, such as "clips.csv row 12"

    def locate(self, message: str) -> str:
        """Prefix a message with the manifest row that this clip came from, if any."""
        return f"{self.origin}: {message}" if self.origin else message
