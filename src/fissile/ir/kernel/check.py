"""Checks the rules that `fissile.ir.kernel` states: scopes, nesting and types."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from fissile.ir import kernel
from fissile.ir.errors import CompilerError
from fissile.ir.kernel import KERNEL_OPS, Block, Function, Module, Statement, gpu
from fissile.ir.kernel.builder import Cell, Value, type_of
from fissile.ir.kernel.gpu import GPU_OPS
from fissile.ir.kernel.show import name, show_statement
from fissile.ir.prims import PRIMITIVES
from fissile.ir.types import BOOL, I64, POINTER, DType, short_name

#: The number of operands of each atomic operation, beside its pointer.
_ATOMICS = {"load": 0, "cas": 2, **dict.fromkeys(("store", "add", "and", "or", "min", "xchg"), 1)}
_GPU_ATOMICS = {**_ATOMICS, "max": 1, "xor": 1}
_ORDERINGS = ("monotonic", "acquire", "release", "acq_rel", "seq_cst")


def check(module: Module, after: str) -> None:
    """Raises a `CompilerError` that names the pass `after`, unless `module` is well formed."""
    functions = {function.name: function for function in module.functions}
    names = [function.name for function in module.functions] + list(module.variables)
    if len(set(names)) != len(names):
        twice = sorted({each for each in names if names.count(each) > 1})
        raise CompilerError(f"bad kernel IR after {after}: defined twice: {', '.join(twice)}")
    for function in module.functions:
        checker = _Checker(function, functions)
        try:
            checker.run()
        except CompilerError as error:
            where = f"`{show_statement(checker.statement)}` in {function.name}"
            raise CompilerError(f"bad kernel IR after {after}: {error}, at {where}") from None


def _expect(condition: object, problem: str) -> None:
    if not condition:
        raise CompilerError(problem)


def _typed(dtype: DType, *values: Value) -> None:
    for value in values:
        if value.dtype != dtype:
            found, wanted = short_name(value.dtype), short_name(dtype)
            raise CompilerError(f"{name(value)} is {found}, not {wanted}")


@dataclass(frozen=True)
class _Place:
    """What stands around a block."""

    in_loop: bool = False
    in_kernel: bool = False
    #: The width of the `Lanes`, or 0.
    lanes: int = 0
    in_launch: bool = False
    in_attempt: bool = False
    #: Whether the threads of the launch wait for each other anywhere.
    together: bool = False


@dataclass
class _Frame:
    rest: Iterator[Statement]
    place: _Place
    #: What goes out of sight when the block ends.
    own: list[Value | Cell] = field(default_factory=list)


class _Checker:
    def __init__(self, function: Function, functions: dict[str, Function]) -> None:
        self.function = function
        self.functions = functions
        self.statement = Statement()
        self.defined: set[Value | Cell] = set()
        #: With whether each was defined inside a kernel.
        self.visible: dict[Value | Cell, bool] = {}
        self.frames: list[_Frame] = []

    def run(self) -> None:
        self._open(self.function.body, _Place(), self.function.params)
        while self.frames:
            frame = self.frames[-1]
            statement = next(frame.rest, None)
            if statement is None:
                for each in self.frames.pop().own:
                    del self.visible[each]
            else:
                self.statement = statement
                self._scopes(statement, frame.place)
                self._types(statement, frame.place)

    def _open(self, block: Block, place: _Place, bound: tuple[Value, ...]) -> None:
        self.frames.append(_Frame(iter(block), place))
        for value in bound:
            self._define(value)

    def _define(self, item: Value | Cell) -> None:
        if isinstance(item, Cell):
            _expect(item not in self.defined, "the cell is declared twice")
        elif item in self.defined or item.constant is not None:
            raise CompilerError(f"{name(item)} is defined twice")
        self.defined.add(item)
        self.visible[item] = self.frames[-1].place.in_kernel
        self.frames[-1].own.append(item)

    def _scopes(self, statement: Statement, place: _Place) -> None:
        for value in statement.uses():
            if value.constant is None and value not in self.visible:
                problem = "outside its block" if value in self.defined else "before it is defined"
                raise CompilerError(f"{name(value)} is used {problem}")
        match statement:
            case kernel.Set(cell, _, True):
                self._define(cell)
            case kernel.Set(cell) | kernel.Get(_, cell):
                _expect(cell in self.visible, "the cell is not declared in a visible block")
                _expect(self.visible[cell] == place.in_kernel, "the cell is outside the kernel")
            case kernel.Leave():
                _expect(place.in_loop, "there is no loop to leave")
            case kernel.Loop() | kernel.For():
                place = replace(place, in_loop=True)
            case kernel.Lanes(_, width):
                _expect(not place.lanes, "lanes are nested")
                _expect(width > 0, "there are no lanes")
                place = replace(place, lanes=width)
            case kernel.Parallel():
                _expect(not place.in_kernel and not place.lanes, "a kernel is nested")
                place = _Place(in_kernel=True)
            case gpu.Launch():
                _expect(not place.in_kernel and not place.lanes, "a kernel is nested")
                together = any(map(gpu.waits, kernel.statements(statement.body)))
                place = _Place(in_kernel=True, in_launch=True, together=together)
            case gpu.Attempt():
                _expect(place.in_launch, "it is outside every launch")
                place = replace(place, in_attempt=True, in_loop=False)
            case kernel.Fail():
                _expect(place.in_attempt or not place.together, "other threads would wait for ever")
        if gpu.waits(statement):
            _expect(place.in_launch, "it is outside every launch")
            _expect(not place.in_attempt, "a thread that has failed would not reach it")
        if blocks := statement.blocks():
            for block in reversed(blocks):
                self._open(block, place, statement.defines())
        else:
            for value in statement.defines():
                self._define(value)

    def _types(self, statement: Statement, place: _Place) -> None:
        match statement:
            case kernel.Let():
                _let(statement, place)
            case kernel.Load(values, pointer, index) | kernel.Store(pointer, index, values):
                _expect(values, "there are no items")
                _typed(POINTER, pointer)
                _typed(I64, index)
                size = len(values) * values[0].dtype.itemsize
                _expect(not statement.aligned or 16 % size == 0, "there is no such vector")
                packed = isinstance(statement, kernel.Store) and statement.packed
                _typed(BOOL if packed else values[0].dtype, *values[1:])
            case kernel.Atomic(value, op, pointer, args, ordering):
                atomics = _GPU_ATOMICS if place.in_launch else _ATOMICS
                _expect(atomics.get(op) == len(args), "there is no such atomic operation")
                _expect(ordering in _ORDERINGS, "there is no such ordering")
                _typed(POINTER, pointer)
                _typed(value.dtype, *args)
            case kernel.Get(value, cell) | kernel.Set(cell, value):
                _typed(cell.dtype, value)
            case kernel.Call():
                self._call(statement)
            case kernel.If(condition) | kernel.Leave(condition):
                _typed(BOOL, condition)
            case kernel.For(_, _, _, step):
                _typed(I64, *statement.defines(), *statement.uses())
                _expect(step.constant is None or step.constant > 0, "the step is not positive")
            case kernel.Lanes() | kernel.Parallel() | gpu.Launch():
                _typed(I64, *statement.defines(), *statement.uses())
            case kernel.Return(result) if not place.in_kernel:
                _returns(self.function, result)

    def _call(self, call: kernel.Call) -> None:
        if not isinstance(call.callee, str):
            _typed(POINTER, call.callee)
        elif (callee := self.functions.get(call.callee)) is not None:
            _expect(len(call.args) == len(callee.params), "the number of arguments is wrong")
            for param, arg in zip(callee.params, call.args):
                _typed(param.dtype, arg)
            if call.value is not None:
                _returns(callee, call.value)


def _returns(function: Function, value: Value | None) -> None:
    if value is None or function.returns is None:
        _expect(value is None and function.returns is None, f"{function.name} returns another type")
    else:
        _typed(function.returns, value)


def _let(let: kernel.Let, place: _Place) -> None:
    value, args = let.value, let.args
    known = let.op in PRIMITIVES or let.op in KERNEL_OPS or (place.in_launch and let.op in GPU_OPS)
    _expect(known, "there is no such operation")
    match let.op:
        case "from_lane":
            _expect(len(args) == 2, "it takes two operands")
            _typed(value.dtype, args[0])
            _typed(I64, args[1])
        case "ballot":
            _expect(len(args) == 1, "it takes one operand")
            _typed(BOOL, *args)
        case "stopping":
            _typed(BOOL, value)
        case "symbol" | "scratch" | "shared" | "private":
            _expect(not args, "it takes no operands")
            _typed(POINTER, value)
        case "lookup":
            _expect(len(args) == 1 and args[0].dtype.kind in "iu", "it takes one integer")
        case "shuffle" | "lane":
            _expect(args, "it takes an operand")
            _typed(value.dtype, *args)
            sources = let.detail if let.op == "shuffle" else (let.detail,)
            limit = max(place.lanes, 1) * len(args)
            _expect(all(0 <= source < limit for source in sources), "there is no such lane")
        case "parted":
            _expect(len(args) == 2, "it takes two operands")
            _typed(value.dtype, args[0])
            _typed(BOOL, args[1])
        case "any" | "count":
            _expect(len(args) == 1, "it takes one operand")
            _typed(BOOL, *args)
            _typed(BOOL if let.op == "any" else I64, value)
        case "intrinsic":
            pass  # only the target knows its types
        case _:
            _typed(type_of(let.op, tuple([arg.dtype for arg in args]), value.dtype), value)
