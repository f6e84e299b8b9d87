import threading
import time

from fissile.tasks import threads
from support.waiting import until

PATIENCE = 30


def test_a_thread_is_not_interrupted_while_it_starts_another():
    starting, tried, stopped = threading.Event(), threading.Event(), []

    class Slow(threading.Thread):
        @property
        def daemon(self):
            starting.set()
            return tried.wait(PATIENCE)

        def _bootstrap(self):
            assert self.daemon
            super()._bootstrap()

    def work():
        deadline = time.monotonic() + PATIENCE
        try:
            Slow().start()
            while time.monotonic() < deadline:
                pass
        except threads.Stopped:
            stopped.append(True)

    (maker := threading.Thread(target=work)).start()
    assert starting.wait(PATIENCE) and not threads.stop_python(maker.ident)
    tried.set()
    until(lambda: not maker.is_alive() or threads.stop_python(maker.ident))
    maker.join()
    assert stopped == [True]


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
