"""Schedules for GPUs.

| Operation | Chosen in | Schedule |
|---|---|---|
| `Generate` | `generate` | `Runs`, or one of the next five |
| a contraction | `contraction` | `SharedPanels` |
| folds of uneven lengths | `folds` | `Segments` |
| reads across the threads | `transposes` | `Transposed` |
| a stencil | `stencils` | `StencilColumns` |
| rows with loops of their own | `rows` | `RowGroups` |
| `Fold` | `folds` | `Reduction` |
"""
