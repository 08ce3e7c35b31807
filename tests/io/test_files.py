import errno
import os
import stat

import pytest

from matcher.support.errors import InputError
from matcher.support.files import atomic_write, check_writable
from tests.support import posix_only


def write(path, content=b"new", then=None):
    with atomic_write(path) as file:
        file.write(content)
        if then:
            raise then


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "out").write_bytes(b"old")
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("raised", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), InputError)],
)
def test_a_failure_leaves_the_earlier_file_and_nothing_else(earlier, raised, seen):
    with pytest.raises(seen):
        write(earlier, then=raised)
    assert [file.read_bytes() for file in earlier.parent.iterdir()] == [b"old"]


@posix_only
def test_a_replaced_file_keeps_its_permissions_and_a_new_one_gets_the_usual(earlier, tmp_path):
    usual = earlier.stat().st_mode
    earlier.chmod(0o640)
    write(earlier)
    write(tmp_path / "fresh")
    assert (earlier.read_bytes(), stat.S_IMODE(earlier.stat().st_mode)) == (b"new", 0o640)
    assert (tmp_path / "fresh").stat().st_mode == usual


def test_a_link_is_written_through(earlier, tmp_path):
    (tmp_path / "link").symlink_to(earlier)
    write(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert earlier.read_bytes() == b"new"


def test_standard_output_is_written_directly(capfdbinary):
    write("/dev/stdout" if os.name == "posix" else "-")
    assert capfdbinary.readouterr().out == b"new"


@posix_only
def test_a_descriptor_that_appends_goes_on_appending(earlier):
    with earlier.open("ab") as file:
        write(f"/dev/fd/{file.fileno()}")
    assert earlier.read_bytes() == b"oldnew"


@posix_only
def test_a_closed_pipe_is_not_reported_as_bad_input():
    reading, writing = os.pipe()
    os.close(reading)
    with pytest.raises(BrokenPipeError):
        write(f"/dev/fd/{writing}")
    os.close(writing)


@pytest.mark.parametrize("attempt", [write, check_writable])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".", "is a folder"),
        ("absent/x", "folder does not exist"),
        ("out/x", "folder"),
        pytest.param("x" * 300, "too long", marks=posix_only),
    ],
)
def test_an_unwritable_path_is_refused(earlier, attempt, name, cause):
    with pytest.raises(InputError, match=f"cannot be written: .*{cause}"):
        attempt(earlier.parent / name)


def test_checking_leaves_no_trace(tmp_path):
    check_writable(tmp_path / "out")
    assert not list(tmp_path.iterdir())
