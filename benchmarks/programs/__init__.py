"""The programs that the benchmarks time, and their ports to the peers."""
