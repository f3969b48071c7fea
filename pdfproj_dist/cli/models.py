"""What every command on a saved classifier begins with."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pdfproj_dist.model.model import Model


def ready_model(location: str, detection: bool = False) -> "Model":
    """A bad model is refused before any wait for the compiler."""
    from pdfproj_dist.model.files import read_model
    from pdfproj_dist.workflow.warmup import ensure_compiled

    model = read_model(location)
    ensure_compiled(detection)
    return model
