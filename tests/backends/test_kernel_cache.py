import os

import pytest

from fissile.backends import kernel_cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_what_is_saved_is_loaded_and_is_private(folder):
    assert kernel_cache.load("../key") is None
    kernel_cache.save("../key", b"data")
    assert kernel_cache.load("../key") == b"data"
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_a_miss(folder, damage):
    kernel_cache.save("key", b"data")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert kernel_cache.load("key") is None
    kernel_cache.save("key", b"data")
    assert kernel_cache.load("key") == b"data"


def test_a_folder_that_others_can_write_is_not_used(folder):
    kernel_cache.save("key", b"data")
    folder.chmod(0o777)
    kernel_cache.save("other", b"data")
    assert (kernel_cache.load("key"), kernel_cache.info().entries) == (None, 1)


def test_failed_writes_are_silent_and_leave_nothing(folder, monkeypatch):
    folder.touch()
    kernel_cache.save("key", b"data")
    assert (kernel_cache.load("key"), kernel_cache.info().entries) == (None, 0)
    folder.unlink()

    def full(*_):
        raise OSError("no space left on device")

    monkeypatch.setattr(os, "replace", full)
    kernel_cache.save("key", b"data")
    assert list(folder.iterdir()) == []


def test_the_entries_used_longest_ago_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(kernel_cache, "SIZE_LIMIT", 10_000)
    for number in range(30):
        kernel_cache.save(str(number), bytes(1000))
        for path in folder.iterdir():  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert kernel_cache.load("0") is not None
        assert kernel_cache.info().size <= 10_000
    assert kernel_cache.load("1") is None and kernel_cache.load("29") is not None


def test_clearing_leaves_other_files_alone(folder):
    kernel_cache.save("key", b"data")
    (folder / "notes.kernel").touch()
    kernel_cache.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.kernel"]


def test_another_users_cache_is_not_used(folder, monkeypatch):
    kernel_cache.save("key", b"data")
    assert kernel_cache.obstacle() is None
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    kernel_cache.save("other", b"data")
    assert (kernel_cache.load("key"), kernel_cache.info().entries) == (None, 1)
    assert "another user's" in kernel_cache.obstacle()


def test_an_entry_under_another_name_or_open_to_others_is_a_miss(folder):
    kernel_cache.save("key", b"data")
    (first,) = folder.iterdir()
    kernel_cache.save("other", b"more")
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    first.chmod(0o666)
    assert (kernel_cache.load("key"), kernel_cache.load("other")) == (None, None)
