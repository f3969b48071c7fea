"""The lock for object stores, on fsspec's in-memory one."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from service.processes import wait_for

from pdfproj_dist import InputError, RunError
from pdfproj_dist.storage.folder import Folder
from pdfproj_dist.storage.lease import Lease
from pdfproj_dist.storage.lock import LOCK, locked


@pytest.fixture
def folder():
    return Folder(f"memory://{uuid.uuid4().hex}")


def test_a_live_holder_turns_others_away_until_it_leaves(folder):
    with locked(folder), pytest.raises(InputError, match="another run"), locked(folder):
        pass
    assert Lease(folder, LOCK, expiry_seconds=float("inf")).acquire()


def test_one_of_several_claimants_takes_over_from_a_dead_holder(folder):
    dead = Lease(folder, LOCK)
    assert dead.acquire()
    claimants = [Lease(folder, LOCK, expiry_seconds=0) for _ in range(4)]
    with ThreadPoolExecutor(len(claimants)) as pool:
        accepted = list(pool.map(Lease.acquire, claimants))
    holders = [dead, *(each for each, won in zip(claimants, accepted, strict=True) if won)]
    for each in holders:
        each.renew()
    assert dead.is_lost
    assert sum(not each.is_lost for each in holders) == 1


def test_a_holder_learns_that_it_was_replaced(folder):
    def has_learnt():
        try:
            confirm()
        except RunError:
            return True

    with locked(folder) as confirm:
        wait_for(Lease(folder, LOCK, expiry_seconds=0).acquire)
        wait_for(has_learnt)
