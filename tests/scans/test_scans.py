import io
import json
import math
import shutil
import signal
from dataclasses import replace
from itertools import pairwise

import fsspec
import pandas as pd
import pytest
from detection.test_detector import RATE
from scans.archive import write_recording
from service.processes import Cluster, Gate, Processes, TrackingServer, ended, is_alive, wait_for

from pdfproj_dist import InputError, cancel_job, job_status, load_model, run_job, run_scan
from pdfproj_dist.cli import main
from pdfproj_dist.data.sources import read_source
from pdfproj_dist.detection.detector import ClipDetector
from pdfproj_dist.io.decoding import read_header
from pdfproj_dist.model import scanning
from pdfproj_dist.model.detection import detect_in_file, detect_in_span


@pytest.fixture
def scan(model, client, tracking_uri, tmp_path):
    def call(sources, out=tmp_path / "scan", model=model, **options):
        return run_scan(model, sources, out, client=client, tracking_uri=tracking_uri, **options)

    return call


def table(out, name="events.csv"):
    return pd.read_csv(out / name, keep_default_na=False)


def assert_same_events(found, expected):
    assert len(expected) > 0
    assert [tuple(event[:3]) for event in found] == [event[:3] for event in expected]
    assert [e[3] for e in found] == pytest.approx([e[3] for e in expected], abs=2e-3)


def pieces(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("work/*/*.json.gz")}


@pytest.mark.parametrize(
    ("rate", "name", "of_clips"),
    [(RATE, "a.wav", False), (11025, "a.flac", False), (11025, "a.wav", True)],
)
def test_no_event_is_lost_or_doubled_where_a_file_is_divided(model, tmp_path, rate, name, of_clips):
    path, trained = str(write_recording(tmp_path / name, range(5), rate)), load_model(model).model_
    trained = replace(trained, detector=ClipDetector()) if of_clips else trained
    whole = list(detect_in_file(trained, path, 0))
    # At an event's very start, and in the middle of one.
    edges = [0, whole[len(whole) // 2].start, whole[-9].start / 2 + whole[-9].end / 2, math.inf]
    parts = [
        e
        for span in pairwise(edges)
        for e in detect_in_span(trained, path, read_header(path), *span, 0)
    ]
    assert_same_events(parts, whole)
    assert scanning.Listener(trained, rate).begin_before(edges[2]) > 0


def test_an_archive_is_scanned_past_its_bad_files_and_then_only_what_is_new(
    scan, model, tmp_path, monkeypatch, tracking_uri
):
    monkeypatch.setattr(scanning, "PART_SECONDS", 12)
    monkeypatch.setattr(scanning, "_LEADS", 1)
    cards, out = tmp_path / "cards", tmp_path / "scan"
    long = write_recording(cards / "a/20240517_235950.WAV", range(3))
    cut = write_recording(cards / "b/cut.wav", [5])
    cut.write_bytes(cut.read_bytes()[: 2 * 6 * RATE])
    (cards / "b/empty.wav").touch()
    progress = []
    summary, events = scan(cards, on_progress=progress.append), table(out)
    assert progress[-1]["scanning"][0] == progress[-1]["scanning"][1] > 2

    expected = load_model(model).detect(long)
    marks = [row for row in read_source(str(out / "events.csv")) if row.path == str(long)]
    assert [(m.start, m.end, m.label) for m in marks] == [event[:3] for event in expected]
    assert "=1+1" in {mark.label for mark in marks}
    assert 0 < events[events.path == str(cut)].end.max() <= 6
    times = pd.to_datetime(events[events.path == str(long)].time)
    offsets = (times - pd.Timestamp("2024-05-17 23:59:50")).dt.total_seconds()
    assert offsets.tolist() == pytest.approx([event.start for event in expected], abs=1e-3)
    before = sum(event.start < 10 for event in expected)
    days = [(each["day"], sum(each["found"])) for each in summary["by_day"]]
    assert days == [("2024-05-17", before), ("2024-05-18", len(expected) - before)]
    assert (summary["by_hour"][23]["seconds"], sum(summary["by_hour"][23]["found"])) == (10, before)
    page = (out / "report.html").read_text()
    assert all(text in page for text in ("2024-05-18", "23:00", "=1+1", "empty.wav"))
    least = events.loc[events.probability.idxmin()]
    assert page.count("<audio") == 12
    for text in page, (out / "review.html").read_text():
        assert f">{least.start:.2f} s to {least.end:.2f} s<" in text
    problems = table(out, "files.csv").problem.tolist()
    assert (problems[0], "cut short" in problems[1], "not audio" in problems[2]) == ("", True, True)
    assert (summary["bad_files"], job_status(out).state) == (2, "finished")

    import mlflow

    logged = mlflow.MlflowClient(tracking_uri)
    experiment = logged.get_experiment_by_name("scan").experiment_id
    (run,) = logged.search_runs([experiment], f"tags.`pdfproj.folder` = '{out}'")
    assert (run.info.status, run.data.params["model"]) == ("FINISHED", str(model))
    assert run.data.metrics["found"] == len(events)

    write_recording(cut, [5])
    write_recording(cards / "b/empty.wav", [6])
    earlier = pieces(out)
    assert scan(cards, on_progress=progress.append)["bad_files"] == 0
    assert progress[-1] == {"scanning": (2, 2)}
    assert earlier.items() < pieces(out).items()
    assert not (out / "replaced").exists()

    # Neither a new threshold nor a damaged piece costs the rest, and corrections are not lost.
    earlier, whole = pieces(out), table(out)
    (out / "events.csv").write_text("corrected")
    damaged = max(earlier, key=lambda path: path.stat().st_size)
    damaged.write_bytes(damaged.read_bytes()[:-9])
    del earlier[damaged]
    scan(cards, threshold=(least := whole.probability.median()))
    assert earlier.items() <= pieces(out).items()
    assert table(out).equals(whole[whole.probability >= least].reset_index(drop=True))
    assert (out / "replaced/1/events.csv").read_text() == "corrected"


def test_predict_takes_manifests_and_urls_and_its_status_tells_of_bad_files(
    finished_run, small_set, client, tracking_uri, tmp_path, capsys
):
    first, second, third, _ = sorted(small_set.glob("*/000.wav"))
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe(f"{url}/clips/S4A_20240517_053000.wav", second.read_bytes())
    (tmp_path / "list.csv").write_text(f"filename,start,end\n{first},0,0.4\nlost.wav,,\n")
    command = ["predict", *map(str, (finished_run, tmp_path / "list.csv", f"{url}/clips", third))]
    assert main([*command, "--json"]) == 2
    printed = pd.DataFrame(json.loads(capsys.readouterr().out))
    cluster = ["--scheduler", client.scheduler.address, "--tracking-uri", tracking_uri]
    assert main([*command, "--out", f"{url}/scan", *cluster]) == 2
    assert "lost.wav: not found" in capsys.readouterr().err
    stored = pd.read_csv(io.BytesIO(store.cat(f"{url}/scan/predictions.csv")))
    assert stored.label.tolist() == [each.parent.name for each in (first, second, third)]
    assert (stored.end[0], stored.time[1]) == (0.4, "2024-05-17T05:30:00.000")
    pd.testing.assert_frame_equal(stored, printed[stored.columns])


def test_detect_prints_many_files_past_a_bad_one(model, tmp_path, capsys):
    paths = [str(write_recording(tmp_path / f"cards/{n}.wav", [n])) for n in range(2)]
    (tmp_path / "cards/0-bad.wav").write_text("not audio")
    (tmp_path / "none").mkdir()
    command = ["detect", *map(str, (model, tmp_path / "cards", tmp_path / "none"))]
    expected = [(path, *e[:3]) for path in paths for e in load_model(model).detect(path)]
    for option, name in ("--csv", "found.csv"), ("--raven", "found.selections.txt"):
        assert main([*command, option]) == 2
        out, err = capsys.readouterr()
        assert ("0-bad.wav" in err, "none: holds no audio" in err) == (True, True)
        (tmp_path / name).write_text(out, encoding="utf-8")
        marks = read_source(str(tmp_path / name))
        assert [(m.path, m.start, round(m.end, 4), m.label) for m in marks] == expected
    assert main(["detect", str(model), str(tmp_path / "found.csv")]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(expected)
    for options in ["--audacity"], ["--workers=2"], ["--json", f"--out={tmp_path}/scan"], ["-"]:
        assert main([*command, *options]) == 2
        assert capsys.readouterr().out == ""


def test_a_scan_and_a_run_leave_each_others_folders_alone(scan, finished_run, small_set, tmp_path):
    kept = shutil.copytree(finished_run, tmp_path / "run")
    with pytest.raises(InputError, match="holds a run"):
        scan(small_set, kept)
    with pytest.raises(InputError, match="not found"):
        scan(tmp_path / "mistyped")
    assert not (tmp_path / "scan").exists()
    (kept / "run.json").write_text('{"pdfproj_format": 1, "id": "0", "kind": "scan"}')
    with pytest.raises(InputError, match="holds a scan"):
        run_job(small_set, kept, workers=1)


@pytest.mark.slow
def test_a_scan_is_killed_submitted_cancelled_and_resumed(scan, model, tmp_path):
    cards, out = tmp_path / "cards", tmp_path / "out"
    for number in range(6):
        write_recording(cards / f"{number}.wav", [number])
    scan(cards)
    gate = Gate(tmp_path / "gate", r"os\.rename .*/out/work/.*\.json\.gz")
    with Processes(tmp_path) as processes:
        command = ["detect", model, cards, "--out", out]
        scan(sorted(cards.iterdir())[:2], out)
        local = processes.pdfproj(*command, "--workers", 2, env=gate.env)
        local.until(gate.held)
        family = local.family()
        local.signal_group(signal.SIGKILL)
        local.ends_with(-signal.SIGKILL)
        wait_for(lambda: not any(map(is_alive, family)))
        assert job_status(out).state == "dead"
        earlier = pieces(out)

        gate.close()
        cluster, server = Cluster(processes, 1, gate.env), TrackingServer(processes).start()
        command += ["--scheduler", cluster.address, "--tracking-uri", server.uri, "--submit"]
        processes.pdfproj(*command).ends_with(0)
        wait_for(gate.held)
        assert cancel_job(out).state == "cancelled"
        gate.open()
        processes.pdfproj(*command).ends_with(0)
        status = ended(out)
    assert (status.state, status.tracking_error) == ("finished", None)
    assert earlier.items() <= pieces(out).items()
    assert (out / "events.csv").read_bytes() == (tmp_path / "scan/events.csv").read_bytes()
