import pytest
from detection.test_detector import detector


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A saved detector, one of whose labels looks like a formula."""
    folder = tmp_path_factory.mktemp("detector") / "model"
    detector().save(folder)
    text, label = (folder / "model.json").read_text(), detector().classes_[0]
    (folder / "model.json").write_text(text.replace(f'"{label}"', '"=1+1"'))
    return folder
