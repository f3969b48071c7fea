"""Publishing, stopped at each of its steps in turn."""

import itertools
import os
import threading
from contextlib import contextmanager, suppress

import pytest

from pdfproj_dist import InputError, RunError, job_status
from pdfproj_dist.cli import main
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
from pdfproj_dist.storage.status import Status, write_status

COMMON = ["cube.zarr/.zgroup", "cube.zarr/.zmetadata", "model/model.json", "model/arrays.npz"]
OLD, NEW = (
    {name: age.encode() for name in (*COMMON, f"cube.zarr/x/{age}", "job.toml", "summary.json")}
    for age in ("old", "new")
)

GIT = "model/.git/HEAD"


class Killed(BaseException):
    pass


@contextmanager
def killed_after(steps, folder):
    """Lets that many changes reach the real file system, and none after them."""
    count, lock = itertools.count(), threading.Lock()

    def guarded(real):
        def call(*arguments, **options):
            with lock:
                if next(count) >= steps:
                    raise Killed
                return real(*arguments, **options)

        return call

    if folder.is_local:
        owner, names = os, ("rename", "replace", "remove", "unlink", "rmdir")
    else:  # s3fs has one instance for all threads, with methods of its own
        owner = folder.system if folder.system.async_impl else type(folder.system)
        names = ("pipe_file", "rm_file")
    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in names:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        yield


def results(folder):
    return {name: folder.read(name) for name in folder.files() & {*OLD, *NEW}}


def assert_nothing_false(folder):
    """Whatever opens is whole, and all that opens is of one run."""
    found = results(folder)
    sealed = {"summary.json": "", **{name: name.partition("/")[0] for name in COMMON[:3]}}
    ages = {found[seal] for seal in sealed if seal in found}
    assert len(ages) <= 1
    whole = OLD if ages == {b"old"} else NEW
    for seal in sealed.keys() & found.keys():
        needed = {name for name in whole if name.startswith(sealed[seal])}
        if seal != "summary.json":
            needed -= sealed.keys()
        assert {name: found.get(name) for name in needed} == {name: whole[name] for name in needed}


@pytest.mark.parametrize(
    "folder", ["", "memory://", pytest.param("s3", marks=pytest.mark.slow)], indirect=True
)
def test_a_kill_at_any_step_loses_and_mixes_nothing(folder):
    outcomes = []
    for steps in itertools.count():
        each = folder / str(steps)
        run.run_id(each)
        for name, content in (OLD | {GIT: b"mine"}).items():
            each.write(name, content)
        has_ended = False
        with killed_after(steps, each):
            run.publish(each, NEW)
            has_ended = True
        assert_nothing_false(each)
        was_whole = each.exists(run.SUMMARY)
        with run.claimed(each):
            assert results(each) in ([OLD, NEW] if was_whole else [NEW])
            assert not [name for name in each.files() if name.startswith(".staged")]
            assert each.read(GIT) == b"mine"
        outcomes.append(results(each))
        run.publish(each, NEW)
        assert [results(Folder(kept)) for kept in run.replaced_results(each)] == [OLD]
        if has_ended:
            break
    assert (outcomes[0], outcomes[-1]) == (OLD, NEW)


@pytest.mark.parametrize(("first", "second"), [(5, 7), (7, 5), (6, 2), (7, 7)])
def test_two_killed_attempts_lose_nothing(first, second, tmp_path):
    folder = Folder(str(tmp_path))
    run.run_id(folder)
    run.publish(folder, OLD)
    run.publish(folder / run.REPLACED / "1", OLD)  # so that every step counted is the move's
    folder.write(GIT, b"mine")
    for renames in (first, second):
        with killed_after(len(NEW) + renames, folder):
            run.publish(folder, NEW)
    assert len(folder.staged()) == 2
    with run.claimed(folder):
        assert results(folder) == NEW
    assert folder.read(GIT) == b"mine"
    assert [results(Folder(kept)) for kept in run.replaced_results(folder)] == [OLD]


def test_a_task_that_outlived_its_run_spoils_nothing(folder):
    class Overtaken(dict):
        def __getitem__(self, name):
            if name == run.SUMMARY:  # the last to be staged
                with run.claimed(folder):
                    run.publish(folder, NEW)
            return super().__getitem__(name)

    run.run_id(folder)
    with pytest.raises(RunError, match="taken over"):
        run.publish(folder, Overtaken(OLD))
    assert results(folder) == NEW


def test_results_are_kept_when_they_change_and_the_user_is_told_where(folder, caplog, capsys):
    for files in (OLD, OLD, NEW, NEW, NEW | {"model/arrays.npz": b"retrained"}):
        with run.claimed(folder):
            run.publish(folder, files)
    write_status(folder, Status("knocks", "ticket", state="finished"))
    kept = job_status(folder.location).replaced
    assert [results(Folder(each)) for each in kept] == [OLD, NEW]
    assert caplog.messages == [f"The earlier results are kept in {each}." for each in kept]
    assert main(["status", folder.location]) == 0
    assert kept[-1] in capsys.readouterr().out


@pytest.mark.parametrize("change", ["a variable is added", "the summary is deleted"])
def test_results_that_the_user_has_changed_are_kept(change, folder):
    run.publish(folder, OLD)
    if change == "a variable is added":
        folder.write("cube.zarr/mine/0", b"mine")
    else:
        folder.remove([run.SUMMARY])
    before = folder.files()
    run.publish(folder, OLD if change == "a variable is added" else NEW)
    assert (folder / run.REPLACED / "1").files() == before


@pytest.mark.parametrize(
    "name", [run.CUBE, run.FEATURES, run.FIGURES, run.MODEL, run.AUDIO, run.REPLACED, ".staged-a"]
)
def test_nothing_behind_a_symbolic_link_is_touched(name, tmp_path):
    folder, elsewhere = Folder(str(tmp_path / "run")), Folder(str(tmp_path / "elsewhere"))
    run.run_id(folder)
    mine = {"empty", "download.partial", "summary.json"}
    for file in mine:
        elsewhere.write(file, b"")
    os.symlink(elsewhere.path(), folder.path(name))
    with pytest.raises(InputError, match=f"{name}: is a symbolic link"), run.claimed(folder):
        run.publish(folder, NEW)
    assert elsewhere.files() == mine


def test_a_linked_work_folder_is_left_alone(tmp_path):
    folder, elsewhere = Folder(str(tmp_path / "run")), Folder(str(tmp_path / "elsewhere"))
    run.run_id(folder)
    elsewhere.write("empty", b"")
    os.symlink(elsewhere.path(), folder.path("work"))
    with run.claimed(folder):
        run.publish(folder, NEW)
    assert elsewhere.files() == {"empty"}


def test_a_file_of_the_users_in_the_cube_is_not_replaced(folder):
    run.run_id(folder)
    folder.write("cube.zarr/notes.txt", b"mine")
    with pytest.raises(InputError, match=r"notes\.txt: would be lost"), run.claimed(folder):
        pass


def test_no_copy_is_left_to_the_store(monkeypatch):
    """Azure's may still be pending when its source is deleted."""
    folder = Folder("memory://pending-copies")
    monkeypatch.setattr(type(folder.system), "cp_file", lambda *_: None)
    run.publish(folder, NEW)
    assert results(folder) == NEW
