import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from pdfproj_dist.data.clips import Clip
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
    assert find_audio([str(tmp_path)]) == [str(take)]


def test_results_inside_the_source_are_neither_a_label_nor_clips(tmp_path):
    touch(tmp_path, "a/x.wav", "b/y.wav", "runs/mlflow.db", "runs/demo/audio/c/z.wav")
    (tmp_path / "runs/demo/run.json").write_text('{"pdfproj_format": 1}')
    (tmp_path / "a/run.json").write_text('{"microphone": 2}')
    assert [clip.label for clip in read_source(str(tmp_path))] == ["a", "b"]
    touch(tmp_path, "runs/jog.wav")
    assert [clip.label for clip in read_source(str(tmp_path))] == ["a", "b", "runs"]


def test_audio_that_would_be_lost_is_refused_at_once(tmp_path):
    touch(tmp_path, "a/x.wav", "a/y.wma", "b/notes.txt", "loose.wav")
    (tmp_path / "unmounted").symlink_to(tmp_path / "nowhere")
    named = [problem.partition(": ")[0] for problem in problems_of(tmp_path)]
    assert named == [str(tmp_path / name) for name in ("a/y.wma", "b", "loose.wav", "unmounted")]


def test_a_folder_of_one_labels_files_gets_one_message(tmp_path):
    touch(tmp_path, "x.wav", "y.wav", "z.wav")
    (problem,) = problems_of(tmp_path)
    assert "subfolder" in problem


def test_things_that_are_not_sources(tmp_path):
    assert "no audio" in problems_of(tmp_path)[0]
    assert "not found" in problems_of(tmp_path / "missing")[0]
    touch(tmp_path, "train/a/x.wav", "test/a/y.wav", "clips.xlsx")
    assert "name a split" in problems_of(tmp_path)[0]
    assert ".csv" in problems_of(tmp_path / "clips.xlsx")[0]


def test_find_audio_keeps_order_and_spelling(tmp_path, monkeypatch):
    touch(tmp_path, *CLUTTER, "a/y.wav", "a/b/x.wav", "z.wav")
    monkeypatch.chdir(tmp_path)
    assert find_audio(["./z.wav", "a", "z.wav"]) == ["./z.wav", "a/b/x.wav", "a/y.wav", "z.wav"]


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
        ("file,class\nx.wav,a", "no row names"),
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
    rows = ["x,,test", "", "x,a,dev", "x,a,test,nan", "x,a,test,2,1", "x,a,test,1,2,3", "x,a,Train"]
    problems = problems_of(manifest(tmp_path, "\n".join(["path,label,split,start,end", *rows])))
    assert [p.partition(":")[0] for p in problems] == [
        f"clips.csv row {n}" for n in (2, 4, 5, 6, 7)
    ]


@pytest.mark.parametrize(
    "span",
    ["start,stop", "start,duration", "begin,end", "onset,offset", "Begin Time (s),End Time (s)"],
)
def test_a_span_under_other_names_is_not_ignored(tmp_path, span):
    (tmp_path / "m.csv").write_text(f"path,label,{span}\na.wav,a,1,2")
    assert any("look like a span" in each for each in problems_of(tmp_path / "m.csv"))


@pytest.mark.parametrize("notes", ["duration,take", "offset,tonic", "start,end,duration"])
def test_notes_on_a_file_are_not_taken_for_a_span(tmp_path, notes):
    (tmp_path / "m.csv").write_text(f"path,label,{notes}\na.wav,a,1,2")
    assert len(read_source(str(tmp_path / "m.csv"))) == 1
