"""The README's commands, as typed there but for the ports."""

import re
import shlex
from pathlib import Path

import pytest
from service.processes import ended, free_port, is_listening

from pdfproj_dist.data.synthetic import demo_recording_files

pytestmark = pytest.mark.slow


def test_a_new_user_can_follow_the_readme(small_set, processes, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "sounds").symlink_to(small_set)
    clip = next(small_set.glob("*/*.wav"))
    (home / "new.wav").symlink_to(clip)
    (home / "parts").mkdir()
    (home / "parts/good").symlink_to(clip.parent)
    (home / "part.wav").symlink_to(
        next(p for p in small_set.glob("*/*") if p.parent != clip.parent)
    )
    for number, folder in enumerate(["recordings"] * 3 + ["archive"]):
        (home / folder).mkdir(exist_ok=True)
        for name, content in demo_recording_files(number, labels=2, seed=0):
            (home / folder / name).write_bytes(content)
    (home / "day.wav").symlink_to(next(home.glob("archive/*.wav")))

    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    _, *blocks = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)  # the first one installs
    ports, printed = {"8786": str(free_port())}, {}
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        words = shlex.split(re.sub("8786|5000", lambda usual: ports[usual[0]], line), comments=True)
        process, command = processes.start(*words, cwd=home), words[1]
        if command == "ui":
            ports["5000"] = process.until(lambda p=process: re.search(r":(\d+)/", p.stdout))[1]
        elif command == "scheduler":
            process.until(lambda: is_listening(int(ports["8786"])))
        elif command == "worker":
            process.until(lambda p=process: "Registered to" in p.stderr)
        else:
            printed[" ".join(words[1:4])] = process.ends_with(0).stdout
            assert "warning" not in process.stderr.lower()
        if command in ("ui", "scheduler", "worker"):
            assert process.listening_hosts() == {"127.0.0.1"}

    assert "runs/sounds/report.html" in printed["run sounds"]
    assert clip.parent.name in printed["predict runs/sounds/model new.wav"]
    marked = next(home.glob("archive/*.txt")).read_text().split()[2::3]
    assert all(label in printed["detect runs/recordings/model day.wav"] for label in marked)
    assert marked[0] in (home / "scans/may/events.csv").read_text()
    assert re.search(r"unknown .* dB at ", printed["predict runs/parts/model part.wav"])
    assert "State" in printed["status runs/far"]
    far = ended(home / "runs/far")
    assert (far.state, far.tracking_error) == ("finished", None)
