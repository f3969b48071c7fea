"""Publishing, stopped at each of its steps in turn."""

import itertools
import os
import threading
from contextlib import contextmanager, suppress

import pytest

from pdfproj_dist import RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run

COMMON = ["cube.zarr/.zgroup", "cube.zarr/.zmetadata", "model/model.json", "model/arrays.npz"]
OLD, NEW = (
    {name: age.encode() for name in (*COMMON, f"cube.zarr/x/{age}", "job.toml", "summary.json")}
    for age in ("old", "new")
)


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
        names = ("pipe_file", "cp_file", "rm_file")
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
        for name, content in OLD.items():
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
        outcomes.append(results(each))
        if has_ended:
            break
    assert (outcomes[0], outcomes[-1]) == (OLD, NEW)


@pytest.mark.parametrize(("first", "second"), [(5, 7), (7, 5), (6, 2), (7, 7)])
def test_two_killed_attempts_lose_nothing(first, second, tmp_path):
    folder = Folder(str(tmp_path))
    run.run_id(folder)
    run.publish(folder, OLD)
    for renames in (first, second):
        with killed_after(len(NEW) + renames, folder):
            run.publish(folder, NEW)
    assert len(folder.staged()) == 2
    with run.claimed(folder):
        assert results(folder) == NEW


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
