import pytest

from fissile.runtime.bounded_cache import BoundedCache


def test_it_is_bounded_and_keeps_what_is_in_use():
    table, made = BoundedCache(4), []
    for key in range(100):
        table.find("hot", lambda: made.append("hot"))
        table.find("hot", lambda: made.append("hot"))
        assert table.find(key, lambda: -key) == -key
    assert len(table) == 4
    assert made == ["hot"]


def test_a_failure_leaves_no_entry():
    table = BoundedCache(4)
    with pytest.raises(ZeroDivisionError):
        table.find("key", lambda: 1 // 0)
    assert table.find("key", lambda: 5) == 5
