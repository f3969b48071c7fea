"""What every command on a saved classifier begins with."""

lazy from pdfproj_dist.model.files import read_model
lazy from pdfproj_dist.model.model import Model
lazy from pdfproj_dist.workflow.warmup import ensure_compiled


def ready_model(location: str, detection: bool = False) -> Model:
    """A bad model is refused before any wait for the compiler."""
    model = read_model(location)
    ensure_compiled(detection)
    return model
