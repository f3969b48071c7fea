import datetime
import shutil
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
import soundfile

from pdfproj_dist.data.clips import CHECKED, Clip
from pdfproj_dist.data.sources import find_audio, read_source
from pdfproj_dist.errors import InputError
from pdfproj_dist.io import locations
from pdfproj_dist.io.decoding import decode

ODD_LABELS = ["007", "<b>", "=1+1", "NA", "door (slam), loud", "türklingel", "x [1]", "犬"]
CLUTTER = [".DS_Store", "a/._x.wav", "__MACOSX/a/x.wav", ".git/x.wav", "a/Thumbs.db", "a/README"]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def problems_of(source):
    with pytest.raises(InputError) as caught:
        read_source(str(source))
    return caught.value.problems


def manifest(folder, text, encoding="utf-8"):
    (folder / "clips.csv").write_bytes(text.encode(encoding))
    return str(folder / "clips.csv")


def test_odd_labels_are_kept_exactly(tmp_path):
    touch(tmp_path, *(f"{label}/x.wav" for label in ODD_LABELS))
    expected = [(str(tmp_path / label / "x.wav"), label) for label in ODD_LABELS]
    rows = "".join(f'"{label}/x.wav","{label}"\n' for label in ODD_LABELS)
    for source in (str(tmp_path), manifest(tmp_path, "path,label\n" + rows)):
        assert [(clip.path, clip.label) for clip in read_source(source)] == expected


def test_a_formula_that_was_escaped_comes_back_as_it_was(tmp_path):
    source = manifest(tmp_path, "path,label\nx.wav,'=1+1\ny.wav,''@a\nz.wav,'o")
    assert [clip.label for clip in read_source(source)] == ["=1+1", "'@a", "'o"]


def test_clutter_nesting_and_links(tmp_path):
    root = tmp_path / "set"
    touch(root, *CLUTTER, "a/x.WAV", "a/day 1/y.flac", "../elsewhere/z.wav")
    soundfile.write(root / "a/take.001", np.zeros(9), 8000, format="WAV")
    (root / "b").symlink_to(tmp_path / "elsewhere")
    (root / "a/day 1/loop").symlink_to(root / "a")
    (root / "a/up").symlink_to(tmp_path)
    names = ["a/day 1/y.flac", "a/take.001", "a/x.WAV", "b/z.wav"]
    assert read_source(str(root)) == [Clip(str(root / name), name[0]) for name in names]


def test_a_damaged_file_without_an_extension_is_not_taken_for_clutter(tmp_path):
    take = tmp_path / "take"
    soundfile.write(take, np.zeros(999), 8000, format="WAV")
    take.write_bytes(take.read_bytes()[:500])
    assert [clip.path for clip in find_audio([str(tmp_path)])[0]] == [str(take)]


def test_results_inside_the_source_are_neither_a_label_nor_clips(tmp_path):
    touch(tmp_path, "a/x.wav", "b/y.wav", "runs/mlflow.db", "runs/demo/audio/c/z.wav")
    (tmp_path / "runs/demo/run.json").write_text('{"pdfproj_format": 1}')
    (tmp_path / "a/run.json").write_text('{"microphone": 2}')
    assert [clip.label for clip in read_source(str(tmp_path))] == ["a", "b"]
    touch(tmp_path, "runs/jog.wav")
    assert [clip.label for clip in read_source(str(tmp_path))] == ["a", "b", "runs"]


def test_audio_that_would_be_lost_is_refused_at_once(tmp_path):
    touch(tmp_path, "a/x.wav", "b/notes.txt", "loose.wav")
    (tmp_path / "unmounted").symlink_to(tmp_path / "nowhere")
    named = [problem.partition(": ")[0] for problem in problems_of(tmp_path)]
    assert named == [str(tmp_path / name) for name in ("b", "loose.wav", "unmounted")]


def test_a_folder_of_one_labels_files_gets_one_message(tmp_path):
    touch(tmp_path, "x.wav", "y.wav", "z.wav")
    (problem,) = problems_of(tmp_path)
    assert "subfolder" in problem


def test_things_that_are_not_sources(tmp_path):
    assert "no audio" in problems_of(tmp_path)[0]
    assert "not found" in problems_of(tmp_path / "missing")[0]
    touch(tmp_path, "train/x.wav", "test/y.wav", "clips.xlsx", "clips.ods")
    assert "hold no labels" in problems_of(tmp_path)[0]
    assert "not a workbook" in problems_of(tmp_path / "clips.xlsx")[0]
    assert ".csv" in problems_of(tmp_path / "clips.ods")[0]
    touch(tmp_path, "set/train/a/x.wav", "set/test/a/x.wav", "set/spare/a/x.wav")
    assert "other subfolders do not" in problems_of(tmp_path / "set")[0]


@pytest.mark.parametrize(
    ("folders", "splits", "folds"),
    [
        (["dev", "test", "train"], ["train", "test", "train"], [None] * 3),
        (["Training set", "val"], ["train", "test"], [None] * 2),
        (["set.dev_audio", "set.eval_audio"], ["train", "test"], [None] * 2),
        (["fold1", "fold2"], [None] * 2, ["fold1", "fold2"]),
        (["train"], [None], [None]),
    ],
)
def test_folders_of_splits_or_folds_hold_the_labels(tmp_path, folders, splits, folds):
    touch(tmp_path, "docs/a.pdf", *(f"{each}/{label}/x.wav" for each in folders for label in "ab"))
    assert [(clip.label, clip.split, clip.fold) for clip in read_source(str(tmp_path))] == [
        (label, *part) for part in zip(splits, folds, strict=True) for label in "ab"
    ]


@pytest.mark.parametrize("files", [["car/x.wav", "train/x.wav"], ["car/1/x.wav", "train/1/x.wav"]])
def test_a_train_may_be_a_label(tmp_path, files):
    touch(tmp_path, *files)
    assert [clip.label for clip in read_source(str(tmp_path))] == ["car", "train"]


def test_find_audio_keeps_order_and_spelling(tmp_path, monkeypatch):
    touch(tmp_path, *CLUTTER, "a/y.wav", "a/b/x.wav", "z.wav")
    monkeypatch.chdir(tmp_path)
    assert [clip.path for clip in find_audio(["./z.wav", "a", "z.wav"])[0]] == [
        "./z.wav",
        "a/b/x.wav",
        "a/y.wav",
        "z.wav",
    ]


@pytest.mark.parametrize("form", ["zip://{}::{root}.zip", "file://{root}/{}"])
@pytest.mark.parametrize("source", ["audio", "lists/clips.csv"])
def test_sources_at_urls(tmp_path, form, source):
    root = tmp_path / "set"
    touch(root, "audio/a [1]/x.wav", "lists/clips.csv")
    soundfile.write(root / "audio/a [1]/x.wav", np.full(9, 0.5), 8000)
    manifest(root / "lists", "path,label\n../audio/a [1]/x.wav,a [1]\n")
    shutil.make_archive(str(root), "zip", root)
    [clip] = read_source(form.format(source, root=root))
    assert clip.label == "a [1]"
    assert decode(clip.path)[0].tolist() == [[0.5]] * 9


@pytest.mark.parametrize(
    "url",
    [
        "memory://me:hun/ter2@bucket/x.wav",
        "http://hunter2@127.0.0.1/x.wav",
        "http://127.0.0.1/x.csv?v=hunter2",
        "http://127.0.0.1/x.wav?hunter2",
        "memory://hunter2@bucket/x.wav",
        "memory://bucket/x.csv?credentials=hunter2",
        "zip://x.wav::http://127.0.0.1/x.zip?hunter2",
    ],
)
def test_credentials_are_refused_and_not_repeated(tmp_path, url):
    for source in (url, manifest(tmp_path, f"path,label\n{url},a\n")):
        [problem] = problems_of(source)
        assert "environment" in problem
        assert "ter2" not in problem
    assert "ter2" not in problems_of(manifest(tmp_path, f"{url},a\n"))[0]
    with pytest.raises(InputError, match="environment") as caught:
        find_audio([url])
    assert "ter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "abfs://sounds@account.dfs.core.windows.net/x.wav",
        "s3://bucket/me@home/who?.wav",
        "zip://me@home.wav::s3://bucket/x.zip",
        "http://127.0.0.1:8000/me@home/x.wav",
    ],
)
def test_names_are_not_taken_for_credentials(url):
    assert locations.absolute(url) == url


@pytest.mark.parametrize(
    "text",
    [
        "path,label,start\na/x.wav,NA,1.5\n",
        "\ufeffPath;LABEL;Start\r\na\\x.wav;NA;1,5\r\n;;\r\n",
        "My clips, by path and label\n\nnote\tpath\tlabel\tstart\tfold\nhi\ta/x.wav\tNA\t1.5\t\n",
        'sep=,\r"path", "label", "start",,\r\r ./a/x.wav , NA , 1.5,,\rpath,label,start',
    ],
)
def test_manifests_as_spreadsheets_save_them(tmp_path, text):
    [clip] = read_source(manifest(tmp_path, text))
    assert replace(clip, origin="") == Clip(str(tmp_path / "a/x.wav"), "NA", start=1.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("take,n,kind\nx.wav,1,a", "--columns path=take,label=kind"),
        ("file,class\nx.wav,a", "--columns path=file,label=class --audio FOLDER"),
        ("file,class,species\nx.wav,a,b", "`class` and `species`"),
        ("path;label;start;end\nx.wav;a;0,5;1.500", "`end` is '1.500'"),
        ("path,label\nx.wav,a\ny.wav,A", "'a' and 'A' differ only in case"),
        ("path,label\n", "no clips"),
        ("x.wav,a\npath,label\ny.wav,b", "row 1: names audio above"),
        ("path,label,Label\nx.wav,a,b", "more than one column"),
        ("path,label,groups\nx.wav,a,b", "looks like `group`"),
        ("path,label,fold,split\nx.wav,a,1,test", "Keep one"),
        ('path,label\nx.wav,"a\ny.wav,b', "row 2: cannot be parsed"),
        ('path,label,end\nx.wav,a,"1,500"', "`end` is '1,500'"),
    ],
)
def test_ambiguous_manifests_are_refused(tmp_path, text, cause):
    [problem] = problems_of(manifest(tmp_path, text))
    assert cause in problem


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_named(tmp_path, encoding):
    assert "UTF-8" in problems_of(manifest(tmp_path, "path,label\nx.wav,tür", encoding))[0]


def test_every_bad_row_is_listed(tmp_path):
    rows = [
        "x,,test",
        "",
        "x,a,maybe",
        "x,a,test,soon",
        "x,a,test,2,1",
        "x,a,test,1,2,3",
        "x,a,Train",
    ]
    problems = problems_of(manifest(tmp_path, "\n".join(["path,label,split,start,end", *rows])))
    assert [p.partition(":")[0] for p in problems] == [
        f"clips.csv row {n}" for n in (2, 4, 5, 6, 7)
    ]


@pytest.mark.parametrize(
    "span",
    [
        *("start,stop", "begin,end", "onset,offset", "time_start,time_end", "clip_start,clip_end"),
        *("Begin Time (s),End Time (s)", "Begin.Time..s.,End.Time..s.", "startTime,endTime"),
    ],
)
def test_a_span_under_other_names_is_read(tmp_path, span):
    [clip] = read_source(manifest(tmp_path, f"path,label,{span}\na.wav,a,1,2"))
    assert (clip.start, clip.end) == (1, 2)


@pytest.mark.parametrize(
    ("span", "rows"),
    [
        ("t1,t2", ["a.wav,a,1,2"]),
        ("from_ms,to_ms", ["a.wav,a,1000,2000"]),
        ("von,bis", ["a.wav,a,1.5,2"]),
        ("start,bis", ["a.wav,a,1.5,2"]),
        ("von,bis", ["a.wav,a,1,2", "a.wav,b,3,4"]),
    ],
)
def test_a_span_that_is_not_understood_is_not_ignored(tmp_path, span, rows):
    soundfile.write(tmp_path / "a.wav", np.zeros(40_000), 8000)
    source = manifest(tmp_path, "\n".join([f"path,label,{span}", *rows]))
    first, last = span.split(",")
    [problem] = problems_of(source)
    assert f"--columns start={first},end={last}" in problem
    assert read_source(source, {"start": first, "end": last})[0].end in (2, 2000)
    assert read_source(source, {"start": "", "end": ""})[0].end is None


def test_numbers_that_lie_outside_a_file_are_no_span(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    [clip] = read_source(manifest(tmp_path, "path,label,lat,lon\na.wav,a,48.1,51.5"))
    assert clip.start is None


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("start,end\n0:01.5,1:01.5\n1:00:00,NA", [(1.5, 61.5), (3600, None)]),
        ('start,end\n"0,450","1,450"', [(0.45, 1.45)]),
        ('start,end\n1e-3,"1,234.5"', [(0.001, 1234.5)]),
        ("start,duration\n0.1,0.2", [(0.1, 0.3)]),
    ],
)
def test_times_as_people_write_them(tmp_path, text, spans):
    text = "path,label," + text.replace("\n", "\nx.wav,a,")
    assert [(clip.start, clip.end) for clip in read_source(manifest(tmp_path, text))] == spans


def test_a_workbook_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["My clips"], [], ["Path", "Label", "Start", "End"]):
        sheet.append(row)
    sheet.append(["x.wav", 7, 1.5, datetime.time(0, 1, 2, 500_000)])
    book.save(tmp_path / "m.xlsx")
    expected = Clip(str(tmp_path / "x.wav"), "7", start=1.5, end=62.5, origin="m.xlsx row 4")
    assert read_source(str(tmp_path / "m.xlsx")) == [expected]


def test_files_are_found_as_published_tables_name_them(tmp_path):
    names = ["fold1/1.wav", "2.flac", "tu\u0308r/3.WAV", "4.wav"]
    touch(tmp_path / "audio", *names, "a/5.wav", "b/5.wav")
    rows = ["1.wav", "2", "t\u00fcr/3.wav", "C:\\sounds\\4.wav"]
    text = "fname,labels,split\n" + "".join(f"{row},a,train\n" for row in rows)
    clips = read_source(manifest(tmp_path, text), audio=str(tmp_path / "audio"))
    assert [(c.path, c.split) for c in clips] == [(f"{tmp_path}/audio/{n}", None) for n in names]
    with pytest.raises(InputError, match=r"may be .*a/5\.wav or .*b/5\.wav"):
        read_source(manifest(tmp_path, text + "5.wav,a,train"), audio=str(tmp_path / "audio"))


def test_a_missing_file_is_not_swapped_for_its_namesake(tmp_path):
    touch(tmp_path, "b/1.wav")
    [clip] = read_source(manifest(tmp_path, "path,label\na/1.wav,a"), audio=str(tmp_path))
    assert clip.path == str(tmp_path / "a/1.wav")


@pytest.mark.parametrize(("times", "span"), [("50.2,50.7", (None, None)), ("0.2,0.7", (0.2, 0.7))])
def test_times_that_are_those_of_the_uncut_recording_are_left_unread(tmp_path, times, span):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    source = manifest(tmp_path, f"slice,start,end,class\na.wav,{times},dog")
    [clip] = read_source(source, {"path": "slice", "label": "class"})
    assert (clip.start, clip.end) == span


def test_spellings_of_one_name_become_the_commonest(tmp_path):
    rows = ["door slam,Jos\u00e9", "Door  Slam,jose\u0301", "door slam,Jos\u00e9", "(Checked),Ann"]
    text = "path,label,group\n" + "".join(f"{n}.wav,{row}\n" for n, row in enumerate(rows))
    found = [(clip.label, clip.group) for clip in read_source(manifest(tmp_path, text))]
    assert found == [("door slam", "Jos\u00e9")] * 3 + [(CHECKED, "Ann")]


@pytest.mark.parametrize("notes", ["duration,take", "offset,tonic", "start,end,duration"])
def test_notes_on_a_file_are_not_taken_for_a_span(tmp_path, notes):
    (tmp_path / "m.csv").write_text(f"path,label,{notes}\na.wav,a,1,2")
    assert len(read_source(str(tmp_path / "m.csv"))) == 1
