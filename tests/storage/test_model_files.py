from pathlib import Path

from pdfproj_dist.model.files import model_files, read_model, write_model

STORED = Path(__file__).parents[1] / "stored" / "format-1"


def test_a_model_is_read_from_where_it_was_written(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = read_model(str(STORED))
    for _ in range(2):
        write_model(model, "~/saved")
    assert {each.name for each in (tmp_path / "saved").iterdir()} == set(model_files(model))
    assert read_model("~/saved").labels == model.labels
