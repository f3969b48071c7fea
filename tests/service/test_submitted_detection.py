"""`submit`, `status` and `cancel` on a job of the task `detect`."""

import json

import pytest
import soundfile
from detection.test_detector import RATE, detector, recording
from service.outcomes import logged_runs
from service.processes import Cluster, Gate, ended, wait_for

from pdfproj_dist import job_status, load_model
from pdfproj_dist.cli import main

JOB = """source = "events.csv"
branches = [{ kind = "mfcc", segment = 192, size = 24 }]
"""


@pytest.mark.slow
def test_a_detection_job_is_submitted_cancelled_and_resumed(
    processes, server, out, tmp_path, capsys
):
    rows = ["path,start,end,label,split"]
    for n, split in enumerate(["train"] * 4 + ["test"]):
        soundfile.write(tmp_path / f"{n}.wav", recording(n)[0], RATE, "FLOAT")
        rows += [f"{n}.wav,{start},{end},{label},{split}" for start, end, label in recording(n)[1]]
    (tmp_path / "events.csv").write_text("\n".join(rows))
    (tmp_path / "job.toml").write_text(JOB)
    gate = Gate(tmp_path / "gate", r"open .*/proposals_of-.*partial")
    command = ["submit", str(tmp_path / "job.toml"), "--task", "detect", "--out", str(out)]
    command += ["--scheduler", Cluster(processes, 1, gate.env).address, "--tracking-uri", server]

    assert main(command) == 0
    wait_for(lambda: gate.held() and job_status(out).mlflow)
    capsys.readouterr()
    assert main(["status", str(out), "--json"]) == 0
    status = json.loads(capsys.readouterr().out)
    assert (status["state"], status["progress"]["scoring"][0]) == ("running", 0)
    assert main(["cancel", str(out)]) == 0
    assert job_status(out).state == "cancelled"
    assert [each.info.status for each in logged_runs(server, out)] == ["KILLED"]

    gate.open()
    assert main(command) == 0
    status = ended(out)
    assert (status.state, status.tracking_error) == ("finished", None)
    expected = detector().detect(recording(4)[0])
    assert len(expected) == pytest.approx(len(recording(4)[1]), abs=1)
    found = load_model(out).detect(tmp_path / "4.wav")
    assert found == [pytest.approx(event, abs=2e-4) for event in expected]
