"""Schedules for GPUs.

| Operation | Chosen in | Schedule |
|---|---|---|
| `Generate` | `generate` | `Runs`, or one of the next five |
| a contraction | `contraction` | `SharedPanels` |
| folds of uneven lengths | `folds` | `Segments` |
| reads across the threads | `transposes` | `Transposed` |
| a stencil | `stencils` | `StencilColumns` |
| rows with loops of their own | `rows` | `RowGroups` |
| rows that are read several times | `held_rows` | `HeldRows`, beside `RowGroups` |
| `Fold` | `folds` | `Reduction` |
| `Scan` | `prefixes` | `PrefixTiles`, or `ColumnPieces` |
| `Filter` | `prefixes` | `Compaction` |
| `Permute` | `scatters` | `Runs`, `OneThread`, or one of four for writes that collide |
| `Sort` | `sorts` | `BlockMerges`, or `RadixPasses` |
| `Foreign` with a `Fourier` | `fourier` | `SharedPasses` |
| `While` | `loops` | `Batches` |
"""
