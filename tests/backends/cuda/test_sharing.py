"""Other libraries' arrays on a card, and ours in their hands, never pass through the host."""

import gc
import weakref

import numpy as np
import pytest

import fissile as fs
from support import standin
from support.standin import counting

ITEMS = np.arange(6 * 40, dtype=np.float32).reshape(6, 40)
KINDS = ["ByDLPack", "ByOldDLPack", "ByInterface"]
#: A call reads back its status, and no more.
STATUS = 1024


@pytest.fixture
def peer(stand_in):
    from support.standin import peer

    return peer


def double(on="cuda:0", **options):
    return fs.jit(lambda x: x * 2, on=on, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_borrowed_array_is_read_in_place_after_its_librarys_writes(peer, kind):
    items = np.arange(5000, dtype=np.float32)
    theirs = getattr(peer, kind)(items)
    with counting("bytes_up", "bytes_down", "bytes_across") as moved:
        result = double(resident=True)(theirs)
    assert moved["bytes_up"] == moved["bytes_across"] == 0 and moved["bytes_down"] < STATUS
    assert (np.asarray(result) == 2 * items).all()


VIEWS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-3],
    "off a vector's boundary": lambda x: x.ravel()[1:201].reshape(5, 40),
    "odd rows": lambda x: x.ravel()[:234].reshape(6, 39)[:, :36],
    "stretched": lambda x: np.lib.stride_tricks.as_strided(x, (5, 40), (0, 4)),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("kind", ["ByDLPack", "ByInterface"])
def test_any_layout_can_be_borrowed(peer, kind):
    compiled = fs.jit(lambda x: (x * 2, x.sum(1), x), on="cuda:0")
    for name, view in VIEWS.items():
        x = view(ITEMS)
        found = compiled(getattr(peer, kind)(ITEMS, view))
        assert all(map(np.array_equal, found, (x * 2, x.sum(1), x))), name


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f8", "c8", "c16"])
def test_each_element_type_can_be_borrowed(peer, dtype):
    with fs.Context("cuda:0") as context:
        for kind in (peer.ByDLPack, peer.ByInterface):
            assert context.driver.borrow(kind(np.ones((2, 3), dtype)))[1:3] == (dtype, (2, 3))


def test_an_interface_that_names_no_stream_is_taken_to_write_on_the_legacy_one(peer):
    assert (double()(peer.ByInterface(ITEMS, stream=peer.LEGACY)) == 2 * ITEMS).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_borrowed_array_lives_as_long_as_its_buffer_and_no_longer(peer, kind):
    with fs.Context("cuda:0") as context:
        theirs = getattr(peer, kind)(ITEMS)
        borrowed, alive = context.driver.borrow(theirs), weakref.ref(theirs)
        del theirs
        assert alive() and (peer.read(borrowed.buffer, ITEMS) == ITEMS).all()
        del borrowed
        assert not alive()


def test_an_array_on_another_card_goes_through_its_own_library(peer):
    assert (double()(peer.ByDLPack(ITEMS, ordinal=1)) == 2 * ITEMS).all()
    with pytest.raises(TypeError, match="run on that device"):
        double()(peer.ByInterface(ITEMS, ordinal=1))


@pytest.mark.parametrize("on", ["cuda:0", "cpu"])
def test_a_lazy_negation_is_applied_before_the_memory_is_read(peer, on):
    class Negated(peer.ByDLPack):
        """As PyTorch's `z.conj().imag`, it exports memory that lacks the sign."""

        def resolve_neg(self):
            return peer.ByDLPack(-self.items)

    assert (double(on)(Negated(ITEMS)) == -2 * ITEMS).all()


def test_what_a_kernel_could_not_read_is_refused(peer):
    class Described:
        def __init__(self, **changes):
            self.memory = peer.ByInterface(ITEMS)
            self.__cuda_array_interface__ = self.memory.__cuda_array_interface__ | changes

    misaligned = peer.ByInterface(ITEMS, lambda x: x.ravel().view("u1")[1:9].view("f4"))
    for wrong, words in [
        (misaligned, "not aligned"),
        (Described(strides=(160, 2)), "not aligned"),
        (Described(typestr=">f4"), "byte order"),
        (Described(mask=object()), "masked"),
        (Described(data=(ITEMS.ctypes.data, False)), "not known to CUDA"),
    ]:
        with pytest.raises(TypeError, match=words):
            double()(wrong)


@pytest.mark.parametrize("ordinal", [0, 1])
def test_a_result_is_shared_where_it_lies(peer, ordinal):
    result = double(f"cuda:{ordinal}", resident=True)(ITEMS)
    with counting("bytes_down") as moved:
        _, address, device = peer.take(result)
        described = result.__cuda_array_interface__
    assert moved == {"bytes_down": 0} and device == (2, ordinal)
    assert described["data"][0] == address and described["shape"] == ITEMS.shape
    assert (peer.read(address, ITEMS, ordinal) == 2 * ITEMS).all()


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_another_stream_waits_for_a_result_that_is_still_queued(peer, protocol):
    compiled, x = double(resident=True), fs.array(ITEMS, on="cuda:0")
    compiled(x).wait()
    with counting("cuEventQuery") as polls:
        result = compiled(x)
        shared = (
            peer.take(result) if protocol == "dlpack" else result.__cuda_array_interface__["data"]
        )
    assert (polls["cuEventQuery"] == 0) == (protocol == "dlpack")
    assert (peer.read(shared[protocol == "dlpack"], ITEMS) == 2 * ITEMS).all()


def test_a_call_on_a_borrowed_array_is_done_before_its_owner_can_write_again(peer):
    from cuda.bindings import driver as cu

    theirs = peer.ByDLPack(ITEMS)
    result = double(resident=True)(theirs)
    with theirs.context:
        cu.cuMemsetD8Async(theirs.address, 0, ITEMS.nbytes, theirs.stream)
        cu.cuStreamSynchronize(theirs.stream)
    assert (np.asarray(result) == 2 * ITEMS).all()


def test_shared_memory_is_not_used_again_before_its_readers_kernels_have_run(peer):
    from cuda.bindings import driver as cu

    theirs = peer.Memory(0 * ITEMS, stream=peer.LEGACY)
    capsule, address, _ = peer.take(fs.array(ITEMS, on="cuda:0"))
    with theirs.context:
        cu.cuMemcpyDtoDAsync(theirs.address, address, ITEMS.nbytes, peer.LEGACY)
    with counting("bytes") as held:
        del capsule
        gc.collect()
    assert held["bytes"] <= -ITEMS.nbytes
    fs.array(-ITEMS, on="cuda:0")
    assert (peer.read(theirs.address, ITEMS) == ITEMS).all()


@pytest.mark.parametrize("module", ["copies", "lending"])
def test_a_planted_missing_wait_gives_a_wrong_result(peer, monkeypatch, module):
    def is_right():
        with fs.Context("cuda:0") as context:
            x, y = np.random.default_rng().integers(1, 99, (2, 1 << 15), np.int32)
            try:
                found = fs.jit(lambda x, y: x + y, on=context)(x, peer.ByDLPack(y))
            except Exception:
                return False
            return (found == x + y).all()

    assert is_right()
    monkeypatch.setattr(f"fissile.backends.cuda.{module}.wait", lambda *args: None)
    assert not is_right()
    standin.drain()
