"""The lock for object stores, and for disks that have no `flock`."""

import errno
import fcntl
import uuid
from functools import partial

import pytest
from service.processes import wait_for

from pdfproj_dist import InputError, RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import lock, run
from pdfproj_dist.storage.lock import LOCK, Lease, locked


@pytest.fixture
def folder():
    return Folder(f"memory://{uuid.uuid4().hex}")


def test_a_live_holder_turns_others_away_until_it_leaves(folder):
    with locked(folder), pytest.raises(InputError, match="another run"), locked(folder):
        pass
    assert Lease(folder, LOCK, expiry_seconds=float("inf")).acquire()


def test_a_dead_holder_does_not_block_and_cannot_return(folder):
    dead, successor = Lease(folder, LOCK), Lease(folder, LOCK, expiry_seconds=0)
    assert dead.acquire()
    assert successor.acquire()
    dead.release()
    successor.renew()
    assert (dead.is_lost, successor.is_lost) == (True, False)


def test_a_holder_learns_that_it_was_replaced_and_removes_nothing(folder):
    def hold():
        with run.claimed(folder) as confirm:
            wait_for(Lease(folder, LOCK, expiry_seconds=0).acquire)
            wait_for(confirm)

    with pytest.raises(RunError, match="taken over"):
        hold()
    assert folder.files() >= {run.IDENTITY, f"{LOCK}-2"}


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_live_run_blocks_and_a_dead_one_does_not(code, tmp_path, monkeypatch):
    def missing(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", missing)
    monkeypatch.setattr(lock, "_RENEWAL_SECONDS", 0.02)
    folder = Folder(str(tmp_path / "run"))
    with run.claimed(folder):
        assert not lock.is_free(folder)
        with pytest.raises(InputError, match="another run"), run.claimed(folder):
            pass

    assert Lease(folder, LOCK).acquire()  # and never renewed, as when its machine goes down
    folder.write(LOCK, b"1234\nanother-node\n")  # filelock's marker
    monkeypatch.setattr(lock, "Lease", partial(Lease, expiry_seconds=0.1))
    with run.claimed(folder):
        assert folder.exists(f"{LOCK}-3")
