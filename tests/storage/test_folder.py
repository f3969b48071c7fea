"""What a folder assumes of fsspec."""

import errno
import select
import socket

import pytest

from pdfproj_dist import InputError, run_job
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage import run


def test_names_are_never_patterns(folder):
    for name in ("a1/x", "a[1]/x", "a[1]/below/y", "a*", "ab"):
        folder.write(name, name.encode())
    assert folder.read("a*") == b"a*"
    folder.remove(["a[1]", "a*", "a?"])
    assert folder.sizes() == {"a1/x": 4, "ab": 2}


def test_a_failure_is_not_taken_for_absence(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").touch()
    folder = Folder(str(tmp_path))
    assert [folder.exists(name) for name in ("file", "file/below", "none")] == [True, False, False]
    with pytest.raises(OSError, check=lambda error: error.errno == errno.ELOOP):
        folder.exists("loop")


def test_a_repeated_create_knows_its_own_file():
    folder = Folder("memory://repeated-create")
    folder.create("lease", b"mine")
    folder.create("lease", b"mine")  # as a client does when the first answer is lost
    with pytest.raises(FileExistsError):
        folder.create("lease", b"another's")
    assert folder.read("lease") == b"mine"


@pytest.mark.parametrize("location", ["{}/a::b", "filecache::memory://{}"])
def test_a_chain_cannot_hold_a_run(location, tmp_path):
    folder = run.folder_at(location.format(tmp_path))
    with pytest.raises(InputError, match="chain"), run.claimed(folder):
        pass
    assert list(tmp_path.iterdir()) == []


def test_a_cache_is_not_a_local_folder():
    assert not Folder("filecache::memory://run").is_local


@pytest.mark.slow
def test_listing_and_removing_go_past_one_page_of_s3(s3_folder):
    names = {f"work/{number}" for number in range(1001)}
    s3_folder.system.pipe({s3_folder.path(name): b"x" for name in names})
    assert s3_folder.files() == names
    assert len((s3_folder / "work").names()) == len(names)
    s3_folder.remove(["work"])
    assert s3_folder.files() == set()


@pytest.mark.parametrize("scheme", ["ftp", "sftp", "ssh", "smb", "http"])
def test_a_file_system_that_cannot_hold_a_run_is_refused_at_once(scheme, small_set):
    with socket.create_server(("127.0.0.1", 0)) as server:
        out = f"{scheme}://127.0.0.1:{server.getsockname()[1]}/run"
        with pytest.raises(InputError, match=f"cannot be stored over {scheme}"):
            run_job(small_set, out)
        assert not select.select([server], [], [], 0)[0]
