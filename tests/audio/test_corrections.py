import numpy as np
import pytest
import soundfile

from pdfproj_dist import InputError
from pdfproj_dist.data.recordings import annotated_spans, times
from pdfproj_dist.io.decoding import read_header
from pdfproj_dist.workflow.job import load_job

HEADER = "path,start,end,label"


@pytest.fixture
def job(tmp_path):
    """The job on some manifests, given as lines, of three recordings of 10 s."""
    for name in "abc":
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(10_000), 1000)

    def job(*manifests, **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(manifests))]
        for path, lines in zip(paths, manifests, strict=True):
            path.write_text("\n".join(lines))
        return load_job(paths, **options)

    return job


def clips(job, *fields):
    return [(clip.path[-5], *(getattr(clip, each) for each in fields)) for clip in job.clips()]


def annotated(job):
    rows = job.rows()
    spans = annotated_spans(rows, {row.path: read_header(row.path) for row in rows})
    return [
        (span.path[-5], *times(span), span.split or span.fold, [(m.start, m.label) for m in marks])
        for span, marks in spans
    ]


def test_a_later_row_relabels_drops_or_adds_a_clip(job, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    first = ["a.wav,1,2,x,ann,0", "a.wav,1.5,2.5,x,ann,0", "a.wav,3,4,y,ann,0", "b.wav,,,y,bo,1"]
    later = [
        "link/a.wav,1.0004,2,Y y",
        "a.wav,1,2,(checked)",
        "a.wav,2.9,4.5,(checked)",
        "a.wav,6,7,x",
        "b.wav,0,10,x",
        "c.wav,,,y",
    ]
    assert clips(
        job([f"{HEADER},group,fold", *first], [HEADER, *later]), "start", "label", "group", "fold"
    ) == [
        ("a", 1, "Y y", "ann", "0"),
        ("a", 1.5, "x", "ann", "0"),
        ("b", None, "x", "bo", "1"),
        ("a", 6, "x", "ann", "0"),
        ("c", None, "y", None, None),
    ]


def test_the_last_source_has_the_last_word(job):
    first = ["path,label", "a.wav,knock", "b.wav,knock", "c.wav,tap"]
    dropped = ["path,label", "a.wav,(checked)", "b.wav,(checked)"]
    found = clips(job(first, dropped, ["path,label", "b.wav,TAP", "a.wav,hum"]), "label")
    assert found == [("c", "tap"), ("b", "tap"), ("a", "hum")]


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (",split|,train|,test", "|", [(None, "train"), (None, "test"), (None, "train")]),
        (",split,group|,train,p|,test,q", ",group|,q", [("p", "train"), *[("q", "test")] * 2]),
        (",fold,group|,0,p|,1,q", ",group|,q", [("p", "0"), ("q", "1"), ("q", "1")]),
        ("||", ",fold|,3", [(None, None)] * 3),
        ("||", ",split|,train", [(None, None)] * 3),
        (",fold|,0|,1", ",split|,test", [(None, "train"), (None, "train"), (None, "test")]),
    ],
)
def test_a_new_file_finds_a_place_in_the_test(job, first, later, expected):
    def lines(starts, ends):
        return map("".join, zip(["path,label", *starts], ends.split("|"), strict=True))

    found = job(lines(["a.wav,x", "b.wav,x"], first), lines(["c.wav,x"], later)).clips()
    assert [(clip.group, clip.split or clip.fold) for clip in found] == expected
    assert not any(clip.split and clip.fold for clip in found)


def test_a_clip_that_becomes_a_fault_leaves_its_group(job):
    first = ["path,label,group", "a.wav,good,day", "b.wav,good,day"]
    found = clips(job(first, ["path,label,split", "b.wav,crack,test"]), "group", "split")
    assert found == [("a", "day", "train"), ("b", None, "test")]


def test_checked_time_replaces_its_events_and_no_other_time_changes(job, caplog):
    first = ["a.wav,1,2,x,test", "a.wav,3,4,x,test", "a.wav,5,6,x,test"]
    first += ["b.wav,0,3,(checked),train", "b.wav,1,2,x,train", "b.wav,7,8,x,train"]
    later = ["a.wav,1,2,(checked)", "a.wav,2.9,4,(checked)", "a.wav,3.1,4,y", "a.wav,8,9,y"]
    later += ["b.wav,5,6,(checked)", "b.wav,5,6,y", "c.wav,2,3,(checked)"]
    assert annotated(job([f"{HEADER},split", *first], [HEADER, *later], task="detect")) == [
        ("a", 0, 10, "test", [(3.1, "y"), (5, "x")]),
        ("b", 0, 3, "train", [(1, "x")]),
        ("b", 5, 6, "train", [(5, "y")]),
        ("c", 2, 3, "train", []),
    ]
    assert "1.csv row 5: 1 events" in caplog.text


def test_a_recording_with_no_checked_row_is_annotated_anew(job):
    first = [f"{HEADER},fold", "a.wav,0,3,(checked),0", "a.wav,1,2,x,0", "b.wav,1,2,x,1"]
    later = [HEADER, "a.wav,7,8,y", "b.wav,,,(checked)"]
    assert sorted(annotated(job(first, later, task="detect"))) == [
        ("a", 0, 10, "0", [(7, "y")]),
        ("b", 0, 10, "1", []),
    ]


def test_columns_apply_to_the_sources_that_have_them(job):
    first, own = ["take,sort", "a.wav,x", "b.wav,x"], ["path,label", "a.wav,y"]
    options = {"columns": "path=take,label=sort"}
    found = clips(job(first, own, ["take,sort", "b.wav,z"], **options), "label")
    assert found == [("a", "y"), ("b", "z")]
    with pytest.raises(InputError, match=r"1\.csv row 2: `label` is blank"):
        job(first, ["take,sort", "b.wav,"], **options).clips()


def test_a_job_file_lists_its_sources(tmp_path):
    expected = [str(tmp_path / name) for name in ("a.csv", "b.csv", "c.csv")]
    for text in ('source = ["a.csv", "b.csv"]', 'source = "a.csv"\ncorrections = "b.csv"'):
        (file := tmp_path / "job.toml").write_text(text)
        job = load_job([file, tmp_path / "c.csv"])
        assert job.sources == expected
    file.write_text(job.as_toml())
    assert load_job(file) == job
    with pytest.raises(InputError, match="Give it first"):
        load_job([tmp_path / "a.csv", file])
