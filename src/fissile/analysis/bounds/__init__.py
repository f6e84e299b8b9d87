"""Which values an index may take, and so which items a read may touch.

| Module | Gives | For |
|---|---|---|
| `ranges` | two numbers | narrowing; the windows of fission |
| `footprints` | two offsets from a loop's index | tiles of stencils; ghost zones |
| `inference` | the footprints of a whole chain of stencils | tile fusion; storage folding |

All rest on the sums of `ir.array.affine`, which also proves what the builders need.
"""
