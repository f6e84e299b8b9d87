import os

import pytest

from fissile.backends import store


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_what_is_saved_is_loaded_and_is_private(folder):
    assert store.load("../key") is None
    store.save("../key", b"data")
    assert store.load("../key") == b"data"
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_a_miss(folder, damage):
    store.save("key", b"data")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert store.load("key") is None
    store.save("key", b"data")
    assert store.load("key") == b"data"


def test_a_folder_that_others_can_write_is_not_used(folder):
    store.save("key", b"data")
    folder.chmod(0o777)
    store.save("other", b"data")
    assert (store.load("key"), store.info().entries) == (None, 1)


def test_failed_writes_are_silent_and_leave_nothing(folder, monkeypatch):
    folder.touch()
    store.save("key", b"data")
    assert (store.load("key"), store.info().entries) == (None, 0)
    folder.unlink()

    def full(*_):
        raise OSError("no space left on device")

    monkeypatch.setattr(os, "replace", full)
    store.save("key", b"data")
    assert list(folder.iterdir()) == []


def test_the_entries_used_longest_ago_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(store, "SIZE_LIMIT", 10_000)
    for number in range(30):
        store.save(str(number), bytes(1000))
        for path in folder.iterdir():  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert store.load("0") is not None
        assert store.info().size <= 10_000
    assert store.load("1") is None and store.load("29") is not None


def test_clearing_leaves_other_files_alone(folder):
    store.save("key", b"data")
    (folder / "notes.kernel").touch()
    store.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.kernel"]


def test_another_users_cache_is_not_used(folder, monkeypatch):
    store.save("key", b"data")
    assert store.obstacle() is None
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    store.save("other", b"data")
    assert (store.load("key"), store.info().entries) == (None, 1)
    assert "another user's" in store.obstacle()


def test_an_entry_under_another_name_or_open_to_others_is_a_miss(folder):
    store.save("key", b"data")
    (first,) = folder.iterdir()
    store.save("other", b"more")
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    first.chmod(0o666)
    assert (store.load("key"), store.load("other")) == (None, None)
