import threading

from fissile.runtime import threads
from support.waiting import PATIENCE


def test_an_idle_thread_ends_and_a_later_errand_gets_a_new_one(monkeypatch):
    monkeypatch.setattr(threads, "_LINGER", 0.001)
    lender, seen = threads.Threads(), []
    for _ in range(2):
        done = threading.Event()
        lender.lend(
            "errand", lambda back: (seen.append(threading.current_thread()), back(), done.set())
        )
        assert done.wait(PATIENCE)
        seen[-1].join(PATIENCE)
        assert not seen[-1].is_alive()
    assert seen[0] is not seen[1]
