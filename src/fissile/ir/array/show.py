"""The printer of the array IR. The text depends on the graph alone, not on ids or addresses.

    program(in0: f32[?])
      n0: i64 = in0.shape[0]
      v0: f32 = fold(init=0.0f32, commutative)  # dot.py:7
        element(i0 < n0):
          return in0[i0] * in0[i0]
        combine(x0: f32, x1: f32):
          return x0 + x1
      return v0

Each node is printed where it runs. `@ t0` after an operation names its anchor, and `[t0]` after a
lambda names its token. An `outline` is for users, and leaves those out.
"""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fissile.ir import array as ir
from fissile.ir.array.nesting import Nesting
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder
from fissile.ir.errors import WRONG_VARIANT
from fissile.ir.types import BOOL, F64, I64, DType, short_name

#: A longer expression gets a name, even if it is used once.
_LONGEST_INLINE = 48

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
}
_PREFIX = {"negative": "-", "invert": "~"}


def show(program: ir.Program) -> str:
    return _whole(_Printer(program.inputs, program.effects, program.results), program)


def outline(
    program: ir.Program, names: Sequence[str], remarks: Mapping[Node, str]
) -> tuple[str, Mapping[Node, str]]:
    """`program` without what only places a node or picks a variant, and each node's text in it.

    `names` are those of the first inputs. A remark goes in its operation's comment.
    """
    printer = _Outliner(program, names, remarks)
    return _whole(printer, program), printer.texts


def _whole(printer: "_Printer", program: ir.Program) -> str:
    inputs = ", ".join(printer.declare(node) for node in program.inputs)
    printer.lines.append(f"program({inputs})")
    returned = len(program.results) - len(program.written)
    printer.body(None, "  ")
    for position, result in zip(program.written, program.results[returned:], strict=True):
        printer.lines.append(
            f"  write {printer.text(program.inputs[position])} = {printer.text(result)}"
        )
    printer.finish(program.results[:returned], "  ")
    return "\n".join(printer.lines)


def _type(dtype: DType, extents: Iterable[str]) -> str:
    shape = ", ".join(extents)
    return short_name(dtype) + (f"[{shape}]" if shape else "")


def _constant(node: ir.Const) -> str:
    if node.dtype == BOOL:
        return "true" if node.value else "false"
    suffix = "" if node.dtype in (I64, F64) else short_name(node.dtype)
    return f"{np.frombuffer(node.bits, node.dtype)[0]!s}{suffix}"


def _place(node: Node) -> str:
    return f"{os.path.basename(node.line.file)}:{node.line.number}" if node.line else ""


def _commented(text: str, *comments: str) -> str:
    return f"{text}  # {', '.join(filter(None, comments))}" if any(comments) else text


class _Printer:
    def __init__(
        self, inputs: Nodes, effects: Nodes, results: Nodes, names: Sequence[str] = ()
    ) -> None:
        self.nesting = Nesting(inputs + effects + results)
        self.lines: list[str] = []
        self.texts: dict[Node, str] = dict(zip(inputs, names))
        self.taken = set(names)
        #: Texts that need brackets as operands.
        self.loose: set[Node] = set()
        self.numbers: Counter[str] = Counter()
        self.result_names: dict[Node, list[str]] = {}
        self.effects = Counter(effects)
        self.uses = Counter(effects + results)
        self.shown = set(postorder(inputs + effects + results, self.operands))
        for node in self.shown:
            self.uses.update(self.operands(node))
            if isinstance(node, ir.Lambda):
                self.effects.update(node.effects)
        #: What is used from a nested lambda: inlining it would show it in the wrong place.
        self.hoisted = {
            operand
            for node in self.shown
            for operand in self.operands(node)
            if self.nesting.home[operand] is not self.nesting.home[node]
        }
        self.sources = {n.source: self.text(n) for n in inputs if isinstance(n, ir.Input)}

    def operands(self, node: Node) -> Nodes:
        """Those that are printed."""
        return node.operands

    def fresh(self, stem: str) -> str:
        while f"{stem}{self.numbers[stem]}" in self.taken:
            self.numbers[stem] += 1
        self.numbers[stem] += 1
        return f"{stem}{self.numbers[stem] - 1}"

    def name(self, node: Node, stem: str) -> str:
        self.texts[node] = self.fresh(stem)
        return self.texts[node]

    def text(self, node: Node) -> str:
        if node in self.texts:
            return self.texts[node]
        if isinstance(node, ir.Const):
            return _constant(node)
        stems = {ir.Input: "in", ir.IndexVar: "i", ir.Var: "x"}
        return self.name(node, stems.get(type(node), "n"))

    def operand(self, node: Node) -> str:
        return f"({self.text(node)})" if node in self.loose else self.text(node)

    def listed(self, nodes: Iterable[Node]) -> str:
        return ", ".join(map(self.text, nodes))

    def typed(self, name: str, dtype: DType, extents: Nodes) -> str:
        """An extent that has no text of its own, here, is shown as `?`."""
        known = {e for e in extents if e in self.texts or isinstance(e, ir.Const)} - {ir.UNKNOWN}
        return f"{name}: {_type(dtype, [self.text(e) if e in known else '?' for e in extents])}"

    def declare(self, node: ir.Input | ir.Var | ir.IndexVar) -> str:
        if isinstance(node, ir.IndexVar):
            return f"{self.text(node)} < {self.text(node.extent)}"
        return self.typed(self.text(node), node.dtype, node.extents)

    def finish(self, results: Nodes, indent: str) -> None:
        self.lines.append(f"{indent}return {self.listed(results)}".rstrip())

    def function(self, role: str, function: ir.Lambda, indent: str) -> None:
        token = f" [{self.name(function.token, 't')}]" if self.uses[function.token] > 1 else ""
        params = ", ".join(map(self.declare, function.params))
        self.lines.append(f"{indent}{role}({params}){token}:")
        self.body(function, indent + "  ")
        self.finish(function.results, indent + "  ")

    def body(self, function: ir.Lambda | None, indent: str) -> None:
        for node in self.nesting.bodies[function]:
            match node:
                case ir.Const() | ir.Input() | ir.Var() | ir.IndexVar():
                    pass
                case ir.Result(op, position):
                    self.texts[node] = self.result_names[op][position]
                case ir.Op():
                    self.operation(node, indent)
                case _:
                    self.value(node, indent)

    def statement(self, node: Node, text: str, indent: str, located: bool) -> None:
        anchor = getattr(node, "anchor", ir.TRUE)
        text += "" if anchor is ir.TRUE else f" @ {self.operand(anchor)}"
        self.lines.append(indent + _commented(text, _place(node) if located else ""))

    def value(self, node: Node, indent: str) -> None:
        text, loose = self.expression(node)
        alone = self.uses[node] == 1 and node not in self.hoisted and node not in self.effects
        if isinstance(node, ir.Check):
            named = self.uses[node] > self.effects[node]
            self.statement(
                node, f"{self.name(node, 'c')} = {text}" if named else text, indent, True
            )
        elif alone and not node.rank and len(text) <= _LONGEST_INLINE:
            self.texts[node] = text
            if loose:
                self.loose.add(node)
        else:
            stem = "a" if node.rank else "n" if isinstance(node, ir.Extent) else "v"
            target = self.typed(self.name(node, stem), node.dtype, node.shape)
            self.statement(node, f"{target} = {text}", indent, node.rank > 0)

    def operation(self, op: ir.Op, indent: str) -> None:
        names = [self.fresh("a" if extents else "v") for _, extents in op.outputs]
        self.result_names[op] = names
        self.texts[op] = names[0] if names else self.fresh("c")
        targets = ", ".join(self.typed(n, *out) for n, out in zip(names, op.outputs, strict=True))
        roles: tuple[str, ...] = op.__match_args__
        fields = list(zip(roles, op.fields(), strict=True))[1:]
        options = ", ".join(filter(None, [self.option(*field) for field in fields]))
        text = f"{targets or self.texts[op]} = {op.noun}({options})"
        self.statement(op, text, indent, True)
        for role, field in fields:
            if isinstance(field, ir.Lambda):
                self.function(role, field, indent + "  ")

    def option(self, name: str, field: Any) -> str:
        if isinstance(field, ir.Lambda) or field is False or field == () or name == "types":
            return ""
        if name == "native":
            return field.algorithm if isinstance(field, ir.Draw) else ""
        if field is True:
            return name
        if name == "products":
            return "fma" if field else ""
        if isinstance(field, tuple):
            shown = self.text(field[0]) if len(field) == 1 else f"({self.listed(field)})"
        elif isinstance(field, Node):
            shown = self.text(field)
        else:
            shown = str(field) if isinstance(field, int | str) else getattr(field, "__name__", "?")
        return f"{name}={shown}"

    def expression(self, node: Node) -> tuple[str, bool]:
        """The text of `node`, and whether it needs brackets as an operand."""
        match node:
            case ir.Prim(op, dtype, args):
                return self.primitive(op, dtype, args)
            case ir.Map(_, op, dtype, _, args):
                return f"map {self.primitive(op, dtype, args)[0]}", True
            case ir.Affine():
                return self.affine(node), True
            case ir.Extent(array, axis):
                return f"{self.text(array)}.shape[{axis}]", False
            case ir.RunsOn(backend):
                return f"runs_on({backend!r})", False
            case ir.Measure(source, axis) | ir.Stride(source, axis):
                what = "shape" if isinstance(node, ir.Measure) else "strides"
                return f"{self.sources.get(source, 'in')}.{what}[{axis}]", False
            case ir.Index(array, indices):
                return f"{self.text(array)}[{self.listed(indices)}]", False
            case ir.Lookup(dtype, table, position):
                items = _type(dtype, [str(len(table) // dtype.itemsize)])
                return f"lookup({items}, {self.text(position)})", False
            case ir.After(waits, value):
                return f"{self.operand(value)} after {', '.join(map(self.operand, waits))}", True
            case ir.Check(_, condition, values):
                reported = f" else fail({self.listed(values)})" if values else ""
                return f"check {self.text(condition)}{reported}", True
        operands = [
            operand for operand in node.operands if operand is not getattr(node, "anchor", None)
        ]
        return f"{node.noun}({self.listed(operands)})", False

    def primitive(self, op: str, dtype: DType, args: Nodes) -> tuple[str, bool]:
        if op in _INFIX:
            return f" {_INFIX[op]} ".join(map(self.operand, args)), True
        if op in _PREFIX:
            return _PREFIX[op] + self.operand(args[0]), True
        if op in ("bitcast", "convert"):
            return f"{op}({self.text(args[0])}, {short_name(dtype)})", False
        return f"{short_name(dtype) if op == 'cast' else op}({self.listed(args)})", False

    def affine(self, node: ir.Affine) -> str:
        parts = [
            (
                scale,
                self.operand(term) if abs(scale) == 1 else f"{abs(scale)} * {self.operand(term)}",
            )
            for term, scale in zip(node.terms, node.scales, strict=True)
        ]
        if node.offset:
            parts.append((node.offset, str(abs(node.offset))))
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"


class _Outliner(_Printer):
    def __init__(
        self, program: ir.Program, names: Sequence[str], remarks: Mapping[Node, str]
    ) -> None:
        self.remarks = remarks
        super().__init__(program.inputs, program.effects, program.results, names)

    def operands(self, node: Node) -> Nodes:
        return () if _picks_variant(node) else node.operands

    def function(self, role: str, function: ir.Lambda, indent: str) -> None:
        self.uses[function.token] = 0
        super().function(role, function, indent)

    def statement(self, node: Node, text: str, indent: str, located: bool) -> None:
        place = _place(node) if located else ""
        self.lines.append(indent + _commented(text, self.remarks.get(node, ""), place))

    def value(self, node: Node, indent: str) -> None:
        if node not in self.shown or _picks_variant(node):
            return
        if isinstance(node, ir.Check):
            self.statement(node, f"check {self.text(node.condition)}", indent, True)
        elif isinstance(node, ir.After) and (self.uses[node] == 1 or node.value not in self.loose):
            self.texts[node] = self.text(node.value)
            if node.value in self.loose:
                self.loose.add(node)
        else:
            super().value(node, indent)

    def expression(self, node: Node) -> tuple[str, bool]:
        if isinstance(node, ir.After):
            return self.text(node.value), True
        return super().expression(node)


def _picks_variant(node: Node) -> bool:
    return isinstance(node, ir.Check) and node.site is WRONG_VARIANT
