"""Outside `jit`, arithmetic on borrowed arrays that has been built before is only recorded.

    e = fs.use(x) * 2 + 1      # two steps, each with the form that it had last time; no nodes
    fs.run(e)                  # the last form names the kernels that ran then
    e[1:]                      # any other use builds the nodes, and `e` becomes a plain `Acc`

A form stands for the operations, their constants, and the types and sizes of the arrays. Those
decide all that building does, so a step that has been built once cannot fail to build again.
"""

import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from numpy.typing import NDArray

from fissile.ir.errors import Line
from fissile.language.borrowing import borrowed
from fissile.language.interop.inputs import Source, input_from, source_of
from fissile.language.memory.storage import Cell
from fissile.language.trace.scope import is_users, user_line
from fissile.language.trace.state import TraceState, current
from fissile.language.values import Acc

_MOST_FORMS = 4096
#: Building recurses, so a longer chain is built at once.
_DEEPEST = 24
_OPERATORS = "add sub mul truediv floordiv mod and or xor lshift rshift matmul"
_OTHERS = "__pow__ __lt__ __le__ __gt__ __ge__ __eq__ __ne__ __neg__ __abs__ __invert__"
_REDUCTIONS = "sum prod mean max min any all"


class Form:
    __slots__ = ("depth", "inputs")

    def __init__(self, depth: int) -> None:
        self.depth = depth
        #: Once it has run: for each input of its program, the position among a step's `sources`.
        self.inputs: list[int] | None = None


_forms: dict[Hashable, Form] = {}


class Step:
    """A value that never changes, whatever is later assigned into the handles that it came from."""

    __slots__ = ("_shared", "form", "function", "line", "operands", "sources")

    form: Form
    #: The arrays that it reads, each once.
    sources: tuple[Source, ...]
    #: None for an array itself.
    function: Callable[..., Any] | None
    operands: tuple[Any, ...]
    line: tuple[str, int] | None
    _shared: Acc

    def build(self) -> Any:
        if self.function is None:
            return borrowed(input_from(self.sources[0]))
        operands = [x.shared() if type(x) is Step else x for x in self.operands]
        outer, current.line = current.line, self.line and Line(*self.line)
        try:
            return self.function(*operands)
        finally:
            current.line = outer

    def shared(self) -> Acc:
        """A handle that is only ever read."""
        if not hasattr(self, "_shared"):
            self._shared = self.build()
        return self._shared


class Recorded(Acc):
    """An `Acc` with nothing in its slots but its `_step`. Reading any other fills them all."""

    __module__ = "fissile"
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        # It is built as it would have been then: outside every scope, and before every journal.
        with current.given(**vars(TraceState()) | {"past": 0}):
            made = self._step.build()
        made.cell.handle = weakref.ref(self)
        self._place, self._node, self._home = made.cell, made.node, None
        self.weak = self.is_alias = self.is_mirror = False
        self.__class__ = Acc  # type: ignore[assignment]
        return getattr(self, name)


def _handle(step: Step) -> Acc:
    handle = object.__new__(Recorded)
    handle._step = step
    return handle


def _new_form(key: Hashable, depth: int) -> Form:
    if len(_forms) >= _MOST_FORMS:
        _forms.clear()
    return _forms.setdefault(key, Form(depth))


def recorded_array(data: NDArray[Any]) -> Acc:
    step = Step()
    step.function, step.sources = None, (source_of(data),)
    key = data.dtype, data.shape, data.strides
    if (form := _forms.get(key)) is None:
        step.shared()  # its type may be refused
        form = _new_form(key, 0)
    step.form = form
    return _handle(step)


def recorded(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """`function(*args)`, which must change nothing; or None, if that cannot be recorded."""
    if current.scopes or current.loose:
        return None
    key: tuple[Any, ...] = (function,)
    operands: tuple[Any, ...] = ()
    sources: tuple[Source, ...] = ()
    for x in args:
        cls = type(x)
        if cls is Recorded:
            x = x._step
            if not sources or x.sources == sources:
                sources = x.sources
                key += (x.form,)
            else:
                sources = (*dict.fromkeys(sources + x.sources),)
                key += (x.form, (*map(sources.index, x.sources),))
        elif cls is int:
            key += (x,)
        elif cls is float and x == x:
            key += (x.hex(),)
        else:
            return None
        operands += (x,)
    step = Step()
    step.function, step.operands, step.sources = function, operands, sources
    caller = sys._getframe(2)
    file = caller.f_code.co_filename
    step.line = (file, caller.f_lineno) if is_users(file) else user_line()
    if (form := _forms.get(key)) is None:
        depth = 1 + max(x.form.depth for x in operands if type(x) is Step)
        if depth > _DEEPEST or not _is_new_array(step):
            return None
        form = _new_form(key, depth)
    step.form = form
    return _handle(step)


def _is_new_array(step: Step) -> bool:
    made = step.shared()
    is_operand = any(made is x.shared() for x in step.operands if type(x) is Step)
    is_whole = type(made) is Acc and type(made.place) is Cell and not made.is_alias
    return is_whole and not is_operand and not current.loose


def _recording(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        made = None if options else recorded(method, args)
        return method(*args, **options) if made is None else made

    call.__name__ = call.__qualname__ = method.__name__
    return call


_names = [f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")]
for _name in (*_names, *_OTHERS.split(), *_REDUCTIONS.split()):
    setattr(Recorded, _name, _recording(getattr(Acc, _name)))
