"""The README's commands, as typed there but for the ports."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import soundfile
from service.processes import ended, free_port, is_listening

pytestmark = pytest.mark.slow


def test_a_new_user_can_follow_the_readme(small_set, processes, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "sounds").symlink_to(small_set)
    clip = next(small_set.glob("*/*.wav"))
    (home / "new.wav").symlink_to(clip)
    samples, rate = soundfile.read(clip)
    day = np.pad(samples, rate)
    soundfile.write(
        home / "day.wav", day + np.random.default_rng(0).normal(0, 1e-3, len(day)), rate
    )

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
            printed[command] = process.ends_with(0).stdout
            assert "warning" not in process.stderr.lower()
        if command in ("ui", "scheduler", "worker"):
            assert process.listening_hosts() == {"127.0.0.1"}

    assert "runs/sounds/report.html" in printed["run"]
    assert clip.parent.name in printed["predict"]
    assert clip.parent.name in printed["detect"]
    assert "State" in printed["status"]
    far = ended(home / "runs/far")
    assert (far.state, far.tracking_error) == ("finished", None)
