"""Questions about the array IR, each with one answer. Nothing here rewrites a program.

| Module | Answers |
|---|---|
| `loop_nests` | which loops are around a node, and which run in a function |
| `extents` | whether an axis is short, and how two lengths differ |
| `layouts`, `accesses` | how an array lies in memory, and how a read walks through it |
| `bounds/` | which items a read may touch |
| `cost` | how much work a node, an element or a whole operation is |
| `operators` | what a combining function is: a sum, a maximum, exact or rounding |
| `tiled_folds` | whether a fold is a contraction, or runs down columns |

An answer that takes a walk of the graph is `memoised` on its node or its program.
"""
