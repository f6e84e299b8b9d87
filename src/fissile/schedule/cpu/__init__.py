"""Schedules for CPUs.

| Operation | Chosen in | Schedule |
|---|---|---|
| `Generate` | `generate` | `Loops`, or one of the next five |
| a contraction | `contraction` | `RegisterTiles` |
| one fold for each item | `folds` | `DirectFold`; `Segments` if their lengths differ |
| strided reads that are repeated | `packing` | `Packed` |
| reads across the lanes | `transposes` | `Transposed` |
| `Fold` | `folds` | `Reduction` |
| `Scan`, `Filter` | `scans` | `ChainedScan`, `ScanAcrossRows` |
| `Permute` | `scatter` | `Scatter` |
| `Sort` | `sorting` | `RowSort` |
| a `Fourier` transform | `fourier` | `StockhamPasses` |
| `ParallelFor` | `parallel_for` | `InPlace` |
| `StencilChain`, `Timesteps` | `stencils` | `StencilTiles` |

All use `loops` and `vectorisation` for their lanes, `grain_size` for their tasks, and `memory`.
"""
