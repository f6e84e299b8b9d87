import threading
import time

from fissile.runtime import threads
from fissile.tasks import stopping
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
    assert starting.wait(PATIENCE) and not stopping.stop_python(maker.ident)
    tried.set()
    until(lambda: not maker.is_alive() or stopping.stop_python(maker.ident))
    maker.join()
    assert stopped == [True]
