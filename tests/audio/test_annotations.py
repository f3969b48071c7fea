import logging

import numpy as np
import pytest
import soundfile

from pdfproj_dist.data.annotations import read_marks
from pdfproj_dist.data.clips import CHECKED
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.errors import InputError

EVENTS = [(1.0, 1.5, "tür, zu"), (2.25, 3.0, 'say "a"')]
AUDACITY = '1.0\t1.5\ttür, zu\n\\\t100\t4000\n2.25\t3.0\tsay "a"\n'
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tSpecies\tNotes\r\n"
RAVEN_ROWS = "".join(
    f"{number}\t{view} 1\t1\t{start}\t{end}\t0\t{label}\tfaint\r\n"
    for number, (start, end, label) in enumerate(EVENTS)
    for view in ("Waveform", "Spectrogram")
)


def text_grid(tiers, long=True):
    """Each tier is a list of (start, end, text), or of (time, mark)."""

    def entry(key, value):
        value = '"' + value.replace('"', '""') + '"' if isinstance(value, str) else value
        return f"{key} = {value} \n" if long else f"{value}\n"

    text = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
    text += entry("xmin", 0) + entry("xmax", 5) + "tiers? " * long + "<exists>\n"
    text += entry("size", len(tiers))
    for name, items in tiers.items():
        text += "item [1]:\n" * long
        text += entry("class", "IntervalTier" if len(items[0]) == 3 else "TextTier")
        text += entry("name", name) + entry("xmin", 0) + entry("xmax", 5)
        text += entry("intervals: size", len(items))
        for item in items:
            text += "intervals [1]:\n" * long + "".join(entry("x", each) for each in item)
    return text


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            soundfile.write(path, np.zeros(5000), 1000)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture(autouse=True)
def _log_reaches_caplog(monkeypatch):
    monkeypatch.setattr(logging.getLogger("pdfproj"), "propagate", True)


def events(source, *options):
    return [(clip.start, clip.end, clip.label) for clip in read_source(str(source), *options)]


WITH_GAPS = {"calls": [(0, 1.0, ""), EVENTS[0], (1.5, 2.25, " "), EVENTS[1], (3.0, 5, "")]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.1.txt", AUDACITY),
        ("A.1_labels.TXT", "\ufeffstart\tend\tlabel\r\n" + AUDACITY.replace(".", ",")),
        ("a.1.wav.txt", '1;1,5;tür, zu;;\n;;\n2,25;3;"say ""a"""'),
        ("a.1.Table.1.selections.txt", RAVEN + RAVEN_ROWS),
        ("a.1.TextGrid", text_grid(WITH_GAPS)),
        ("a.1.TextGrid", text_grid(WITH_GAPS, long=False).encode("utf-16")),
    ],
    ids=["audacity", "decimal commas", "spreadsheet", "raven", "praat", "short praat"],
)
def test_each_format_gives_each_event_once(tmp_path, name, content):
    write(tmp_path, {"a.1.wav": None, name: content, "README.txt": "1 recording, 2 calls"})
    assert events(tmp_path) == events(tmp_path / name) == EVENTS
    assert read_source(str(tmp_path))[0].path == str(tmp_path / "a.1.wav")


def test_files_from_the_real_programs_are_read(shared_data):
    counts = {path.name: len(read_marks(str(path))) for path in shared_data.glob("annotations/*")}
    assert counts["crowsetta_birds.Table.1.selections.txt"] == 6
    assert counts["crowsetta_maea.TextGrid"] == 7
    assert counts["crowsetta_spinetail.audacity.txt"] == 18
    assert counts["opensoundscape_empty.Table.1.selections.txt"] == 0


def test_a_formula_that_was_escaped_comes_back_as_it_was(tmp_path):
    write(tmp_path, {"a.wav": None, "a.txt": RAVEN + "1\tView\t1\t1\t2\t0\t'=1+1"})
    assert events(tmp_path) == [(1, 2, "=1+1")]


def test_a_raven_table_may_have_been_saved_by_a_spreadsheet(tmp_path):
    write(tmp_path, {"a.wav": None, "a.csv": (RAVEN + RAVEN_ROWS).replace("\t", ";")})
    assert events(tmp_path / "a.csv") == EVENTS


def test_a_point_starts_an_event_of_its_labels_usual_length(tmp_path):
    write(tmp_path, {"a.wav": None, "a.txt": "0\t0.5\ta\n1\t1\ta\n2\t2\ta\n2.25\t2.25\ta\n5\t5\ta"})
    assert [span[:2] for span in events(tmp_path)] == [
        *[(0, 0.5), (1, 1.5), (2, 2.25), (2.25, 2.75), (4.5, 5)]
    ]
    write(tmp_path, {"a.txt": "1\t1\t"})
    assert events(tmp_path) == [(1, 1.2, "event")]


def test_a_mark_a_little_outside_is_cut_to_its_recording(tmp_path):
    write(tmp_path, {"a.wav": None, "a.txt": "-0.1\t1\ta\n4.9\t5.3\ta\n4.95\t50\tb"})
    assert events(tmp_path) == [(0, 1, "a"), (4.9, 5, "a"), (4.95, 50, "b")]


def test_what_counts_as_checked(tmp_path, caplog):
    files = {"a.txt": "0\t2\t(checked)\n1\t1.5\ta", "b.txt": "", "c.selections.txt": RAVEN}
    files["d.txt"] = "1\t2\t\n3\t4\ta"
    write(tmp_path, files | {f"{name}.wav": None for name in "abcde"})
    assert events(tmp_path) == [
        *[(0, 2, CHECKED), (1, 1.5, "a"), (None, None, CHECKED), (None, None, CHECKED)],
        *[(3, 4, "a"), (0, 1, CHECKED), (2, 5, CHECKED)],
    ]
    assert "d.txt row 1: has no label" in caplog.text
    assert "e.wav" in caplog.text


def test_recordings_without_events_may_come_first_or_alone(tmp_path):
    write(
        tmp_path,
        {
            f"quiet/{n}.{kind}": None if kind == "wav" else ""
            for n in range(60)
            for kind in ("wav", "txt")
        },
    )
    write(tmp_path, {"some/a.wav": None, "some/a.txt": AUDACITY})
    assert events(tmp_path / "quiet") == [(None, None, CHECKED)] * 60
    assert events(tmp_path)[60:] == EVENTS


def test_a_tier_that_comments_on_another_is_passed_over(tmp_path, caplog):
    tiers = {"tones": [(1.2, "H")], "words": EVENTS, "gloss": [(*e[:2], "x") for e in EVENTS]}
    write(tmp_path, {"a.wav": None, "a.TextGrid": text_grid(tiers)})
    assert events(tmp_path) == EVENTS
    assert caplog.text.count("'words' is read") == 1


def test_annotations_may_lie_apart_from_recordings_in_splits(tmp_path):
    write(tmp_path / "audio", {"train/a.wav": None, "test/b.wav": None})
    write(tmp_path / "marks", {"a.txt": "1\t2\tx", "b.txt": "1\t2\ty"})
    clips = read_source(str(tmp_path / "marks"), audio=str(tmp_path / "audio"))
    assert [(clip.label, clip.split) for clip in clips] == [("x", "train"), ("y", "test")]


def test_a_raven_table_of_several_files_needs_their_offsets(tmp_path):
    rows = ["Begin Time (s)\tEnd Time (s)\tBegin Path\tCall\tFile Offset (s)"]
    rows += ["1\t2\tD:\\field\\a.wav\tx\t1", "6\t8\tD:\\field\\b.wav\ty\t1"]
    write(tmp_path, {"a.wav": None, "b.wav": None, "a.selections.txt": "\n".join(rows)})
    found = [(clip.path, clip.start, clip.end) for clip in read_source(str(tmp_path))]
    assert found == [(f"{tmp_path}/a.wav", 1, 2), (f"{tmp_path}/b.wav", 1, 3)]
    write(tmp_path, {"a.selections.txt": "\n".join(row.rpartition("\t")[0] for row in rows)})
    with pytest.raises(InputError, match="File Offset"):
        read_source(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.TextGrid", text_grid({"Notes": [(0, 1, "x")], "Call": EVENTS})),
        ("a.txt", RAVEN.replace("Species", "Call") + RAVEN_ROWS),
    ],
    ids=["praat", "raven"],
)
def test_rival_tiers_or_columns_must_be_chosen_between(tmp_path, name, content):
    write(tmp_path, {"a.wav": None, name: content})
    with pytest.raises(InputError, match="--columns label="):
        read_source(str(tmp_path))
    assert events(tmp_path, {"label": "call"}) == EVENTS


def test_every_faulty_file_is_named(tmp_path):
    files = {"a.txt": "1\t2\ta\n3\t2\ta", "b.TextGrid": text_grid(WITH_GAPS)[:-60]}
    files |= {"c.txt": "A transcript.", "d.txt": "n/a\t1\ta\n2\t3\ta", "lost_2.txt": AUDACITY}
    write(tmp_path, files | {f"{name}.wav": None for name in ("a", "b", "c", "d", "lost")})
    with pytest.raises(InputError) as caught:
        read_source(str(tmp_path))
    for name, problem in zip(files, caught.value.problems, strict=True):
        assert name in problem.partition(": ")[0]


def test_notes_in_label_folders_leave_the_labels_alone(tmp_path):
    write(tmp_path, {"dog/a.wav": None, "dog/a.txt": "0 4679 She had", "cat/b.wav": None})
    write(tmp_path, {"cat/b.txt": "", "cut from.txt": AUDACITY})
    assert events(tmp_path) == [(None, None, "cat"), (None, None, "dog")]
