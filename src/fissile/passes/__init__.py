"""Array IR to array IR. The order of the passes is in `fissile.passes.pipeline`."""
