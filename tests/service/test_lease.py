"""The lock for object stores, on fsspec's in-memory one."""

import uuid

import pytest
from service.processes import wait_for

from pdfproj_dist import InputError, RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run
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
