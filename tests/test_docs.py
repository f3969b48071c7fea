import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from pdfproj_dist import limits
from pdfproj_dist.model.settings import BranchRow, DecisionSettings, HmmSettings
from pdfproj_dist.storage.schema import VARIABLES
from pdfproj_dist.workflow.job import Job, load_job

ROOT = Path(__file__).parents[1]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language="python"):
    found = re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)
    assert found
    return found


@pytest.mark.slow
def test_the_python_examples_run(small_set, finished_run, tmp_path):
    (tmp_path / "sounds").symlink_to(small_set)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/sounds").symlink_to(finished_run)
    (tmp_path / "new.wav").symlink_to(next(small_set.glob("*/*.wav")))
    job, *others = blocks("docs/interfaces.md")
    for name, script in (("job.py", job), ("others.py", "\n".join(others + blocks("README.md")))):
        (tmp_path / name).write_text(script, encoding="utf-8")
        result = subprocess.run(
            [sys.executable, name], cwd=tmp_path, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr) == (0, "")


def test_the_api_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs/api.py"))["page"]()
    assert page == text("docs/api.md"), "Run: python docs/api.py > docs/api.md"


def test_the_example_job_file_is_valid(tmp_path):
    (tmp_path / "job.toml").write_text(blocks("docs/jobs.md", "toml")[0])
    assert load_job(tmp_path / "job.toml").decision.annealing == -1


def test_every_key_variable_and_limit_is_documented():
    sections = (Job, HmmSettings, DecisionSettings, BranchRow)
    keys = {key for section in sections for key in section.model_fields}
    assert [key for key in keys if not re.search(rf"`\[*{key}\]*`", text("docs/jobs.md"))] == []
    assert [name for name in VARIABLES if f"`{name}`" not in text("docs/formats.md")] == []
    stated = [f" {value:,}" for name, value in vars(limits).items() if name.isupper()]
    assert [each for each in stated if each not in text("docs/inputs.md")] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
